"""Divide rows by their density. On a large cloud, first touching the result's memory costs more than the division."""

from typing import Any

import torch
from torch import Tensor

from pcnn_triton.ops.dispatch import is_eager, needs_gradient

_FRESH_BYTES = 1 << 25  # from this size, malloc maps new pages for every tensor


def divide_rows(values: Tensor, divisor: Tensor) -> Tensor:
    """`[P,C] / [P,1]`."""
    if values.is_cpu and is_eager(values, divisor) and values.nbytes >= _FRESH_BYTES and not needs_gradient(divisor):
        return _IntoHugePages.apply(values, divisor)
    return values / divisor


class _IntoHugePages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, divisor: Tensor) -> Tensor:
        from pcnn_triton.backends.numba_backend import buffer  # imports Numba

        ctx.save_for_backward(divisor)
        return torch.div(values, divisor, out=buffer(values.shape, values.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return divide_rows(grad, *ctx.saved_tensors), None
