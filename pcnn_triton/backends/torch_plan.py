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

_LIST_STEP = 8  # lists are padded to whole vectors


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
    if not len(targets.order):
        return
    first, last = targets.ptr[:-1], targets.ptr[1:]
    cloud, cell = ranges(first // tile_size, ((last - 1) // tile_size - first // tile_size + 1) * (last > first))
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
        tiles, starts, lengths = tiles[chosen], starts[chosen], lengths[chosen, None]
        tile_members = members[tiles]
        cuts = list(_cut(sizes[ranking], short[ranking], max_pairs // tile_size, max(max_rows // tile_size, 1)))
        steps = torch.arange(max(length for _, length in cuts), device=tiles.device)
        positions = torch.cat([positions, steps])
        for part, length in cuts:
            lists = positions.unfold(0, length, 1).index_select(0, starts[part])
            shortest = sizes[ranking[part.stop - 1]]
            lists[:, shortest:].masked_fill_(steps[shortest:length] >= lengths[part], spare)
            real = None
            if short[ranking[part.stop - 1]]:
                real = flat_nonzero(slots[tiles[part]] == tile_members[part])
            yield Group(tile_members[part], lists, real)

    everything = sources.ptr.diff()[cloud]
    if int(everything.sum()) * tile_size <= max_pairs:  # cheaper than a search
        tiles = torch.arange(len(cloud), device=cloud.device)
        yield from batch(tiles, everything, ranges(sources.ptr[cloud], everything)[1])
        return
    lonely = torch.ones_like(is_short)
    for found in search(sources, _probes(targets.coords[:, members], cloud, sources, taps)):
        lonely[found.probes] = False
        yield from batch(*found)
    tiles = flat_nonzero(lonely)
    if len(tiles):
        yield from batch(tiles, torch.zeros_like(tiles), tiles[:0])


def blocks(all_groups: Iterable[Group], max_rows: int) -> Iterator[list[Group]]:
    """Runs of groups with `max_rows` targets each, as nearly as whole tiles allow."""
    block: list[Group] = []
    room = max_rows
    for group in all_groups:
        size = group.targets.shape[1]
        while group.real is None and size <= room < group.targets.numel():
            fit = room // size
            yield [*block, Group(group.targets[:fit], group.sources[:fit], None)]
            block, room, group = [], max_rows, Group(group.targets[fit:], group.sources[fit:], None)
        count = group.targets.numel() if group.real is None else len(group.real)
        if block and count > room:
            yield block
            block, room = [], max_rows
        block.append(group)
        room -= count
    if block:
        yield block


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
