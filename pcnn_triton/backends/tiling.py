"""Put points in k-d order, and bound runs of them with a tree of boxes."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

LEAF = 16
FAN_OUT = 32
LEVELS = 4
SMALLEST_CELL = 4


class Tiling(NamedTuple):
    """A batch sorted by cloud and then by k-d cell. A box may straddle clouds; searches clip to `ptr`."""

    order: Tensor  # [P]: the caller's index of the point at each position
    cloud: Tensor  # [P]: the cloud at each position
    ptr: Tensor  # [B+1]: the position where each cloud begins
    coords: Tensor  # [D, padded_count(P)]: the padding repeats a point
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
    level = 1
    while level < LEVELS and largest_cloud > 2 * node_size(level):
        level += 1
    return level


def tile(points: Tensor, tiling: Tiling, largest: int) -> None:
    """Fill a tiling's coordinates and boxes from `[P,D]` points, which are in its order, and refine that order.

    Cells are cut at multiples of a power of two, so every aligned run of positions is one k-d cell. No cloud is
    larger than `largest`.
    """
    count, coords, boxes = points.shape[0], tiling.coords, tiling.boxes
    coords[:, :count] = sort_large_cells(points, tiling, largest, SMALLEST_CELL)[0].T
    coords[:, count:] = coords[:, count - 1 : count]
    leaves = torch.cat([coords, -coords]).view(boxes.shape[0], -1, LEAF)
    torch.amin(leaves, 2, out=boxes[:, : leaves.shape[1]])
    bound_levels(tiling, 1)


def sort_large_cells(points: Tensor, tiling: Tiling, largest: int, smallest: int, slabs: int = 2) -> tuple[Tensor, int]:
    """Cut cells into `slabs` at a time, down to the `smallest` size.

    Returns the points in their new order, and the size left to cut.
    """
    count, clouds = points.shape[0], tiling.ptr.shape[0] - 1
    is_dense, run = largest * clouds == count, 1 << (largest - 1).bit_length()
    is_crossed = clouds > 1 and not (is_dense and largest == run)
    if not is_crossed and run <= smallest:
        return points, run
    if 4 * run <= smallest:  # few such clouds cross a multiple of it, and they are mostly within their own reach
        return points, smallest

    sorted_by = coords, _, _ = points.T.clone(memory_format=torch.contiguous_format), tiling.order, tiling.cloud
    if is_crossed:
        # A cloud crosses at most one multiple of `run`: sorting it first makes that cut a spatial one too.
        _sort_runs(*sorted_by, 0, count, largest if is_dense else count, mixed=not is_dense)
    while run > smallest:
        whole, slab = count - count % run, max(run // slabs, smallest)
        mixed = clouds > 1 and not (is_dense and largest % run == 0)
        _sort_runs(*sorted_by, 0, whole, run, mixed)
        if count - whole > slab:
            _sort_runs(*sorted_by, whole, count, count - whole, mixed)
        run = slab
    return coords.T, run


def bound_levels(tiling: Tiling, first: int) -> None:
    """Fill the boxes from this level up."""
    count, boxes = tiling.order.shape[0], tiling.boxes
    for level in range(first, depth(count)):
        starts = level_starts(count)
        below = boxes[:, starts[level - 1] : starts[level]].view(boxes.shape[0], -1, FAN_OUT)
        torch.amin(below, 2, out=boxes[:, starts[level] : starts[level] + below.shape[1]])


def _sort_runs(coords: Tensor, order: Tensor, cloud: Tensor, first: int, last: int, run: int, mixed: bool) -> None:
    """Sort each run of positions along its longest axis. In `mixed` runs, clouds keep their places."""
    if first == last:
        return
    cells = coords[:, first:last].view(coords.shape[0], -1, run)
    low, high = cells.aminmax(dim=2, keepdim=True)
    keys = cells.gather(0, (high - low).argmax(0, keepdim=True).expand(1, -1, run))[0]
    moves = keys.argsort(stable=True)
    if mixed:
        moves = moves.gather(1, cloud[first:last].view(-1, run).gather(1, moves).argsort(stable=True))
    cells.copy_(cells.gather(2, moves.expand_as(cells)))
    indices = order[first:last].view(-1, run)
    indices.copy_(indices.gather(1, moves))
