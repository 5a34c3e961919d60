"""The Gaussian sum together with the weight product, so that `[Q,L,C]` exists only a block at a time.

The sum always runs on the side with fewer channels: before the product if C_in ≤ C_out, otherwise after it,
with the taps moved to the sources.
"""

from typing import Any

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton._common.dtypes import as_dtype
from pcnn_triton.ops.gaussian_sum import gather, geometry_gradients, scatter
from pcnn_triton.ops.geometry import Geometry
from pcnn_triton.ops.operator import Call, Gradients, Operator

_KEPT_BYTES = 1 << 28  # larger sums are recomputed for the weight's gradient


def convolve(values: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """`[N,C_in] → [Q,C_out]`: `Σ Φ[q,l,i] values[i,c] weight[l,c,m]`, for one derivative order."""
    taps, c_in, c_out = weight.shape
    size = geometry.targets.shape[0] * taps * c_in * values.element_size()
    keep = torch.is_grad_enabled() and weight.requires_grad and c_in < c_out
    return _convolve(values, weight, keep and checks.is_certain(size <= _KEPT_BYTES), geometry)[0]


def _transposed(weight: Tensor, geometry: Geometry) -> Tensor:
    """The weight that gives the same form on the swapped geometry."""
    return -weight.mT if sum(geometry.taps.orders[0]) % 2 else weight.mT


def _forward(values: Tensor, weight: Tensor, keep: bool, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """Returns the output and, if `keep` is set, the sums in the backend's own order."""
    if weight.shape[1] > weight.shape[2]:
        return geometry.swapped().pairs().scatter(values, _transposed(weight, geometry)), values.new_empty(0)
    out, _, sums = geometry.pairs().gather_products(values, weight, None, keep)
    assert out is not None
    return out, values.new_empty(0) if sums is None else sums


def _first_gradients(
    grad: Tensor, values: Tensor, weight: Tensor, sums: Tensor, to_values: bool, to_weight: bool, geometry: Geometry
) -> tuple[Tensor, Tensor]:
    """A gradient that is not asked for comes back empty."""
    _, c_in, c_out = weight.shape
    has_sums = sums.numel() > 0
    # The output's side sums C_out channels once for both gradients; the input's side sums C_in for each.
    input_side = (c_in if to_values else 0) + (c_in if to_weight and not has_sums else 0)
    # At equal cost, the output's side needs no transposed sum, but its weight gradient must be transposed.
    if c_out < input_side or (c_out == input_side and to_values):
        flipped = _transposed(weight, geometry) if to_values else None
        grad_values, outer, _ = geometry.swapped().pairs().gather_products(grad, flipped, values if to_weight else None)
        grad_weight = None if outer is None else _transposed(outer, geometry).contiguous()
    else:
        pairs, grad_weight = geometry.pairs(), None
        if to_weight:
            grad_weight = pairs.outer(sums, grad) if has_sums else pairs.gather_products(values, None, grad).outer
        grad_values = pairs.scatter(grad, weight) if to_values else None
    return (
        values.new_empty(0) if grad_values is None else grad_values,
        weight.new_empty(0) if grad_weight is None else as_dtype(grad_weight, weight.dtype),
    )


def _fake_forward(values: Tensor, weight: Tensor, keep: bool, geometry: Geometry) -> tuple[Tensor, Tensor]:
    count, (taps, c_in, c_out) = geometry.targets.shape[0], weight.shape
    return values.new_empty(count, c_out), values.new_empty((count, taps, c_in) if keep else 0)


def _fake_gradients(grad: Tensor, values: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *_, to_values, to_weight, _ = others
    return values.new_empty(values.shape if to_values else 0), weight.new_empty(weight.shape if to_weight else 0)


def _backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    (values, weight, sums), geometry, needed = call.saved, call.geometry, call.to_geometry
    to_values, to_weight, _ = call.to_inputs
    grad_values = grad_weight = None
    if torch.is_grad_enabled():
        if to_values:
            grad_values = scatter(torch.einsum("qm,lcm->qlc", grad, weight), geometry)
        if to_weight:
            grad_weight = torch.einsum("qlc,qm->lcm", gather(values, geometry), grad)
    elif to_values or to_weight:
        both = _convolve_backward(grad, values, weight, sums, to_values, to_weight, geometry)
        grad_values, grad_weight = both[0] if to_values else None, both[1] if to_weight else None

    if weight.shape[1] <= weight.shape[2] or not any(needed):
        gradients = geometry_gradients(grad, weight, values, geometry, needed)
    else:
        to_targets, to_sources, *to_taps = needed
        sources, targets, sigma, offsets, width = geometry_gradients(
            values, _transposed(weight, geometry), grad, geometry.swapped(), (to_sources, to_targets, *to_taps)
        )
        gradients = [targets, sources, sigma, None if offsets is None else -offsets, width]
    return (grad_values, grad_weight, None), gradients


_convolve = Operator(
    "convolve",
    "Tensor values, Tensor weight, bool keep -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
    _backward,
    save=lambda inputs, output: (*inputs[:2], output[1]),
)
_convolve_backward = Operator(
    "convolve_backward",
    "Tensor grad, Tensor values, Tensor weight, Tensor sums, bool to_values, bool to_weight -> (Tensor, Tensor)",
    _first_gradients,
    _fake_gradients,
)
