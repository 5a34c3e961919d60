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
from pcnn_triton.ops.geometry import DIFFERENTIABLE, Geometry, Order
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
    if not needs_gradient(*geometry[:DIFFERENTIABLE]):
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
    wanted = (needed[0] or any(needed[2:]), needed[1])
    if torch.is_grad_enabled() or geometry.has_derivatives:
        left = left if weight is None else torch.einsum("qm,lcm->qlc", left, weight)
        forces = _forces_from_sums(left.to(geometry.sigma.dtype), right.to(geometry.sigma.dtype), geometry, wanted)
    else:
        forces = Forces(*_forces(left, weight, right, *wanted, geometry))

    sigma, offsets, width = geometry.sigma, geometry.offsets, geometry.width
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


def _forces_from_sums(left: Tensor, right: Tensor, geometry: Geometry, wanted: tuple[bool, bool]) -> Forces:
    """What the fused op computes, from sums with higher orders. Slower, but itself differentiable."""
    offsets, orders = geometry.offsets, geometry.orders
    axes = range(offsets.shape[1])

    def raised(axis: int, by: int) -> Geometry:
        def bump(order: Order) -> Order:
            return tuple(degree + by * (index == axis) for index, degree in enumerate(order))

        return geometry._replace(orders=tuple(map(bump, orders)))

    def form(of: Geometry) -> Tensor:
        return (left * gather(right, of)).sum(2).unflatten(1, (offsets.shape[0], len(orders)))

    on_sources = torch.zeros_like(geometry.sources, dtype=left.dtype)
    if wanted[1]:
        on_sources = torch.stack([(right * scatter(left, raised(axis, 1))).sum(1) for axis in axes], 1)
    if not wanted[0]:
        nothing = torch.zeros_like(geometry.targets, dtype=left.dtype)
        return Forces(nothing, nothing[:, 0], torch.zeros_like(offsets), on_sources)

    force = torch.stack([form(raised(axis, 1)).sum(2) for axis in axes], 2)
    # v·∂h/∂v = -∇²h - (D + |α|)·h for h = ∂^α exp(-|v|²/2).
    plain = form(geometry)
    dilation = (force * offsets).sum((1, 2)) / geometry.width
    for axis in axes:
        dilation = dilation - form(raised(axis, 2)).sum((1, 2))
    for index, order in enumerate(orders):
        dilation = dilation - (len(axes) + sum(order)) * plain[:, :, index].sum(1)
    return Forces(force.sum(1), dilation, force.sum(0), on_sources)


def _run_gather(values: Tensor, geometry: Geometry) -> Tensor:
    return geometry.pairs().gather(values)


def _run_forces(
    left: Tensor, weight: Tensor | None, right: Tensor, on_targets: bool, on_sources: bool, geometry: Geometry
) -> tuple[Tensor, ...]:
    forces = geometry.pairs(extra_order=1).forces(left, weight, right, (on_targets, on_sources))
    return tuple(force.clone(memory_format=torch.contiguous_format) for force in forces)


def _fake_gather(values: Tensor, geometry: Geometry) -> Tensor:
    return values.new_empty(geometry.targets.shape[0], geometry.taps, values.shape[1])


def _fake_forces(*arguments: Any) -> tuple[Tensor, ...]:
    geometry = arguments[-1]
    shapes = (geometry.targets.shape, geometry.targets.shape[:1], geometry.offsets.shape, geometry.sources.shape)
    return tuple(geometry.sigma.new_empty(shape) for shape in shapes)


def _gather_backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    grad_values = scatter(grad, call.geometry) if call.to_inputs[0] else None
    return [grad_values], geometry_gradients(grad, None, call.saved[0], call.geometry, call.to_geometry)


def _scatter_backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    grad_values = gather(grad, call.geometry) if call.to_inputs[0] else None
    return [grad_values], geometry_gradients(call.saved[0], None, grad, call.geometry, call.to_geometry)


def _attach_backward(call: Call, grad: Tensor) -> tuple[Gradients, Gradients]:
    ones = grad.new_ones(call.geometry.sources.shape[0], 1)
    return [None], geometry_gradients(grad[:, None], None, ones, call.geometry, call.to_geometry)


_gather = Operator("gather", ("Tensor values", "Tensor"), _run_gather, _fake_gather, _gather_backward)
_density = Operator("density", ("Tensor ones", "Tensor"), _run_gather, _fake_gather)
_scatter = Operator(
    "scatter",
    ("Tensor values", "Tensor"),
    lambda values, geometry: geometry.pairs().scatter(values),
    lambda values, geometry: values.new_empty(geometry.sources.shape[0], values.shape[2]),
    _scatter_backward,
)
_attach = Operator(
    "attach_gradient",
    ("Tensor sums", "Tensor"),
    lambda sums, geometry: sums.clone(),
    lambda sums, geometry: torch.empty_like(sums),
    _attach_backward,
    save=lambda inputs, output: (),
)
_forces = Operator(
    "forces",
    ("Tensor left, Tensor? weight, Tensor right, bool on_targets, bool on_sources", "(Tensor, Tensor, Tensor, Tensor)"),
    _run_forces,
    _fake_forces,
)
