"""What a backend provides: the Gaussian sum, its transpose, its geometry gradient, tiling and farthest points."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pcnn_triton._common.dtypes import as_dtype
from pcnn_triton.backends.arrays import inverse, lexsort, unsort
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton_kernels.taps import Taps as Taps

Chunk = slice | None
"""The targets at some positions of their tiling, in that order. None is all of them, in the caller's order."""


class Forces(NamedTuple):
    """Sums of `F = Σ_c left[q,tap,c] right[i,c] ∂Φ/∂v`, from which every geometry gradient follows."""

    targets: Tensor  # [Q,D]: F over taps and sources
    dilation: Tensor  # [Q]: F·(y - x)/(σ·width) over taps and sources
    offsets: Tensor  # [L,D]: F over all pairs
    sources: Tensor  # [N,D]: F over targets and taps


class Products(NamedTuple):
    """What `Pairs.gather_products` was asked for."""

    out: Tensor | None  # [Q,M]: `Σ sums[q,tap,c] weight[tap,c,m]`
    outer: Tensor | None  # [taps,C,M]: `Σ_q sums[q,tap,c] other[q,m]`
    sums: Tensor | None  # [Q,taps,C], in the order that `Pairs.outer` takes


class Pairs(ABC):
    """The sparse matrix Φ between one set of targets and one of sources.

    A backend sums over chunks of targets. Weight products are torch's, on one chunk at a time so that `[Q,taps,C]`
    stays within `block_bytes`, unless the backend fuses them.
    """

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps, block_bytes: int) -> None:
        self.targets, self.sources, self.taps, self._block_bytes = targets, sources, taps, block_bytes
        self.target_count, self.source_count = targets.order.shape[0], sources.order.shape[0]

    @abstractmethod
    def gather(self, values: Tensor, chunk: Chunk = None) -> Tensor:
        """`[N,C] → [rows,taps,C]`: `Σ_i Φ[q,tap,i] values[i,c]`."""

    @abstractmethod
    def scatter_chunk(self, values: Tensor, chunk: Chunk, total: Tensor | None) -> Tensor:
        """`[rows,taps,C] → [N,C]`: `Σ_q Σ_tap Φ[q,tap,i] values[q,tap,c]`, added to the earlier chunks' total."""

    @abstractmethod
    def forces_chunk(
        self, left: Tensor, right: Tensor, chunk: Chunk, to_targets: bool, on_sources: Tensor | None
    ) -> Tensor | None:
        """For taps without derivatives. Adds F to the `[N,D]` `on_sources`, if that is given.

        If `to_targets` is set, returns `[rows,taps,D+1]`: F summed over the sources, then the dilation likewise.
        """

    def gather_products(
        self, values: Tensor, weight: Tensor | None, other: Tensor | None, keep: bool = False
    ) -> Products:
        """The sums of `gather`, times a `[taps,C,M]` weight and `[Q,M]` other values where those are given."""
        matrix = None if weight is None else weight.flatten(0, 1)
        out = outer = None
        for chunk, rows in [(None, None)] if keep else self.chunks(values):
            sums = self.gather(values, chunk)
            if matrix is not None and rows is None:
                out = sums.flatten(1).mm(matrix)
            elif matrix is not None and rows is not None:
                out = values.new_empty(self.target_count, matrix.shape[1]) if out is None else out
                out.index_copy_(0, rows, sums.flatten(1).mm(matrix))
            if other is not None:
                part = Pairs.outer(self, sums, other if rows is None else other.index_select(0, rows))
                outer = part if outer is None else outer.to(self.taps.sigma.dtype).add_(part)
        return Products(out, outer, sums if keep else None)

    def outer(self, sums: Tensor, other: Tensor) -> Tensor:
        """See `Products`."""
        return sums.flatten(1).T.mm(other).view(*sums.shape[1:], other.shape[1])

    def scatter(self, values: Tensor, weight: Tensor | None = None) -> Tensor:
        """The transpose of `gather`. With a `[taps,C,M]` weight, values are `[Q,M]` and stand for `Σ_m`."""
        total = None
        spread = _spreader(values, weight)
        for chunk, rows in [(None, None)] if weight is None else self.chunks(weight.mT):
            total = self.scatter_chunk(spread(rows), chunk, total)
        assert total is not None
        return as_dtype(total, values.dtype)

    def forces(self, left: Tensor, weight: Tensor | None, right: Tensor, to_targets: bool, to_sources: bool) -> Forces:
        """`left` and `weight` are as for `scatter`. A side that is not asked for is zeros."""
        offsets, spread = self.taps.offsets, _spreader(left, weight)
        dims = offsets.shape[1]
        on_targets, on_offsets = offsets.new_zeros(self.target_count, dims + 1), torch.zeros_like(offsets)
        on_sources = offsets.new_zeros(self.source_count, dims)
        for chunk, rows in self.chunks(right):
            moments = self.forces_chunk(spread(rows), right, chunk, to_targets, on_sources if to_sources else None)
            if moments is not None:
                on_targets[slice(None) if rows is None else rows] = moments.sum(1)
                on_offsets += moments.sum(0)[:, :dims]
        return Forces(on_targets[:, :dims], on_targets[:, dims], on_offsets, on_sources)

    def block_rows(self, values: Tensor) -> int:
        """How many targets' sums of these values to hold at once."""
        rows = max(self._block_bytes // (self.taps.total * values.shape[-1] * values.element_size()), 256)
        return 1 << (rows.bit_length() - 1)

    def chunks(self, values: Tensor) -> Iterator[tuple[Chunk, Tensor | None]]:
        """At least one chunk, each with the caller's indices of its targets."""
        count, size = self.target_count, self.block_rows(values)
        if count <= size:
            yield None, None
        else:
            for first in range(0, count, size):
                chunk = slice(first, min(first + size, count))
                yield chunk, self.targets.order[chunk]


def _spreader(values: Tensor, weight: Tensor | None) -> Callable[[Tensor | None], Tensor]:
    """Gives some rows as `[rows,taps,C]`."""
    matrix = None if weight is None else weight.flatten(0, 1).T

    def spread(rows: Tensor | None) -> Tensor:
        chosen = values if rows is None else values.index_select(0, rows)
        return chosen if weight is None or matrix is None else chosen.mm(matrix).view(-1, *weight.shape[:2])

    return spread


class Sampling(NamedTuple):
    """A request for farthest points."""

    tiling: Tiling
    start: Tensor  # [B]: the first centre's index; another point of the cloud stands in for a wrong one
    out_ptr: Tensor  # [B+1]: where each cloud's centres begin
    total: int  # of centres
    largest: int  # the largest cloud's size

    def ranked(self) -> "Ranked":
        """For backends that compare ranks, where ties would compare coordinates."""
        order, cloud, ptr, coords, _ = self.tiling
        count, by_index = order.shape[0], inverse(order)
        positions = lexsort([cloud, *coords[:, :count]], by_index)
        ranks = inverse(positions)
        start = ranks[by_index[self.start.clamp(0, count - 1)]].clamp_(ptr[:-1], ptr[1:] - 1)
        return Ranked(coords.index_select(1, positions), start, order[positions], ranks)


class Ranked(NamedTuple):
    """A point's rank is its place by cloud, then coordinates, then index. The tiling's `ptr` holds for ranks too."""

    coords: Tensor  # [D,P], by rank
    start: Tensor  # [B]: the first centre's rank
    indices: Tensor  # [P]: the caller's index of each rank
    spatial: Tensor  # [P]: the rank at each of the tiling's positions

    def by_index(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the centres' ranks and each rank's cell into the result of `Backend.farthest_points`."""
        return self.indices[centres], unsort(cells, self.indices)


class Backend(Protocol):
    """A module with these names."""

    NAME: str

    def pairs(self, targets: Tiling, sources: Tiling, taps: Taps, block_bytes: int) -> Pairs: ...

    def tile(self, points: Tensor, tiling: Tiling, largest: int) -> None:
        """See `tiling.tile`."""

    def farthest_points(self, job: Sampling) -> tuple[Tensor, Tensor]:
        """The centres' indices in order of choice, and for each point the number of its nearest centre.

        Of equally far points the lower rank is chosen, and of equally near centres the earlier one wins.
        Squared distances are `(dx² + dy²) + dz²` with every operation rounded, so that all backends agree.
        """
