"""Put points in k-d order, and bound runs of them with a tree of boxes."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import argsort_rows

LEAF = 16
FAN_OUT = 32
LEVELS = 4
SMALLEST_CELL = 4


class Tiling(NamedTuple):
    """A batch sorted by cloud and then by k-d cell. A box may straddle clouds; searches clip to `ptr`."""

    order: Tensor  # [P]: the caller's index of the point at each position
    cloud: Tensor  # [P]: the cloud at each position
    ptr: Tensor  # [B+1]: the position where each cloud begins
    coords: Tensor  # [D, padded_count(P)]: the padding repeats the last point
    boxes: Tensor  # [2D, nodes]: lower corners, then negated upper ones; level after level, leaves first


def node_size(level: int) -> int:
    return LEAF * FAN_OUT**level


def padded_count(count: int) -> int:
    """Whole leaves, with at least one spare position."""
    return (count // LEAF + 1) * LEAF


def level_starts(count: int) -> list[int]:
    """Where each level begins in `boxes`, then the total. A level is whole groups of siblings."""
    return [0, *accumulate((count // node_size(level + 1) + 1) * FAN_OUT for level in range(LEVELS))]


def depth(largest_cloud: int) -> int:
    """How many levels it takes to reach a cloud of this size from a few groups of siblings."""
    return next((level for level in range(1, LEVELS) if largest_cloud <= 2 * node_size(level)), LEVELS)


Sorter = Callable[[Tensor, Tensor, Tensor, int, int], None]
"""Sorts `(coords, order, cloud)` in place, within runs of the first size, down to cells of the second."""


def tile(points: Tensor, batch: Tensor, clouds: int, size: int, finish: tuple[int, Sorter] | None = None) -> Tiling:
    """Tile `[P,D]` points. `size` is each cloud's point count in a dense batch, and 0 in a packed one.

    Cells are cut at multiples of a power of two, so every aligned run of positions is one k-d cell. A backend
    may pass `finish`, its own way to sort runs up to some size.
    """
    count, dims = points.shape
    device = points.device
    if size:
        cloud, order = batch.clone(), torch.arange(count, device=device)
        ptr = torch.arange(0, count + 1, size, device=device)
    else:
        cloud, order = batch.clamp(0, max(clouds - 1, 0)).sort(stable=True)
        ptr = torch.searchsorted(cloud, torch.arange(clouds + 1, device=device))
        points = points[order]
    coords = points.new_empty(dims, padded_count(count))
    coords[:, :count] = points.T
    largest = size or (int(ptr.diff().max()) if count and points.is_cpu else count)

    run = 1 << max(largest - 1, 0).bit_length()
    if clouds > 1 and size != run and count:
        # A cloud crosses at most one multiple of `run`: this makes that cut a spatial one too.
        _sort_runs(coords, order, cloud, 0, count, size or count, mixed=not size)
    while run > (finish[0] if finish else SMALLEST_CELL):
        whole = count - count % run
        mixed = clouds > 1 and (not size or size % run != 0)
        _sort_runs(coords, order, cloud, 0, whole, run, mixed)
        if count - whole > run // 2:
            _sort_runs(coords, order, cloud, whole, count, count - whole, mixed)
        run //= 2
    if finish and count:
        finish[1](coords, order, cloud, run, SMALLEST_CELL)
    coords[:, count:] = coords[:, count - 1 : count] if count else 0
    return Tiling(order, cloud, ptr, coords, _boxes(coords, count))


def _sort_runs(coords: Tensor, order: Tensor, cloud: Tensor, first: int, last: int, run: int, mixed: bool) -> None:
    """Sort each run of positions along its longest axis. In `mixed` runs, clouds keep their places."""
    if first == last:
        return
    cells = coords[:, first:last].unflatten(1, (-1, run))
    extent, axis = (cells.amax(2, keepdim=True) - cells.amin(2, keepdim=True)).max(0, keepdim=True)
    keys = cells.gather(0, axis.expand(1, -1, run))[0]
    if mixed:
        keys = keys.double()
        fraction = ((keys - keys.amin(1, keepdim=True)) / extent[0]).nan_to_num_().clamp_(0, 1)
        keys = fraction.add_(cloud[first:last].view(-1, run), alpha=2)
    moves = argsort_rows(keys)
    cells.copy_(cells.gather(2, moves.expand_as(cells)))
    indices = order[first:last].view(-1, run)
    indices.copy_(indices.gather(1, moves))


def _boxes(coords: Tensor, count: int) -> Tensor:
    starts = level_starts(count)
    boxes = coords.new_full((2 * len(coords), starts[-1]), torch.inf)
    below = torch.cat([coords, -coords]).unflatten(1, (-1, LEAF))
    for level in range(depth(count)):
        torch.amin(below, 2, out=boxes[:, starts[level] : starts[level] + below.shape[1]])
        below = boxes[:, starts[level] : starts[level + 1]].unflatten(1, (-1, FAN_OUT))
    return boxes
