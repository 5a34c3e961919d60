"""Argument checks whose errors name the argument, what it was and what was expected."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import torch
from torch import Tensor
from torch.autograd import forward_ad


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return repr(value) if value is None or isinstance(value, Real | str | tuple) else f"a {type(value).__name__}"


def float_tensor(name: str, value: object, device: torch.device | None = None) -> Tensor:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        raise TypeError(f"{name} must be a floating-point tensor, but got {describe(value)}")
    if forward_ad._current_level >= 0 and (
        torch.compiler.is_compiling() or forward_ad.unpack_dual(value).tangent is not None
    ):
        refuse_forward_mode()
    return _on_device(name, value, device)


def refuse_forward_mode() -> None:
    """Custom ops have no forward-mode rule, and torch would give zeros rather than an error."""
    if forward_ad._current_level >= 0:
        raise NotImplementedError("pcnn_triton has no forward-mode derivatives (jvp, dual tensors); use backward")


def index_vector(name: str, value: object, device: torch.device | None) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype not in (torch.int64, torch.int32) or value.ndim != 1:
        raise TypeError(f"{name} must be a 1-D int64 or int32 tensor, but got {describe(value)}")
    return _on_device(name, value, device).long()


def _on_device(name: str, value: Tensor, device: torch.device | None) -> Tensor:
    if device is not None and value.device != device:
        raise ValueError(f"{name} must be on the points' device, {device}, but is on {value.device}")
    return value


def whole_number(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | Integral | torch.SymInt):
        raise TypeError(f"{name} must be an integer, but got {describe(value)}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but got {value}")


def number(name: str, value: object, allow_zero: bool = False) -> None:
    """A finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, int | float | Real | torch.SymFloat):
        raise TypeError(f"{name} must be a number, but got {describe(value)}")
    if not (value < math.inf and (value >= 0 if allow_zero else value > 0)):  # type: ignore[operator]
        raise ValueError(f"{name} must be finite and {'at least' if allow_zero else 'above'} 0, but got {value}")


def choice(name: str, value: object, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, but got {describe(value)}")


def can_read(tensor: Tensor) -> bool:
    """Whether a tensor's values can reach Python: not while tracing or capturing a graph."""
    if torch.compiler.is_compiling() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def is_autocast(tensor: Tensor) -> bool:
    if tensor.is_cuda or tensor.is_cpu:  # reading `device.type` is slow
        return torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def is_certain(condition: bool) -> bool:
    """A condition on sizes, or False if it is open while tracing. Asking adds no guard to a compiled graph."""
    if not torch.compiler.is_compiling() and isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

    return statically_known_true(condition)


def finite_points(name: str, points: Tensor) -> None:
    is_bad = ~points.isfinite().all(-1)
    if is_bad.any():
        index = is_bad.nonzero()[0].tolist()
        raise ValueError(f"{name} must be finite, but {name}{index} is {points[tuple(index)].tolist()}")
