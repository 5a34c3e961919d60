"""The Gaussian sum in plain torch: one small matrix product for each tile of targets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pcnn_triton.backends import products
from pcnn_triton.backends.arrays import Scratch, add_rows, empty
from pcnn_triton.backends.interface import Forces, Rows, RowValues, Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.backends.torch_gaussians import EXP2_UNIT, Gaussians
from pcnn_triton.backends.torch_plan import Group, blocks, groups

import os
_GAUSSIANS_PER_GROUP = 1 << int(os.environ.get("GG", 21))
TS = int(os.environ.get("TS", 8))
TS1 = int(os.environ.get("TS1", 32))


class TorchPairs:
    """See `interface.Pairs`."""

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps) -> None:
        self._targets, self._sources, self._taps = targets, sources, taps
        self._gaussians = Gaussians(targets, sources, taps)
        budget = _GAUSSIANS_PER_GROUP if taps.sigma.is_cpu else 32 * _GAUSSIANS_PER_GROUP
        self._max_pairs = max(budget // (taps.total + 4), 1)

    def repeated(self) -> "TorchPairs":
        return self

    def gather(self, values: Tensor, max_rows: int) -> Iterator[tuple[Rows, Tensor]]:
        dtype, values = values.dtype, self._sorted(values, products.working_dtype(values))
        scratch = Scratch(values)
        shape = (self._taps.total, values.shape[1])
        for rows, block, sizes in self._blocks(values.shape[1], max_rows):
            sums = empty((len(rows), *shape), values) if len(rows) == len(self._targets.order) else scratch("block", len(rows), *shape)
            for group, out in zip(block, sums.split(sizes), strict=True):
                if group.real is None:
                    self._gather_group(group, values, out, scratch)
                else:
                    padded = scratch("padded", group.targets.numel(), *shape)
                    self._gather_group(group, values, padded, scratch)
                    torch.index_select(padded, 0, group.real, out=out)
            yield rows, sums.to(dtype)

    def scatter(self, values: RowValues, like: Tensor, max_rows: int) -> Tensor:
        dtype, channels = products.working_dtype(like), like.shape[-1]
        total = empty((len(self._sources.order) + 1, channels), self._taps.sigma).zero_()
        scratch = Scratch(like.new_empty(0, dtype=dtype))
        for group, left in self._with_values(values, dtype, channels, max_rows):
            for sources, _, phi in self._pieces(group, dtype):
                parts = products.scatter_tiles(phi, left, scratch)
                add_rows(total, sources.flatten(), parts.flatten(0, 1).to(total.dtype))
        return _in_callers_order(total, self._sources).to(like.dtype)

    def forces(self, left: RowValues, right: Tensor, max_rows: int, wanted: tuple[bool, bool]) -> Forces:
        shifts = self._gaussians.shifts
        dims, channels = shifts.shape[1], right.shape[1]
        right = self._sorted(right, shifts.dtype)
        scratch = Scratch(shifts)
        on_targets = shifts.new_zeros(len(self._targets.order), dims + 1)
        on_sources = shifts.new_zeros(len(right), dims)
        on_offsets = torch.zeros_like(shifts)
        # F = E·(t - d) with E = Φ Σ_c left·right, so sums of E, E·t and E·d give it without a [..., D] axis.
        tap_moments = torch.cat([shifts.T, torch.ones_like(shifts.T[:1])])
        for group, values in self._with_values(left, shifts.dtype, channels, max_rows):
            tiles, size = group.targets.shape
            for sources, differences, phi in self._pieces(group, shifts.dtype):
                energy = products.pair_products(values, _select(right, sources, scratch), scratch)
                energy = phi.mul_(energy.transpose(0, 1)).view(size, len(shifts), -1)
                d = self._gaussians.bounded(differences)[:, :, 0].transpose(0, 1)
                moments = torch.matmul(tap_moments, energy)
                force = moments[:, :dims].addcmul_(moments[:, dims:], d, value=-1)
                if wanted[1]:
                    add_rows(on_sources, sources.flatten(), force.sum(0).T)
                if wanted[0]:
                    torch.sum(force * d, 1, out=moments[:, dims])
                    sums = moments.view(size, dims + 1, tiles, -1).sum(3).permute(2, 0, 1)
                    add_rows(on_targets, group.targets.flatten(), sums.flatten(0, 1))
                    pull = torch.matmul(d, energy.mT).sum(0).T
                    on_offsets += shifts * energy.sum((0, 2))[:, None] - pull
        on_targets = _in_callers_order(on_targets, self._targets) / EXP2_UNIT
        on_sources = _in_callers_order(on_sources, self._sources) / EXP2_UNIT
        return Forces(on_targets[:, :dims], on_targets[:, dims] / EXP2_UNIT, on_offsets / EXP2_UNIT, on_sources)

    def _sorted(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """The sources' values by position, then the row of zeros that padding points to."""
        out = empty((len(values) + 1, values.shape[1]), values, dtype)
        torch.index_select(values.to(dtype), 0, self._sources.order, out=out[:-1])
        out[-1] = 0
        return out

    def _blocks(self, channels: int, max_rows: int) -> Iterator[tuple[Tensor, list[Group], list[int]]]:
        """Yields a block's rows in the caller's order, its groups, and how many rows each of those has."""
        tile_size = TS if self._taps.total > 4 else TS1
        max_pairs = self._max_pairs
        plan = groups(self._targets, self._sources, self._taps, tile_size, max_pairs, max_rows)
        for block, rows in blocks(plan, max_rows):
            yield self._targets.order.index_select(0, torch.cat(rows)), block, [len(part) for part in rows]

    def _with_values(
        self, values: RowValues, dtype: torch.dtype, channels: int, max_rows: int
    ) -> Iterator[tuple[Group, Tensor]]:
        """Each group with its `[P, T·taps, C]` values, which are zero for repeated targets."""
        for rows, block, sizes in self._blocks(channels, max_rows):
            for group, part in zip(block, values(rows).to(dtype).split(sizes), strict=True):
                if group.real is not None:
                    part = part.new_zeros(group.targets.numel(), *part.shape[1:]).index_copy_(0, group.real, part)
                yield group, part.reshape(len(group.targets), -1, channels)

    def _pieces(self, group: Group, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Sources, differences and `[T·taps, P, K]` Gaussians. One piece, unless a single list is huge."""
        step = max(self._max_pairs // group.targets.shape[1], 16)
        for begin in range(0, group.sources.shape[1], step):
            sources = group.sources[:, begin : begin + step]
            differences = self._gaussians.differences(group.targets, sources)
            yield sources, differences, self._gaussians(differences, dtype).view(-1, *sources.shape)

    def _gather_group(self, group: Group, values: Tensor, out: Tensor, scratch: Scratch) -> None:
        out = out.view(len(group.targets), -1, values.shape[1])
        if not group.sources.numel():
            out.zero_()
        total = None
        for sources, _, phi in self._pieces(group, values.dtype):
            products.gather_tiles(phi, _select(values, sources, scratch), out, scratch)
            if sources.shape != group.sources.shape:
                total = out.to(self._taps.sigma.dtype, copy=True) if total is None else total.add_(out)
        if total is not None:
            out.copy_(total)


def _select(values: Tensor, sources: Tensor, scratch: Scratch) -> Tensor:
    out = scratch("selected", sources.numel(), values.shape[1])
    return torch.index_select(values, 0, sources.flatten(), out=out).view(*sources.shape, -1)


def _in_callers_order(by_position: Tensor, tiling: Tiling) -> Tensor:
    count = len(tiling.order)
    return empty((count, by_position.shape[1]), by_position).index_copy_(0, tiling.order, by_position[:count])
