"""The Gaussian sum, its transpose, and their derivatives to any order.

Both are halves of the form `Σ left[q,tap,c] Φ[q,tap,i] right[i,c]`. A derivative of Φ is another Φ with a
higher order, so the backward pass of each op is made of the same ops.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import unsort
from pcnn_triton.backends.interface import Forces
from pcnn_triton.ops.dispatch import needs_gradient
from pcnn_triton.ops.geometry import DIFFERENTIABLE, Geometry, raised
from pcnn_triton.ops.operator import Call, Gradients, Operator
from pcnn_triton.ops.segments import segment_sum, select_rows


def gather(values: Tensor, geometry: Geometry) -> Tensor:
    """`[N,C] → [Q,taps,C]`: `Σ_i Φ[q,tap,i] values[i,c]`."""
    return _gather(values, geometry)


def scatter(values: Tensor, geometry: Geometry) -> Tensor:
    """`[Q,taps,C] → [N,C]`: `Σ_q Σ_tap Φ[q,tap,i] values[q,tap,c]`."""
    return _scatter(values, geometry)


def density(ones: Tensor, geometry: Geometry) -> Tensor:
    """`gather` with no gradient. Under its own name, selective checkpointing does not expect it to run again."""
    if not needs_gradient(*geometry.differentiable):
        return _density(ones, geometry)
    with torch.no_grad():
        return _density(ones, geometry)


def attach_gradient(sums: Tensor, geometry: Geometry) -> Tensor:
    """Give a `density` that was computed earlier its gradient to the geometry."""
    return _attach(sums, geometry)


def geometry_gradients(
    left: Tensor, weight: Tensor | None, right: Tensor, geometry: Geometry, needed: Sequence[bool]
) -> list[Tensor | None]:
    """The form's gradients to targets, sources, σ, offsets and width, where `needed`.

    With a `[L,C,M]` weight, `left` is `[Q,M]` and stands for `Σ_m left[q,m] weight[l,c,m]`.
    """
    if not any(needed):
        return [None] * DIFFERENTIABLE
    _, _, sigma, offsets, width = geometry.differentiable
    to_targets, to_sources, *to_taps = needed
    to_targets = to_targets or any(to_taps)
    if torch.is_grad_enabled() or geometry.taps.has_derivatives:
        left = left if weight is None else torch.einsum("qm,lcm->qlc", left, weight)
        forces = _forces_from_sums(left.to(sigma.dtype), right.to(sigma.dtype), to_targets, to_sources, geometry)
    else:
        forces = Forces(*_forces(left, weight, right, to_targets, to_sources, geometry))

    target_cloud, source_cloud = (
        unsort(side.cloud, side.order) for side in (geometry.target_tiling, geometry.source_tiling)
    )
    scale = (sigma * width).reciprocal()[:, None]
    gradients = (
        lambda: (forces.targets * select_rows(scale, target_cloud)).to(geometry.targets.dtype),
        lambda: (forces.sources * select_rows(-scale, source_cloud)).to(geometry.sources.dtype),
        lambda: -segment_sum(forces.dilation, target_cloud, sigma.shape[0]) / sigma,
        lambda: -forces.offsets / width,
        lambda: ((forces.offsets * offsets).sum() / width - forces.dilation.sum()) / width,
    )
    return [gradient() if need else None for gradient, need in zip(gradients, needed, strict=True)]


def _forces_from_sums(left: Tensor, right: Tensor, to_targets: bool, to_sources: bool, geometry: Geometry) -> Forces:
    """What the fused op computes, from sums with higher orders. Slower, but itself differentiable."""
    offsets, orders = geometry.taps.offsets, geometry.taps.orders
    axes = range(offsets.shape[1])

    def derivative(axis: int, degree: int) -> Geometry:
        return geometry._replace(taps=geometry.taps._replace(orders=raised(orders, axis, degree)))

    def form(of: Geometry) -> Tensor:
        return (left * gather(right, of)).sum(2).unflatten(1, (offsets.shape[0], len(orders)))

    on_sources = torch.zeros_like(geometry.sources, dtype=left.dtype)
    if to_sources:
        on_sources = torch.stack([(right * scatter(left, derivative(axis, 1))).sum(1) for axis in axes], 1)
    if not to_targets:
        nothing = torch.zeros_like(geometry.targets, dtype=left.dtype)
        return Forces(nothing, nothing[:, 0], torch.zeros_like(offsets), on_sources)

    force = torch.stack([form(derivative(axis, 1)).sum(2) for axis in axes], 2)
    # v·∂h/∂v = -∇²h - (D + |α|)·h for h = ∂^α exp(-|v|²/2).
    plain = form(geometry)
    dilation = (force * offsets).sum((1, 2)) / geometry.taps.width
    for axis in axes:
        dilation = dilation - form(derivative(axis, 2)).sum((1, 2))
    for index, order in enumerate(orders):
        dilation = dilation - (len(axes) + sum(order)) * plain[:, :, index].sum(1)
    return Forces(force.sum(1), dilation, force.sum(0), on_sources)


def _run_gather(values: Tensor, geometry: Geometry) -> Tensor:
    return geometry.pairs().gather(values)


def _run_forces(
    left: Tensor, weight: Tensor | None, right: Tensor, to_targets: bool, to_sources: bool, geometry: Geometry
) -> tuple[Tensor, ...]:
    forces = geometry.pairs(extra_order=1).forces(left, weight, right, to_targets, to_sources)
    return tuple(force.clone(memory_format=torch.contiguous_format) for force in forces)


def _fake_gather(values: Tensor, geometry: Geometry) -> Tensor:
    return values.new_empty(geometry.targets.shape[0], geometry.taps.total, values.shape[1])


def _fake_forces(*arguments: Any) -> tuple[Tensor, ...]:
    targets, sources, sigma, offsets, _ = arguments[-1].differentiable
    return tuple(map(sigma.new_empty, (targets.shape, targets.shape[:1], offsets.shape, sources.shape)))


def _gather_backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    grad_values = scatter(grad, call.geometry) if call.to_inputs[0] else None
    return [grad_values], geometry_gradients(grad, None, call.saved[0], call.geometry, call.to_geometry)


def _scatter_backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    grad_values = gather(grad, call.geometry) if call.to_inputs[0] else None
    return [grad_values], geometry_gradients(call.saved[0], None, grad, call.geometry, call.to_geometry)


def _attach_backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    ones = grad.new_ones(call.geometry.sources.shape[0], 1)
    return [None], geometry_gradients(grad[:, None], None, ones, call.geometry, call.to_geometry)


_gather = Operator("gather", "Tensor values -> Tensor", _run_gather, _fake_gather, _gather_backward)
_density = Operator("density", "Tensor ones -> Tensor", _run_gather, _fake_gather)
_scatter = Operator(
    "scatter",
    "Tensor values -> Tensor",
    lambda values, geometry: geometry.pairs().scatter(values),
    lambda values, geometry: values.new_empty(geometry.sources.shape[0], values.shape[2]),
    _scatter_backward,
)
_attach = Operator(
    "attach_gradient",
    "Tensor sums -> Tensor",
    lambda sums, geometry: sums.clone(),
    lambda sums, geometry: torch.empty_like(sums),
    _attach_backward,
    save=lambda inputs, output: (),
)
_forces = Operator(
    "forces",
    "Tensor left, Tensor? weight, Tensor right, bool on_targets, bool on_sources -> (Tensor, Tensor, Tensor, Tensor)",
    _run_forces,
    _fake_forces,
)
