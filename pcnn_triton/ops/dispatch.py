"""Choose between a registered op and the plain function behind it.

Compilers, exporters and dispatch modes must see an op. Eager code calls the function: `custom_op`'s wrapper costs more
host time than a small layer's kernels take on a GPU, and imports Dynamo on its first call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_eager(*arguments: Any) -> bool:
    """Whether nothing traces or transforms the call, and its tensors hold their own data."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state():
        return False
    for argument in arguments:
        if type(argument) in _PLAIN_TYPES:
            if argument.is_meta or not torch._C._has_storage(argument):
                return False
            if argument._is_zerotensor() or argument.is_neg():  # lazy values, which the dispatcher would fill in
                return False
        elif isinstance(argument, Tensor):
            return False
    return True


def may_keep(tensor: Tensor) -> bool:
    """False for a fake or transformed tensor, which means nothing once its mode has ended."""
    return torch._C._has_storage(tensor) and (type(tensor) is Tensor or not is_fake(tensor))


def needs_gradient(*arguments: Any) -> bool:
    return torch.is_grad_enabled() and any(getattr(argument, "requires_grad", False) for argument in arguments)


class Op:
    """`function` as the op `pcnn_triton::name`. It has no gradient, so its inputs must be detached."""

    def __init__(self, name: str, function: Callable[..., Any], fake: Callable[..., Any]) -> None:
        self.function = function
        self.registered = torch.library.custom_op(f"pcnn_triton::{name}", function, mutates_args=())
        self.registered.register_fake(fake)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments) if is_eager(*arguments) else self.registered(*arguments)
