"""The k-d order of a tiling, by selecting each cell's median in place, and the boxes of its leaves."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.search import LEAF
from pcnn_triton_kernels.cpu.simd import Pointer, highest, larger, load, lowest, smaller, store

RECORD = 4  # numbers: three coordinates, and room for the point's index
_SMALLEST_RUN = 2048


class _Job(NamedTuple):
    count: int  # type: ignore[assignment]
    dims: int
    points: Any  # [P,D]
    order: Any
    cloud: Any
    ptr: Any
    coords: Any  # [D,stride]
    stride: int
    boxes: Any  # [2D,nodes]
    nodes: int
    records: Any  # [P,4]
    indices: Any  # the same memory as int32
    index_stride: int


def kd_sort(points: Tensor, order: Tensor, cloud: Tensor, ptr: Tensor, coords: Tensor, boxes: Tensor) -> None:
    """Cut cells at multiples of powers of two. Fills `coords` and the leaves' boxes, and refines `order`."""
    (count, dims), records = points.shape, launch.buffer((points.shape[0] * RECORD,), points.dtype)
    tiling = order, cloud, ptr, coords, coords.shape[1], boxes, boxes.shape[1]
    job = _Job(count, dims, points, *tiling, records, records.view(torch.int32), points.element_size())
    whole = run = max(1 << count.bit_length(), LEAF)
    # Each of the first cuts is a launch, until there are cells enough for every thread.
    while run > max(count // (2 * torch.get_num_threads()), _SMALLEST_RUN):
        launch.launch(
            kd_sort_kernel, -(-count // run), job, run, run // 2, run == whole, launch.Scratch(RECORD, points.dtype)
        )
        run //= 2
    launch.launch(kd_sort_kernel, -(-count // run), job, run, 0, run == whole, launch.Scratch(RECORD, points.dtype))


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
        first += (not key > pivot) if takes_equals else key < pivot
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
    begin, end = program * run, min((program + 1) * run, job.count)
    index_place = job.index_stride - 1
    if is_first:
        for position in range(begin, end):
            for axis in range(RECORD):
                job.records[RECORD * position + axis] = job.points[job.dims * position + axis] if axis < job.dims else 0
            job.indices[job.index_stride * position + index_place] = job.order[position]
    size = run
    while size > max(smallest, LEAF):
        for middle in range(begin + size // 2, end, size):
            cloud = job.cloud[middle]  # the only one that this cut divides
            first, last = max(middle - size // 2, job.ptr[cloud]), min(middle + size // 2, job.ptr[cloud + 1])
            if first < middle:
                _cut(job.records, first, middle, last, extents)
        size //= 2
    if smallest:
        return

    for position in range(begin, end):
        job.order[position] = job.indices[job.index_stride * position + index_place]
    for first in range(begin, job.stride if end == job.count else end, LEAF):
        for axis in range(job.dims):
            along = job.coords + (axis * job.stride + first)
            for lane in range(LEAF):
                along[lane] = job.records[RECORD * min(first + lane, end - 1) + axis]
            leaf = load(along, LEAF)
            job.boxes[axis * job.nodes + first // LEAF] = lowest(leaf)
            job.boxes[(job.dims + axis) * job.nodes + first // LEAF] = -highest(leaf)
