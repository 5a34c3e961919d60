"""Sums over labelled rows, and their transpose. Unlike `index_add`, neither uses atomics."""

from typing import Any

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import add_rows


@torch.library.custom_op("pcnn_triton::segment_sum", mutates_args=())
def segment_sum(values: Tensor, labels: Tensor, segments: int) -> Tensor:
    """`out[s] = Σ values[labels == s]`."""
    total = values.new_zeros(segments, *values.shape[1:])
    if segments == 1:
        return torch.sum(values, 0, keepdim=True, out=total)
    add_rows(total, labels, values)
    return total


@torch.library.custom_op("pcnn_triton::select_rows", mutates_args=())
def select_rows(values: Tensor, labels: Tensor) -> Tensor:
    """`values[labels]`."""
    return values.index_select(0, labels)


def _save_labels(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.rows = inputs[0].shape[0]


segment_sum.register_fake(lambda values, labels, segments: values.new_empty(segments, *values.shape[1:]))
select_rows.register_fake(lambda values, labels: values.new_empty(labels.shape[0], *values.shape[1:]))
segment_sum.register_autograd(
    lambda ctx, grad: (select_rows(grad, *ctx.saved_tensors), None, None), setup_context=_save_labels
)
select_rows.register_autograd(
    lambda ctx, grad: (segment_sum(grad, *ctx.saved_tensors, ctx.rows), None), setup_context=_save_labels
)


def segment_max(values: Tensor, labels: Tensor, segments: int) -> Tensor:
    """`out[s] = max values[labels == s]` for `[P,C]` values, and -inf where there are none."""
    lowest = values.new_full((segments, values.shape[1]), -torch.inf)
    return lowest.scatter_reduce(0, labels[:, None].expand_as(values), values, "amax")
