"""Cut the targets into tiles that share a list of sources, and batch tiles whose lists are equally long."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcnn_triton.backends.arrays import flat_nonzero, ranges
from pcnn_triton.backends.interface import Taps
from pcnn_triton.backends.search import Probes, search
from pcnn_triton.backends.tiling import Tiling

_LIST_STEP = 16  # lists are padded to whole vectors, which also limits the shapes that oneDNN compiles for


class Group(NamedTuple):
    """P tiles of T targets, each with K sources. Entries are positions in the tilings."""

    targets: Tensor  # [P,T]: a short tile repeats its last target
    sources: Tensor  # [P,K]: a short list is padded with the spare position N
    real: Tensor | None  # which of the P·T targets are not repeats; None if there are no repeats

    @property
    def rows(self) -> Tensor:
        return self.targets.flatten() if self.real is None else self.targets.flatten()[self.real]


def groups(
    targets: Tiling, sources: Tiling, taps: Taps, tile_size: int, max_pairs: int, max_rows: int
) -> Iterator[Group]:
    """Every target once, in groups of about `max_pairs` (target, source) pairs at most."""
    first, last = targets.ptr[:-1], targets.ptr[1:]
    counts = ((last - 1) // tile_size - first // tile_size + 1) * (last > first)
    cloud, cell = ranges(first // tile_size, counts)
    first, last = (cell * tile_size).clamp_min(first[cloud]), ((cell + 1) * tile_size).clamp_max(last[cloud])
    slots = first[:, None] + torch.arange(tile_size, device=first.device)
    members = slots.clamp_max(last[:, None] - 1)
    is_short = last - first < tile_size
    spare = len(sources.order)

    def batch(tiles: Tensor, lengths: Tensor, positions: Tensor) -> Iterator[Group]:
        starts = lengths.cumsum(0) - lengths
        short, sizes = is_short[tiles].cpu().numpy(), lengths.cpu().numpy()
        ranking = np.lexsort((-sizes, short))
        chosen = torch.from_numpy(ranking).to(tiles.device)
        tiles, starts, lengths = tiles[chosen], starts[chosen, None], lengths[chosen, None]
        tile_members = members[tiles]
        positions = torch.cat([positions, positions.new_full((1,), spare)])
        cuts = _cut(sizes[ranking], short[ranking], max_pairs // tile_size, max(max_rows // tile_size, 1))
        for part, length in cuts:
            steps = torch.arange(length, device=tiles.device)
            index = (starts[part] + steps).masked_fill_(steps >= lengths[part], len(positions) - 1)
            real = None
            if short[ranking[part.stop - 1]]:
                real = flat_nonzero(slots[tiles[part]] == tile_members[part])
            yield Group(tile_members[part], positions.index_select(0, index.flatten()).view_as(index), real)

    lonely = torch.ones_like(is_short)
    for found in search(sources, _probes(targets.coords[:, members], cloud, sources, taps)):
        lonely[found.probes] = False
        yield from batch(*found)
    tiles = flat_nonzero(lonely)
    if len(tiles):
        yield from batch(tiles, torch.zeros_like(tiles), tiles[:0])


def blocks(all_groups: Iterable[Group], max_rows: int) -> Iterator[tuple[list[Group], list[Tensor]]]:
    """Runs of groups with about `max_rows` targets at most, and each group's rows."""
    block: list[Group] = []
    rows: list[Tensor] = []
    total = 0
    for group in all_groups:
        group_rows = group.rows
        if block and total + len(group_rows) > max_rows:
            yield block, rows
            block, rows, total = [], [], 0
        block.append(group)
        rows.append(group_rows)
        total += len(group_rows)
    if block:
        yield block, rows


def _probes(tiles: Tensor, cloud: Tensor, sources: Tiling, taps: Taps) -> Probes:
    """For `[D, tiles, T]` coordinates: the boxes around every `y - σt`, rounded outwards."""
    dtype = torch.promote_types(tiles.dtype, sources.coords.dtype)
    sigma = taps.sigma[cloud].to(dtype)
    low = tiles.amin(2) - sigma * taps.offsets.amax(0).to(dtype)[:, None]
    high = tiles.amax(2) - sigma * taps.offsets.amin(0).to(dtype)[:, None]
    far = low.new_full((), torch.inf)
    widths_squared = -2 * math.log(taps.tolerance) if taps.tolerance else math.inf
    reach_squared = (sigma * taps.width).square() * widths_squared
    first, last = sources.ptr[cloud], sources.ptr[cloud + 1]
    return Probes(low.nextafter(-far), high.nextafter(far), reach_squared, first, last)


def _cut(lengths: np.ndarray, short: np.ndarray, max_sources: int, max_tiles: int) -> Iterator[tuple[slice, int]]:
    """Slices of tiles, each with its padded list length. Full tiles come first, by falling length."""
    full = len(short) - int(short.sum())
    for begin, end in ((0, full), (full, len(short))):
        while begin < end:
            length = -(-int(lengths[begin]) // _LIST_STEP) * _LIST_STEP
            count = min(max(max_sources // max(length, 1), 1), max_tiles, end - begin)
            # Stop where the padding would cost more than starting another group.
            padding = np.cumsum(length - _LIST_STEP - lengths[begin : begin + count])
            count = max(int(np.searchsorted(padding > max_sources // 8, True)), 1)
            yield slice(begin, begin + count), length
            begin += count
