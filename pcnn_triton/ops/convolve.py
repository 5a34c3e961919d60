"""The Gaussian sum fused with the weight product, so that `[Q,L,C]` exists only a block at a time.

The sum always runs on the side with fewer channels: before the product if C_in ≤ C_out, otherwise after it,
with the taps moved to the sources.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pcnn_triton import backends, checks
from pcnn_triton.backends import products
from pcnn_triton.backends.interface import Rows
from pcnn_triton.ops.gaussian_sum import gather, geometry_gradients, scatter
from pcnn_triton.ops.geometry import Geometry, operator, register_fake, restore, save, with_constants
from pcnn_triton.ops.rows import assemble, spread_over_taps, take

_KEPT_BYTES = 1 << 28  # larger sums are recomputed for the weight's gradient


def convolve(values: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """`[N,C_in] → [Q,C_out]`: `Σ Φ[q,l,i] values[i,c] weight[l,c,m]`, for one derivative order."""
    taps, c_in, c_out = weight.shape
    size = geometry.targets.shape[0] * taps * c_in * values.element_size()
    keep = torch.is_grad_enabled() and weight.requires_grad and c_in < c_out
    return _convolve(values, weight, keep and checks.is_certain(size <= _KEPT_BYTES), *geometry.flatten())[0]


def _transposed(weight: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """The same form with the roles of input and output exchanged."""
    weight = weight.transpose(1, 2).contiguous()
    return -weight if sum(geometry.orders[0]) % 2 else weight, geometry.swapped()


def _times_weight(blocks: Iterable[tuple[Rows, Tensor]], weight: Tensor, count: int) -> Tensor:
    matrix = weight.flatten(0, 1)
    outputs = ((rows, products.matmul(sums.flatten(1), matrix)) for rows, sums in blocks)
    return assemble(outputs, (count, weight.shape[2]), weight)


def _weight_then_scatter(values: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """`[Q,M] → [N,C]` for a `[L,C,M]` weight."""
    like = weight[0].T
    return geometry.pairs().scatter(spread_over_taps(values, weight), like, geometry.block_rows(like, weight))


class _WeightGradient:
    """Accumulates `Σ_q sums[q,l,c] grad[q,m]` over blocks."""

    def __init__(self, grad: Tensor, geometry: Geometry) -> None:
        self._grad, self._dtype = grad, geometry.sigma.dtype
        self._total: Tensor | None = None

    def add(self, rows: Rows, sums: Tensor) -> None:
        self._total = products.add_outer_products(self._total, sums.flatten(1), take(self._grad, rows), self._dtype)

    def tapping(self, blocks: Iterable[tuple[Rows, Tensor]]) -> Iterator[tuple[Rows, Tensor]]:
        for block in blocks:
            self.add(*block)
            yield block

    def result(self, weight: Tensor) -> Tensor:
        return weight.new_zeros(weight.shape) if self._total is None else self._total.to(weight.dtype).view_as(weight)


@operator("convolve", "Tensor values, Tensor weight, bool keep", "(Tensor, Tensor, Tensor)")
def _convolve(values: Tensor, weight: Tensor, keep: bool, geometry: Geometry) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the output and, if `keep` is set, the sums with their rows."""
    count, kept = len(geometry.targets), _nothing_kept(values)
    if weight.shape[1] > weight.shape[2]:
        return _weight_then_scatter(values, *_transposed(weight, geometry)), *kept
    if not (keep and count):
        blocks = geometry.pairs().gather(values, geometry.block_rows(values, weight))
        return _times_weight(blocks, weight, count), *kept
    [(rows, sums)] = geometry.pairs().gather(values, sys.maxsize)
    return (
        _times_weight(_in_blocks(rows, sums, geometry.block_rows(values, weight)), weight, count),
        sums.flatten(),
        kept[1] if rows is None else rows,
    )


def _in_blocks(rows: Rows, sums: Tensor, size: int) -> Iterable[tuple[Rows, Tensor]]:
    return [(rows, sums)] if rows is None else zip(rows.split(size), sums.split(size), strict=True)


def _nothing_kept(values: Tensor) -> tuple[Tensor, Tensor]:
    return values.new_empty(0), values.new_empty(0, dtype=torch.int64)


@operator(
    "convolve_backward",
    "Tensor grad, Tensor values, Tensor weight, Tensor sums, Tensor rows, bool to_values, bool to_weight",
    "(Tensor, Tensor)",
)
def _convolve_backward(
    grad: Tensor,
    values: Tensor,
    weight: Tensor,
    sums: Tensor,
    rows: Tensor,
    to_values: bool,
    to_weight: bool,
    geometry: Geometry,
) -> tuple[Tensor, Tensor]:
    """A gradient that is not asked for comes back empty."""
    grad_values, grad_weight = values.new_empty(0), weight.new_empty(0)
    taps, c_in, c_out = weight.shape
    input_side_sums = to_values + (to_weight and not len(sums))
    if c_in * input_side_sums >= c_out + (not to_values):
        # One sum over the output's gradient serves both.
        flipped, geometry = _transposed(weight, geometry)
        total = _WeightGradient(values, geometry)
        blocks = geometry.pairs().gather(grad, geometry.block_rows(grad, flipped))
        if to_values:
            grad_values = _times_weight(total.tapping(blocks) if to_weight else blocks, flipped, len(values))
        else:
            for block in blocks:
                total.add(*block)
        return grad_values, _transposed(total.result(flipped), geometry)[0] if to_weight else grad_weight

    if to_weight:
        total = _WeightGradient(grad, geometry)
        if len(sums):
            kept = rows if len(rows) else None, sums.view(-1, taps, c_in)
            for block in _in_blocks(*kept, geometry.block_rows(values, weight)):
                total.add(*block)
        else:
            for block in geometry.pairs().gather(values, geometry.block_rows(values, weight)):
                total.add(*block)
        grad_weight = total.result(weight)
    return _weight_then_scatter(grad, weight, geometry) if to_values else grad_values, grad_weight


@register_fake(_convolve)
def _(values: Tensor, weight: Tensor, keep: bool, geometry: Geometry) -> tuple[Tensor, Tensor, Tensor]:
    count, (sums, rows) = geometry.targets.shape[0], _nothing_kept(values)
    if keep:
        sums = sums.new_empty(count * weight.shape[0] * weight.shape[1])
        if values.is_meta or not backends.load(geometry.backend, values.device).KEEPS_ORDER:
            rows = rows.new_empty(count)
    return values.new_empty(count, weight.shape[2]), sums, rows


@register_fake(_convolve_backward)
def _(grad: Tensor, values: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *_, to_values, to_weight, _ = others
    return values.new_empty(values.shape if to_values else 0), weight.new_empty(weight.shape if to_weight else 0)


def _setup(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor, Tensor]) -> None:
    save(ctx, inputs, *inputs[:2], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * len(ctx.needs_input_grad)
    (values, weight, sums, rows), geometry, needed = restore(ctx)
    to_values, to_weight = ctx.needs_input_grad[:2]
    grad_values = grad_weight = None
    if torch.is_grad_enabled():
        if to_values:
            grad_values = scatter(torch.einsum("qm,lcm->qlc", grad, weight), geometry)
        if to_weight:
            grad_weight = torch.einsum("qlc,qm->lcm", gather(values, geometry), grad)
    elif to_values or to_weight:
        both = _convolve_backward(grad, values, weight, sums, rows, to_values, to_weight, *geometry.flatten())
        grad_values, grad_weight = both[0] if to_values else None, both[1] if to_weight else None

    if weight.shape[1] <= weight.shape[2] or not any(needed):
        gradients = geometry_gradients(grad, weight, values, geometry, needed)
    else:
        flipped, swapped = _transposed(weight, geometry)
        sources, targets, sigma, offsets, width = geometry_gradients(
            values, flipped, grad, swapped, (needed[1], needed[0], *needed[2:])
        )
        gradients = [targets, sources, sigma, None if offsets is None else -offsets, width]
    return grad_values, grad_weight, None, *with_constants(gradients)


_convolve.register_autograd(_backward, setup_context=_setup)
