"""The Gaussian sum in plain torch: one small matrix product for each tile of targets."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from pcnn_triton.backends import products
from pcnn_triton.backends.arrays import Scratch, add_rows, empty, flat_nonzero, inverse, raise_malloc_thresholds
from pcnn_triton.backends.interface import Forces, Rows, RowValues, Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.backends.torch_factors import Factored
from pcnn_triton.backends.torch_gaussians import EXP2_UNIT, FAR, Gaussians
from pcnn_triton.backends.torch_plan import Group, blocks, groups

_CPU_GROUP = 1 << 21  # numbers in a group's working set: about what two cores' own caches hold
_ACCELERATOR_GROUP = 1 << 26
_STORED_PAIRS = 1 << 26


class TorchPairs:
    """See `interface.Pairs`."""

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps) -> None:
        self._targets, self._sources, self._taps = targets, sources, taps
        self._gaussians = Gaussians(targets, sources, taps)
        self._factored = Factored(targets, sources, taps, self._gaussians)
        self._scratch = Scratch(taps.sigma)
        self._budget = _CPU_GROUP if taps.sigma.is_cpu else _ACCELERATOR_GROUP
        raise_malloc_thresholds()

    def stored(self) -> Callable[[Tensor], Tensor] | None:
        rows, counts, columns, entries, total = [], [], [], [], 0
        for group in self._groups(1, len(self._targets.order)):
            if total > _STORED_PAIRS or not self._fits(group, 1):
                return None
            phi = self._gaussians(self._gaussians.differences(group.targets, group.sources), self._taps.sigma.dtype)
            matters = (phi >= self._taps.tolerance) & (group.sources < len(self._sources.order))[:, None]
            kept = flat_nonzero(matters)
            rows.append(group.targets.flatten())
            counts.append(matters.sum(2).flatten())
            columns.append(self._sources.order.take(group.sources[:, None].expand_as(phi).take(kept)).int())
            entries.append(phi.take(kept))
            total += len(kept)
        sizes, index, weights = torch.cat(counts), torch.cat(columns), torch.cat(entries)
        starts, owners = (sizes.cumsum(0) - sizes).int(), self._targets.order[torch.cat(rows)]
        # A short tile repeats a target, and the first of its equal rows is used.
        slots = torch.arange(len(owners), device=owners.device)
        row_of = torch.empty_like(self._targets.order).scatter_reduce_(0, owners, slots, "amin", include_self=False)
        return lambda values: F.embedding_bag(
            index, values, starts, mode="sum", per_sample_weights=weights
        ).index_select(0, row_of)

    def gather(self, values: Tensor, max_rows: int) -> Iterator[tuple[Rows, Tensor]]:
        scratch = Scratch(values)
        shape = (self._taps.total, values.shape[1])
        by_position = self._sorted(values, values.dtype)
        factored = self._factored.suits(values)
        for rows, block, sizes in self._blocks(values.shape[1], max_rows, factored):
            is_whole = len(rows) == len(self._targets.order)
            sums = empty((len(rows), *shape), values) if is_whole else scratch("block", len(rows), *shape)
            for group, out in zip(block, sums.split(sizes), strict=True):
                if group.real is None:
                    self._gather_group(group, by_position, out, factored)
                else:
                    padded = scratch("padded", group.targets.numel(), *shape)
                    self._gather_group(group, by_position, padded, factored)
                    torch.index_select(padded, 0, group.real, out=out)
            yield rows, sums

    def scatter(self, values: RowValues, like: Tensor, max_rows: int) -> Tensor:
        dtype, channels = like.dtype, like.shape[-1]
        count = len(self._sources.order) + 1
        # A few channels are faster kept apart: the products give them that way too.
        by_channel = channels < products.NARROW and like.is_cpu
        total = empty((channels, count) if by_channel else (count, channels), self._taps.sigma).zero_()
        factored = self._factored.suits(like)
        for group, left in self._with_values(values, dtype, channels, max_rows, factored):
            for sources, parts in self._scatter_group(group, left, factored):
                parts = parts.to(total.dtype)
                if by_channel:
                    total.index_add_(1, sources.flatten(), parts.permute(2, 0, 1).flatten(1))
                else:
                    add_rows(total, sources.flatten(), parts.flatten(0, 1))
        return _in_callers_order(total.T.contiguous() if by_channel else total, self._sources).to(like.dtype)

    def forces(self, left: RowValues, right: Tensor, max_rows: int, wanted: tuple[bool, bool]) -> Forces:
        shifts = self._gaussians.shifts
        dims, channels = shifts.shape[1], right.shape[1]
        right = self._sorted(right, shifts.dtype)
        on_targets = shifts.new_zeros(len(self._targets.order), dims + 1)
        on_sources = shifts.new_zeros(len(right), dims)
        on_offsets = torch.zeros_like(shifts)
        # F = E·(t - d) with E = Φ Σ_c left·right, so sums of E, E·t and E·d give it without a [..., D] axis.
        tap_moments = torch.cat([shifts.T, torch.ones_like(shifts.T[:1])])
        for group, values in self._with_values(left, shifts.dtype, channels, max_rows):
            tiles, size = group.targets.shape
            values = values.transpose(1, 2).flatten(1, 2)
            for sources, differences in self._pieces(group):
                phi = self._gaussians(differences, shifts.dtype, by_tap=True)
                energy = phi.mul_(products.per_tile(values, self._select(right, sources).mT, self._scratch))
                energy, d = energy.view(tiles, len(shifts), -1), differences.clamp_(-FAR, FAR).flatten(2)
                moments = products.per_tile(tap_moments.expand(tiles, -1, -1), energy, self._scratch, "moments")
                force = moments[:, :dims].addcmul_(moments[:, dims:], d, value=-1)
                if wanted[1]:
                    add_rows(on_sources, sources.flatten(), force.unflatten(2, (size, -1)).sum(2).mT.flatten(0, 1))
                if wanted[0]:
                    on_offsets += shifts * energy.sum(2).sum(0)[:, None] - torch.bmm(d, energy.mT).sum(0).T
                    torch.sum(d.mul_(force), 1, out=moments[:, dims])
                    sums = moments.unflatten(2, (size, -1)).sum(3)
                    add_rows(on_targets, group.targets.flatten(), sums.mT.flatten(0, 1))
        on_targets = _in_callers_order(on_targets, self._targets) / EXP2_UNIT
        on_sources = _in_callers_order(on_sources, self._sources) / EXP2_UNIT
        return Forces(on_targets[:, :dims], on_targets[:, dims] / EXP2_UNIT, on_offsets / EXP2_UNIT, on_sources)

    def _sorted(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """The sources' values by position, then the row of zeros that padding points to."""
        out = empty((len(values) + 1, values.shape[1]), values, dtype)
        torch.index_select(values.to(dtype), 0, self._sources.order, out=out[:-1])
        out[-1] = 0
        return out

    def _groups(self, channels: int, max_rows: int, factored: bool = False) -> Iterator[Group]:
        # A larger tile shares more of the work on its sources, but has more of them out of each target's reach.
        taps = self._taps.total
        size = 32 if factored or taps <= 4 else 8
        per_pair = 3 + taps * (channels + 1) // size if factored else taps + 4 + 4 * channels // size
        return groups(self._targets, self._sources, self._taps, size, self._budget // per_pair, max_rows)

    def _longest_piece(self, tiles: int, size: int) -> int:
        return max(self._budget // (self._taps.total + 4) // (tiles * size), 8)

    def _blocks(self, channels: int, max_rows: int, factored: bool) -> Iterator[tuple[Tensor, list[Group], list[int]]]:
        """Yields a block's rows in the caller's order, its groups, and how many rows each of those has."""
        for block in blocks(self._groups(channels, max_rows, factored), max_rows):
            rows = [group.rows for group in block]
            yield self._targets.order.index_select(0, torch.cat(rows)), block, [len(part) for part in rows]

    def _with_values(
        self, values: RowValues, dtype: torch.dtype, channels: int, max_rows: int, factored: bool = False
    ) -> Iterator[tuple[Group, Tensor]]:
        """Each group with its `[P, T, taps, C]` values, which are zero for repeated targets."""
        for rows, block, sizes in self._blocks(channels, max_rows, factored):
            for group, part in zip(block, values(rows).to(dtype).split(sizes), strict=True):
                if group.real is not None:
                    part = part.new_zeros(group.targets.numel(), *part.shape[1:]).index_copy_(0, group.real, part)
                yield group, part.unflatten(0, group.targets.shape)

    def _pieces(self, group: Group) -> Iterator[tuple[Tensor, Tensor]]:
        """Sources and differences. There is one piece, unless a single tile's list is huge."""
        step = 2 * self._longest_piece(*group.targets.shape)
        for begin in range(0, group.sources.shape[1], step):
            sources = group.sources[:, begin : begin + step]
            yield sources, self._gaussians.differences(group.targets, sources)

    def _fits(self, group: Group, channels: int) -> bool:
        """Whether one number for each pair, and each source's taps, stay near the budget without cutting."""
        return group.sources.numel() * (group.targets.shape[1] + self._taps.total * channels) <= 4 * self._budget

    def _gather_group(self, group: Group, values: Tensor, out: Tensor, factored: bool) -> None:
        out, channels = out.unflatten(0, group.targets.shape), values.shape[1]
        if (
            factored
            and self._fits(group, channels)
            and self._factored.gather(group, self._select(values, group.sources), out)
        ):
            return
        out, total = out.flatten(1, 2), None
        for sources, differences in self._pieces(group):
            phi, selected = self._gaussians(differences, values.dtype), self._select(values, sources)
            if sources.shape != group.sources.shape:
                sums = products.per_tile(phi, selected, self._scratch)
                total = sums.to(self._taps.sigma.dtype, copy=True) if total is None else total.add_(sums)
            elif channels >= products.NARROW:
                torch.bmm(phi, selected, out=out)
            else:
                total = products.per_tile(phi, selected, self._scratch)
        if total is not None:
            out.copy_(total)
        elif not group.sources.numel():
            out.zero_()

    def _scatter_group(self, group: Group, values: Tensor, factored: bool) -> Iterator[tuple[Tensor, Tensor]]:
        """`[P,K]` sources, and the `[P,K,C]` sums that they receive."""
        parts = self._factored.scatter(group, values) if factored and self._fits(group, values.shape[3]) else None
        if parts is not None:
            yield group.sources, parts
            return
        for sources, differences in self._pieces(group):
            phi = self._gaussians(differences, values.dtype)
            yield sources, products.per_tile(phi.mT, values.flatten(1, 2), self._scratch)

    def _select(self, values: Tensor, sources: Tensor) -> Tensor:
        out = self._scratch("selected", sources.numel(), values.shape[1], dtype=values.dtype)
        return torch.index_select(values, 0, sources.flatten(), out=out).unflatten(0, sources.shape)


def _in_callers_order(by_position: Tensor, tiling: Tiling) -> Tensor:
    out = empty((len(tiling.order), by_position.shape[1]), by_position)
    return torch.index_select(by_position, 0, inverse(tiling.order), out=out)
