"""Sums, means and maxima over labelled rows, and the sum's transpose. None depends on the order of atomics."""

from typing import Any

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import add_rows
from pcnn_triton.ops.dispatch import Op, is_eager, needs_gradient


def segment_sum(values: Tensor, labels: Tensor, segments: int) -> Tensor:
    """`out[s] = Σ values[labels == s]`."""
    if needs_gradient(values) and is_eager(values, labels):
        return _Eager.apply(values, labels, segments)
    return _sum(values, labels, segments)


def segment_mean(values: Tensor, labels: Tensor, segments: int, sizes: Tensor | None = None) -> Tensor:
    """`out[s] = mean values[labels == s]` for `[P,C]` values, and 0 where there are none. `sizes` saves counting."""
    wide = values.to(torch.promote_types(values.dtype, torch.float32))
    sizes = segment_sum(wide.new_ones(labels.shape), labels, segments) if sizes is None else sizes
    return (segment_sum(wide, labels, segments) / sizes.clamp_min(1)[:, None]).to(values.dtype)


def select_rows(values: Tensor, labels: Tensor) -> Tensor:
    """`values[labels]`."""
    if needs_gradient(values) and is_eager(values, labels):
        return _Eager.apply(values, labels)
    return _select(values, labels)


def segment_max(values: Tensor, labels: Tensor, segments: int) -> Tensor:
    """`out[s] = max values[labels == s]` for `[P,C]` values, and -inf where there are none."""
    if needs_gradient(values) and is_eager(values, labels):
        return _EagerMax.apply(values, labels, segments)
    return _run_max(values, labels, segments)


def _run_max(values: Tensor, labels: Tensor, segments: int) -> Tensor:
    lowest = values.new_full((segments, values.shape[1]), -torch.inf)
    return lowest.scatter_reduce_(0, labels[:, None].expand_as(values), values, "amax")


class _EagerMax(torch.autograd.Function):
    """Equal maxima share the gradient, as in torch's own rule, which takes twice the ops."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, labels: Tensor, segments: int) -> Tensor:
        maxima = _run_max(values, labels, segments)
        ctx.save_for_backward(values, labels, maxima)
        return maxima

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        values, labels, maxima = ctx.saved_tensors
        is_maximum = values.new_empty(values.shape, dtype=torch.promote_types(values.dtype, torch.float32))
        torch.eq(values, maxima.index_select(0, labels), out=is_maximum)
        # Whole numbers add exactly in any order.
        counts = is_maximum.new_zeros(maxima.shape).index_add_(0, labels, is_maximum).clamp_min_(1)
        return select_rows(grad / counts, labels).mul_(is_maximum), None, None


def _run_sum(values: Tensor, labels: Tensor, segments: int) -> Tensor:
    if segments == 1:
        return values.sum(0, keepdim=True, dtype=values.dtype).contiguous()
    total = values.new_zeros(segments, *values.shape[1:])
    add_rows(total, labels, values)
    return total


def _run_select(values: Tensor, labels: Tensor) -> Tensor:
    return values.index_select(0, labels)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.rows, ctx.is_sum = inputs[0].shape[0], len(inputs) == 3


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Each op is the other's transpose."""
    (labels,) = ctx.saved_tensors
    return (select_rows(grad, labels), None, None) if ctx.is_sum else (segment_sum(grad, labels, ctx.rows), None)


class _Eager(torch.autograd.Function):
    """The sum if it is given a number of segments, and otherwise the selection."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, labels: Tensor, *segments: int) -> Tensor:
        output = _run_sum(values, labels, *segments) if segments else _run_select(values, labels)
        _setup(ctx, (values, labels, *segments), output)
        return output

    backward = staticmethod(_backward)


_sum = Op("segment_sum", _run_sum, lambda values, labels, segments: values.new_empty(segments, *values.shape[1:]))
_select = Op("select_rows", _run_select, lambda values, labels: values.new_empty(labels.shape[0], *values.shape[1:]))
_sum.registered.register_autograd(_backward, setup_context=_setup)
_select.registered.register_autograd(_backward, setup_context=_setup)
