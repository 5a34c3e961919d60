"""What a backend provides: the Gaussian sum, its transpose, its geometry gradient and farthest points."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from torch import Tensor

from pcnn_triton.backends.arrays import inverse
from pcnn_triton.backends.tiling import Tiling

Rows = Tensor | None
"""Some targets, by index in the caller's order. None is all of them, in that order."""

RowValues = Callable[[Rows], Tensor]
"""Gives `[rows, taps, C]` values on demand, so that they never all exist at once."""


class Taps(NamedTuple):
    """The functions that weigh a pair: `Φ[q,tap,i] = ∂^α exp(-|v|²/2)` at `v = ((y_q - x_i)/σ - t)/width`.

    There is one tap for each offset t and derivative order α, with α varying fastest.
    """

    sigma: Tensor  # [B]
    offsets: Tensor  # [L,D], in units of σ
    width: Tensor  # [], in units of σ
    grid: tuple[int, ...]  # the offsets' shape if they form a row-major grid, otherwise empty
    orders: tuple[tuple[int, ...], ...]
    tolerance: float

    @property
    def total(self) -> int:
        return self.offsets.shape[0] * len(self.orders)


class Forces(NamedTuple):
    """Sums of `F = Σ_c left[q,tap,c] right[i,c] ∂Φ/∂v`, from which every geometry gradient follows."""

    targets: Tensor  # [Q,D]: F over taps and sources
    dilation: Tensor  # [Q]: F·(y - x)/(σ·width) over taps and sources
    offsets: Tensor  # [L,D]: F over all pairs
    sources: Tensor  # [N,D]: F over targets and taps


class Pairs(Protocol):
    """The sparse matrix Φ between one set of targets and one of sources."""

    def stored(self) -> Callable[[Tensor], Tensor] | None:
        """For one tap: `[N,C] → [Q,C]` by a stored Φ, if that is faster over many products and fits in memory."""

    def gather(self, values: Tensor, max_rows: int) -> Iterator[tuple[Rows, Tensor]]:
        """`Σ_i Φ[q,tap,i] values[i,c]`, a block of targets at a time. A block may overwrite the last."""

    def scatter(self, values: RowValues, like: Tensor, max_rows: int) -> Tensor:
        """`Σ_q Σ_tap Φ[q,tap,i] values[q,tap,c]` as `[N,C]`, with the dtype and last axis of `like`."""

    def forces(self, left: RowValues, right: Tensor, max_rows: int, wanted: tuple[bool, bool]) -> Forces:
        """For taps without derivatives. `wanted` is (targets' side, sources' side); others may be zeros."""


class Sampling(NamedTuple):
    """A request for farthest points. A point's rank is its place by cloud, then coordinates, then index."""

    coords: Tensor  # [D,P], by rank
    by_rank: Tensor  # [P]: the caller's index of each rank
    tiling: Tiling  # its `ptr` holds for ranks too
    start: Tensor  # [B]: the first centre's rank
    out_ptr: Tensor  # [B+1]: where each cloud's centres begin
    total: int  # of centres
    largest: int  # the largest cloud's size

    def spatial_ranks(self) -> Tensor:
        """The rank at each of the tiling's positions."""
        return inverse(self.by_rank)[self.tiling.order]


class Backend(Protocol):
    """A module with these names."""

    NAME: str
    KEEPS_ORDER: bool
    """Whether a block that holds every target has `None` for its rows."""

    def pairs(self, targets: Tiling, sources: Tiling, taps: Taps) -> Pairs: ...

    def tile(self, points: Tensor, batch: Tensor, clouds: int, size: int) -> Tiling:
        """See `tiling.tile`."""

    def farthest_points(self, job: Sampling) -> tuple[Tensor, Tensor]:
        """The centres' ranks in order of choice, and for each rank the number of its nearest centre.

        Of equally far points the lower rank is chosen, and of equally near centres the earlier one wins.
        Squared distances are `(dx² + dy²) + dz²` with every operation rounded, so that all backends agree.
        """
