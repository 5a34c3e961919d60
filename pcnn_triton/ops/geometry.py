"""Everything that defines a Gaussian sum apart from its values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pcnn_triton import backends
from pcnn_triton.backends.interface import Pairs, Taps
from pcnn_triton.backends.tiling import Tiling

Order = tuple[int, ...]

DIFFERENTIABLE = 5
"""The length of `Geometry.differentiable`."""

SCHEMA = ", ".join(
    [
        *(f"Tensor {name}" for name in ("targets", "sources", "sigma", "offsets", "width")),
        *(f"Tensor {side}_{name}" for side in ("target", "source") for name in Tiling._fields),
        "int[] grid, int[] orders, float tolerance, str backend",
    ]
)
"""The flat form that registered ops take."""

TENSORS = DIFFERENTIABLE + 2 * len(Tiling._fields)
ARGUMENTS = TENSORS + 4

_BLOCK_BYTES = {"cpu": 1 << 25}
_ACCELERATOR_BLOCK_BYTES = 1 << 30


class Geometry(NamedTuple):
    """Φ between two sets of points. Kernels read the tilings; `targets` and `sources` are here to receive gradients."""

    targets: Tensor  # [Q,D]
    sources: Tensor  # [N,D]
    taps: Taps
    target_tiling: Tiling
    source_tiling: Tiling
    backend: str

    @property
    def differentiable(self) -> tuple[Tensor, ...]:
        return self.targets, self.sources, self.taps.sigma, self.taps.offsets, self.taps.width

    def with_differentiable(self, tensors: Sequence[Tensor]) -> "Geometry":
        targets, sources, sigma, offsets, width = tensors
        taps = self.taps._replace(sigma=sigma, offsets=offsets, width=width)
        return Geometry(targets, sources, taps, self.target_tiling, self.source_tiling, self.backend)

    def flatten(self) -> tuple[Any, ...]:
        degrees = [degree for order in self.taps.orders for degree in order]
        tensors = (*self.differentiable, *self.target_tiling, *self.source_tiling)
        return (*tensors, list(self.taps.grid), degrees, self.taps.tolerance, self.backend)

    @staticmethod
    def unflatten(flat: Sequence[Any]) -> "Geometry":
        targets, sources, sigma, offsets, width, *tilings, grid, degrees, tolerance, backend = flat
        half, dims = len(Tiling._fields), offsets.shape[1]
        orders = tuple(tuple(degrees[first : first + dims]) for first in range(0, len(degrees), dims))
        taps = Taps(sigma=sigma, offsets=offsets, width=width, grid=tuple(grid), orders=orders, tolerance=tolerance)
        return Geometry(targets, sources, taps, Tiling(*tilings[:half]), Tiling(*tilings[half:]), backend)

    def swapped(self) -> "Geometry":
        """Targets and sources change places. Φ is transposed, and changes sign for odd derivatives."""
        taps = self.taps._replace(offsets=-self.taps.offsets)
        return Geometry(self.sources, self.targets, taps, self.source_tiling, self.target_tiling, self.backend)

    def pairs(self, extra_order: int = 0) -> Pairs:
        taps, device = self.taps, self.taps.sigma.device
        if not taps.offsets.is_contiguous():
            taps = taps._replace(offsets=taps.offsets.contiguous())
        if order := max(map(sum, taps.orders)) + extra_order:
            taps = taps._replace(tolerance=taps.tolerance / tail_margin(order))
        block_bytes = _BLOCK_BYTES.get(device.type, _ACCELERATOR_BLOCK_BYTES)
        return backends.load(self.backend, device).pairs(self.target_tiling, self.source_tiling, taps, block_bytes)


def tail_margin(order: int) -> int:
    """Derivatives have heavier tails, so their sums keep pairs whose Gaussian is this many times smaller."""
    return 10 ** (order + 1) if order else 1


def raised(orders: tuple[Order, ...], axis: int, by: int) -> tuple[Order, ...]:
    """The orders after `by` more derivatives along an axis."""
    return tuple((*order[:axis], order[axis] + by, *order[axis + 1 :]) for order in orders)
