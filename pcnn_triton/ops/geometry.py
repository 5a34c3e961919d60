"""Everything that defines a Gaussian sum apart from its values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pcnn_triton import backends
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
"""The flat form that registered ops take."""

TENSORS = DIFFERENTIABLE + 2 * len(Tiling._fields)
ARGUMENTS = TENSORS + 4

_BLOCK_BYTES = {"cpu": 1 << 25}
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
        targets, sources, sigma, offsets, width, target_tiling, source_tiling = self[:7]
        return Geometry(sources, targets, sigma, -offsets, width, source_tiling, target_tiling, *self[7:])

    def pairs(self, extra_order: int = 0) -> Pairs:
        """Derivatives have heavier tails, so each order keeps more pairs."""
        order = max(map(sum, self.orders)) + extra_order
        tolerance = self.tolerance / 10 ** (order + 1) if order else self.tolerance
        taps = Taps(self.sigma, self.offsets.contiguous(), self.width, self.grid, self.orders, tolerance)
        device = self.sigma.device
        block_bytes = _BLOCK_BYTES.get(device.type, _ACCELERATOR_BLOCK_BYTES)
        return backends.load(self.backend, device).pairs(self.target_tiling, self.source_tiling, taps, block_bytes)
