"""The k-d order of a tiling, by selecting each cell's median in place, and the boxes of its leaves."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.search import LEAF, Side
from pcnn_triton_kernels.cpu.simd import Pointer, highest, larger, load, lowest, smaller, store

RECORD = 4  # numbers: three coordinates, and room for the point's index
_SMALLEST_RUN = 2048


class _Job(NamedTuple):
    side: Side
    dims: int
    points: Any  # [P,D]
    records: Any  # [P,4]
    indices: Any  # the same memory as int32
    index_stride: int


def kd_sort(points: Tensor, side: Side) -> None:
    """Cut cells at multiples of powers of two. Fills the coordinates and leaves' boxes, and refines the order."""
    (count, dims), records = points.shape, launch.buffer((points.shape[0] * RECORD,), points.dtype)
    job = _Job(side, dims, points, records, records.view(torch.int32), points.element_size())
    whole = run = max(1 << count.bit_length(), LEAF)
    extents = launch.Scratch(RECORD, points.dtype)
    # Each of the first cuts is a launch, until there are cells enough for every thread.
    while run > max(count // (2 * torch.get_num_threads()), _SMALLEST_RUN):
        launch.launch(kd_sort_kernel, -(-count // run), job, run, run // 2, run == whole, extents)
        run //= 2
    launch.launch(kd_sort_kernel, -(-count // run), job, run, 0, run == whole, extents)


@inlined
def _longest_axis(records: Pointer, first: int, last: int, extents: Pointer) -> int:
    low = high = load(records + RECORD * first, RECORD)
    for position in range(first + 1, last):
        record = load(records + RECORD * position, RECORD)
        low, high = smaller(record, low), larger(record, high)
    store(extents, high - low)
    axis = 1 if extents[1] > extents[0] else 0
    return 2 if extents[2] > extents[axis] else axis


@inlined
def partition(records: Pointer, axis: int, first: int, last: int, pivot: float, takes_equals: bool) -> int:
    """Move the smaller records to the front, without a branch for each. Returns where the others begin."""
    for position in range(first, last):
        own, front = records + RECORD * position, records + RECORD * first
        record, key = load(own, RECORD), own[axis]
        store(own, load(front, RECORD))
        store(front, record)
        is_smaller = not key > pivot if takes_equals else key < pivot
        first += 1 if is_smaller else 0
    return first


@inlined
def next_seed(seed: int) -> int:
    return seed * 6364136223846793005 + 1442695040888963407


@inlined
def choose_pivot(keys: Pointer, first: int, last: int, seed: int) -> float:
    """The median of three, from places that follow no pattern in the input, and are the same on every run."""
    size = last - first
    a = keys[RECORD * (first + (((seed >> 48) & 0xFFFF) * size >> 16))]
    b = keys[RECORD * (first + (((seed >> 32) & 0xFFFF) * size >> 16))]
    c = keys[RECORD * (first + (((seed >> 16) & 0xFFFF) * size >> 16))]
    return max(min(a, b), min(max(a, b), c))


@compiled
def _cut(records: Pointer, first: int, middle: int, last: int, extents: Pointer) -> None:
    axis = _longest_axis(records, first, last, extents)
    seed = middle
    while first < middle < last:
        seed = next_seed(seed)
        pivot = choose_pivot(records + axis, first, last, seed)
        split = partition(records, axis, first, last, pivot, False)
        if split == first:
            first = partition(records, axis, first, last, pivot, True)
        elif split > middle:
            last = split
        else:
            first = split


@compiled
def kd_sort_kernel(program: int, job: _Job, run: int, smallest: int, is_first: bool, extents: Pointer) -> None:
    """Cut one aligned run, until cells are of the `smallest` size. If that is 0, finish and write the result."""
    side, index_place = job.side, job.index_stride - 1
    begin, end = program * run, min((program + 1) * run, side.count)
    if is_first:
        for position in range(begin, end):
            for axis in range(RECORD):
                job.records[RECORD * position + axis] = job.points[job.dims * position + axis] if axis < job.dims else 0
            job.indices[job.index_stride * position + index_place] = side.order[position]
    size = run
    while size > max(smallest, LEAF):
        for middle in range(begin + size // 2, end, size):
            cloud = side.cloud[middle]  # the only one that this cut divides
            first, last = max(middle - size // 2, side.ptr[cloud]), min(middle + size // 2, side.ptr[cloud + 1])
            if first < middle:
                _cut(job.records, first, middle, last, extents)
        size //= 2
    if smallest:
        return

    for position in range(begin, end):
        side.order[position] = job.indices[job.index_stride * position + index_place]
    for first in range(begin, side.stride if end == side.count else end, LEAF):
        for axis in range(job.dims):
            along = side.coords + (axis * side.stride + first)
            for lane in range(LEAF):
                along[lane] = job.records[RECORD * min(first + lane, end - 1) + axis]
            leaf = load(along, LEAF)
            side.boxes[axis * side.nodes + first // LEAF] = lowest(leaf)
            side.boxes[(job.dims + axis) * side.nodes + first // LEAF] = -highest(leaf)
