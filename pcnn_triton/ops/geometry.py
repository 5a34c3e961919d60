"""Everything that defines a Gaussian sum apart from its values, in the flat form that custom ops take."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton import backends, checks
from pcnn_triton.backends.interface import Pairs, Taps
from pcnn_triton.backends.tiling import Tiling

Order = tuple[int, ...]

DIFFERENTIABLE = 5
"""How many of a geometry's leading fields get gradients."""

SCHEMA = ", ".join(
    [
        *(f"Tensor {name}" for name in ("targets", "sources", "sigma", "offsets", "width")),
        *(f"Tensor {side}_{name}" for side in ("target", "source") for name in Tiling._fields),
        "int[] grid, int[] orders, float tolerance, str backend",
    ]
)
TENSORS = DIFFERENTIABLE + 2 * len(Tiling._fields)
ARGUMENTS = TENSORS + 4

_BLOCK_BYTES = {"cpu": 3 << 22}
_ACCELERATOR_BLOCK_BYTES = 1 << 30


class Geometry(NamedTuple):
    """`Φ[q,tap,i] = ∂^α exp(-|v|²/2)` at `v = ((targets[q] - sources[i])/σ - t)/width`; see `Taps`.

    Kernels read the tilings' coordinates. `targets` and `sources` are here to receive gradients.
    """

    targets: Tensor  # [Q,D]
    sources: Tensor  # [N,D]
    sigma: Tensor  # [B]; this and the next two have the dtype that sums accumulate in
    offsets: Tensor  # [L,D]
    width: Tensor  # []
    target_tiling: Tiling
    source_tiling: Tiling
    grid: tuple[int, ...]
    orders: tuple[Order, ...]
    tolerance: float
    backend: str

    def flatten(self) -> tuple[Any, ...]:
        orders = [degree for order in self.orders for degree in order]
        tensors = (*self[:DIFFERENTIABLE], *self.target_tiling, *self.source_tiling)
        return (*tensors, list(self.grid), orders, self.tolerance, self.backend)

    @staticmethod
    def unflatten(flat: Sequence[Any]) -> "Geometry":
        targets, sources, sigma, offsets, width, *tilings, grid, degrees, tolerance, backend = flat
        half, dims = len(Tiling._fields), offsets.shape[1]
        orders = tuple(tuple(degrees[first : first + dims]) for first in range(0, len(degrees), dims))
        sides = Tiling(*tilings[:half]), Tiling(*tilings[half:])
        return Geometry(targets, sources, sigma, offsets, width, *sides, tuple(grid), orders, tolerance, backend)

    @property
    def taps(self) -> int:
        return self.offsets.shape[0] * len(self.orders)

    @property
    def has_derivatives(self) -> bool:
        return any(map(any, self.orders))

    def swapped(self) -> "Geometry":
        """Targets and sources change places. Φ is transposed, and changes sign for odd derivatives."""
        return self._replace(
            targets=self.sources,
            sources=self.targets,
            offsets=-self.offsets,
            target_tiling=self.source_tiling,
            source_tiling=self.target_tiling,
        )

    def pairs(self, extra_order: int = 0) -> Pairs:
        """Derivatives have heavier tails, so each order keeps more pairs."""
        order = max(map(sum, self.orders)) + extra_order
        tolerance = self.tolerance / 10 ** (order + 1) if order else self.tolerance
        taps = Taps(self.sigma, self.offsets, self.width, self.grid, self.orders, tolerance)
        return backends.load(self.backend, self.sigma.device).pairs(self.target_tiling, self.source_tiling, taps)

    def block_rows(self, values: Tensor, weight: Tensor | None = None) -> int:
        """How many targets' `[taps, C]` sums to hold at once. Each block re-reads the whole weight."""
        row_bytes = max(self.taps * values.shape[-1] * values.element_size(), 1)
        budget = _BLOCK_BYTES.get(values.device.type, _ACCELERATOR_BLOCK_BYTES)
        rows = max(budget // row_bytes, 1 if weight is None else min(2 * weight.shape[-1], 1024))
        return 1 << (rows * 3 // 2).bit_length() - 1


def operator(name: str, inputs: str, outputs: str) -> Callable[[Callable[..., Any]], Any]:
    """Register `function(*inputs, geometry)` as an op whose trailing arguments are a flat geometry."""

    def register(function: Callable[..., Any]) -> Any:
        def run(*arguments: Any) -> Any:
            # The operators have already chosen every dtype.
            first = arguments[0]
            with torch.autocast(first.device.type, enabled=False) if checks.is_autocast(first) else nullcontext():
                return function(*arguments[:-ARGUMENTS], Geometry.unflatten(arguments[-ARGUMENTS:]))

        schema = f"({inputs}, {SCHEMA}) -> {outputs}"
        return torch.library.custom_op(f"pcnn_triton::{name}", run, mutates_args=(), schema=schema)

    return register


def register_fake(op: Any) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        op.register_fake(lambda *flat: function(*flat[:-ARGUMENTS], Geometry.unflatten(flat[-ARGUMENTS:])))

    return register


def save(ctx: Any, inputs: Sequence[Any], *tensors: Tensor) -> None:
    ctx.save_for_backward(*tensors, *inputs[-ARGUMENTS:][:TENSORS])
    ctx.settings = inputs[TENSORS - ARGUMENTS :]


def restore(ctx: Any) -> tuple[Sequence[Tensor], Geometry, Sequence[bool]]:
    """What `save` kept, and which of the geometry's differentiable fields need a gradient."""
    checks.refuse_forward_mode()
    saved = ctx.saved_tensors
    geometry = Geometry.unflatten((*saved[-TENSORS:], *ctx.settings))
    return saved[:-TENSORS], geometry, ctx.needs_input_grad[-ARGUMENTS:][:DIFFERENTIABLE]


def with_constants(gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """Pad the gradients of the differentiable fields to one for each flat argument."""
    return (*gradients, *[None] * (ARGUMENTS - DIFFERENTIABLE))
