"""How far apart each cloud's points are. One program sorts a cloud by its coordinates, and searches along the first."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.kd_sort import RECORD, choose_pivot, next_seed, partition
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.simd import MOST_LANES, Pointer, bits, fma, lanes, load, lowest_bit, store

_NEIGHBOUR = 8
_PROBES = 1024
_STACK = 3 * 128  # the shorter side of a split goes first, so a few dozen ranges wait at most


class _Work(NamedTuple):
    records: Any
    stack: Any
    axes: Any  # [3,stride]: the distinct points, between margins of infinity
    stride: int
    nearest: Any  # squared distances in rising order, then a register's worth of candidates


def spacing(points: Tensor, ptr: Tensor) -> Tensor:
    """For each cloud of float64 points, the median of `distance / sqrt(k)` to the k-th distinct neighbour, or 0.

    k is 8 where a cloud allows. The median is over about 1,024 points, taken at even steps of their sorted order.
    """
    largest, out = int(ptr.diff().max()), launch.buffer((ptr.shape[0] - 1,), torch.float64)
    stride = largest + 2 * MOST_LANES
    records, axes = Scratch(RECORD * largest, torch.float64), Scratch(3 * stride, torch.float64)
    nearest = Scratch(_NEIGHBOUR + 1 + MOST_LANES, torch.float64)
    work = _Work(records, Scratch(_STACK, torch.int64), axes, stride, nearest)
    launch.launch(spacing_kernel, out.shape[0], points, points.shape[1], ptr, out, work)
    return out


@inlined
def _push(stack: Pointer, waiting: int, first: int, last: int, axis: int, dims: int) -> int:
    stack[3 * waiting], stack[3 * waiting + 1], stack[3 * waiting + 2] = first, last, axis
    return waiting + 1 if last - first > 1 and axis < dims else waiting


@compiled
def _sort(records: Pointer, count: int, dims: int, stack: Pointer) -> None:
    """Quicksort on one axis, which hands each run of equal keys to the next."""
    waiting, seed = _push(stack, 0, 0, count, 0, dims), count
    while waiting:
        waiting, seed = waiting - 1, next_seed(seed)
        first, last, axis = stack[3 * waiting], stack[3 * waiting + 1], stack[3 * waiting + 2]
        pivot = choose_pivot(records + axis, first, last, seed)
        split, front_axis = partition(records, axis, first, last, pivot, False), axis
        if split == first:
            split, front_axis = partition(records, axis, first, last, pivot, True), axis + 1
        if split - first < last - split:
            waiting = _push(stack, _push(stack, waiting, split, last, axis, dims), first, split, front_axis, dims)
        else:
            waiting = _push(stack, _push(stack, waiting, first, split, front_axis, dims), split, last, axis, dims)


@inlined
def _meet(work: _Work, probe: int, first: int, k: int) -> None:
    """Let a register of points compete for the probe's nearest, of which it is itself the first."""
    step, at, own = lanes(work.axes), work.axes + first, work.axes + probe
    x = load(at, step) - own[0]
    y = load(at + work.stride, step) - own[work.stride]
    z = load(at + 2 * work.stride, step) - own[2 * work.stride]
    squares, candidates = fma(x, x, fma(y, y, z * z)), work.nearest + (_NEIGHBOUR + 1)
    nearer = bits(squares < work.nearest[k])
    store(candidates, squares)
    while nearer:
        square = candidates[lowest_bit(nearer)]
        nearer &= nearer - 1
        for place in range(_NEIGHBOUR + 1):
            work.nearest[place], square = min(work.nearest[place], square), max(work.nearest[place], square)


@compiled
def _squared_distance(work: _Work, probe: int, begin: int, end: int, k: int) -> float:
    for place in range(_NEIGHBOUR + 1):
        work.nearest[place] = math.inf
    step, below, above, is_open = lanes(work.axes), probe, probe, True
    while is_open:
        is_open = False
        if above < end and (work.axes[above] - work.axes[probe]) ** 2 < work.nearest[k]:
            _meet(work, probe, above, k)
            above, is_open = above + step, True
        if below > begin and (work.axes[below - 1] - work.axes[probe]) ** 2 < work.nearest[k]:
            _meet(work, probe, below - step, k)
            below, is_open = below - step, True
    return work.nearest[k]


@compiled
def spacing_kernel(cloud: int, points: Pointer, dims: int, ptr: Pointer, out: Pointer, work: _Work) -> None:
    count, own, records = ptr[cloud + 1] - ptr[cloud], points + ptr[cloud] * dims, work.records
    for index in range(count):
        for axis in range(RECORD):
            records[RECORD * index + axis] = own[dims * index + axis] if axis < dims else 0.0
    _sort(records, count, dims, work.stack)
    end = MOST_LANES
    for index in range(count):
        record = records + RECORD * index
        if not index or bits(load(record, RECORD) == load(records + RECORD * (index - 1), RECORD)) != (1 << RECORD) - 1:
            for axis in range(3):
                work.axes[axis * work.stride + end] = record[axis]
            end += 1
    for axis in range(3):
        for lane in range(MOST_LANES):
            work.axes[axis * work.stride + lane] = work.axes[axis * work.stride + end + lane] = math.inf

    distinct, probes = end - MOST_LANES, 0
    out[cloud], k = 0.0, min(distinct - 1, _NEIGHBOUR)
    if distinct > 1:
        for probe in range(MOST_LANES, end, distinct // _PROBES + 1):
            records[RECORD * probes] = _squared_distance(work, probe, MOST_LANES, end, k)
            probes += 1
        _sort(records, probes, 1, work.stack)
        out[cloud] = math.sqrt(records[RECORD * (probes // 2)] / k)
