"""What a launch needs to know about Triton and the device."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
import triton
from torch import Tensor


@triton.jit
def _probe() -> None:
    pass


INTERPRETED = not isinstance(_probe, triton.runtime.JITFunction)


def why_unusable(device: torch.device) -> str | None:
    """Why kernels cannot run on `device`, with the remedy; None if they can."""
    if INTERPRETED:
        return None
    if device.type != "cuda":
        return (
            f"the tensors are on {device}. Move them to a GPU, or set TRITON_INTERPRET=1 before Python starts "
            "to interpret the kernels."
        )
    try:
        with torch.cuda.device(device):
            _probe[(1,)](enable_fp_fusion=True)
    except Exception as error:  # Triton raises several kinds, for a missing compiler, header or driver
        return (
            f"Triton could not launch a kernel ({error}). It needs a supported GPU, a C compiler (install gcc, "
            "or set CC) and Python's headers."
        )
    return None


def launcher[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make the first argument's device current: Triton compiles for and launches on that, whatever it is given."""

    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        first = cast(Tensor, arguments[0])
        if not first.is_cuda or first.get_device() == torch.cuda.current_device():
            return function(*arguments, **options)
        with torch.cuda.device(first.device):
            return function(*arguments, **options)

    return guarded


def output(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that a kernel will fill."""
    return torch.empty(shape, dtype=dtype, device=device)


def family() -> str:
    """The kinds of target that want different tiles."""
    if INTERPRETED:
        return "interpreter"
    driver = triton.runtime.driver.active
    return _family(driver, driver.get_current_device())


@functools.cache
def _family(driver: Any, device: int) -> str:
    target = driver.get_current_target()
    return "amd" if target.backend == "hip" else "hopper" if target.arch == 90 else "nvidia"


def dot_precision(dtype: torch.dtype) -> str:
    """float32 products follow torch's own switch for TF32. AMD has native float32 matrix instructions."""
    if dtype != torch.float32 or family() == "amd":
        return "ieee"
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "tf32"
    return "tf32x3" if family() == "nvidia" else "split"  # which has been timed only on Hopper


def without_spills() -> dict[str, int]:
    """Launch options. Left to itself, ptxas spills a few registers to fit one more block on a multiprocessor."""
    return {} if family() in ("interpreter", "amd") else {"maxnreg": 255}
