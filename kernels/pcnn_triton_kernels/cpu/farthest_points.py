"""Exact farthest points, with each point's nearest centre as a by-product. One program samples one cloud.

A tree over the tiling's leaves holds each node's box and farthest point, so a new centre visits only the nodes whose
points it could bring closer. Products and sums are not fused, so that distances round as on the other backends.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.search import LEAF, Side
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, bits, highest, larger, load, lowest_bit, store, where

_CHOSEN, _ABSENT = -1.0, -2.0  # in place of a distance
_MOST_LEVELS = 10


class _Tree(NamedTuple):
    """Level 0 is the points of the cloud's leaves, and each node above has 16 children."""

    starts: Any  # where each level begins in the other arrays
    pending: Any  # for each level of a descent, the children still to visit
    farthest: Any  # the greatest squared distance to a centre
    best: Any  # the position that has it, or for a point, its cell
    boxes: Any  # [6,box_stride], for the levels above the points
    box_stride: int


def sample(points: Side, dims: int, start: Tensor, out_ptr: Tensor, total: int, largest: int) -> tuple[Tensor, Tensor]:
    """Returns the centres and each point's cell, by the caller's indices."""
    centres, cells = launch.buffer((total,), torch.int64), launch.buffer((points.count,), torch.int64)
    nodes, dtype = largest // (LEAF - 1) + 2 * _MOST_LEVELS * LEAF, points.coords.dtype
    levels, size = Scratch(_MOST_LEVELS, torch.int64), largest + 2 * LEAF + nodes
    tree = _Tree(levels, levels, Scratch(size, dtype), Scratch(size, torch.int32), Scratch(6 * nodes, dtype), nodes)
    launch.launch(farthest_points_kernel, start.shape[0], points, dims, start, out_ptr, centres, cells, tree)
    return centres, cells


@compiled
def _build(points: Side, dims: int, tree: _Tree, begin: int, end: int, first_cell: int) -> int:
    """Returns the root's level."""
    origin = begin & -LEAF
    count, level = end - origin, 0
    tree.starts[0] = 0
    while True:
        start, padded = tree.starts[level], -(-count // LEAF) * LEAF
        for node in range(padded):
            is_real = node < count and (level > 0 or origin + node >= begin)
            tree.farthest[start + node], tree.best[start + node] = math.inf if is_real else _ABSENT, first_cell
        if level and count == 1:
            return level
        tree.starts[level + 1] = start + padded
        for axis in range(dims):
            lows = tree.boxes + (axis * tree.box_stride - tree.starts[1])
            highs = lows + 3 * tree.box_stride
            child_lows = lows + start if level else points.coords + (axis * points.stride + origin)
            child_highs = highs + start if level else child_lows
            for node in range(padded // LEAF):
                low, high = math.inf, -math.inf
                for child in range(max(node * LEAF, 0 if level else begin - origin), min((node + 1) * LEAF, count)):
                    low = child_lows[child] if child_lows[child] < low else low
                    high = child_highs[child] if child_highs[child] > high else high
                lows[start + padded + node], highs[start + padded + node] = low, high
        count, level = padded // LEAF, level + 1


@compiled
def _ranks_before(coords: Pointer, stride: int, dims: int, order: Pointer, a: int, b: int) -> bool:
    for axis in range(dims):
        if coords[axis * stride + a] != coords[axis * stride + b]:
            return coords[axis * stride + a] < coords[axis * stride + b]
    return order[a] < order[b]


@inlined
def _refresh(points: Side, dims: int, tree: _Tree, origin: int, level: int, node: int, children: Lanes) -> None:
    """Find a node's farthest point from its children's distances."""
    most, best = highest(children), -1
    tied = bits(children == most) if most >= 0 else 0
    while tied:
        child = node * LEAF + lowest_bit(tied)
        tied &= tied - 1
        position = origin + child if level == 1 else tree.best[tree.starts[level - 1] + child]
        if best < 0 or _ranks_before(points.coords, points.stride, dims, points.order, position, best):
            best = position
    tree.farthest[tree.starts[level] + node], tree.best[tree.starts[level] + node] = most, best


@inlined
def _box_gap(tree: _Tree, node: int, axis: int, centre: float) -> Lanes:
    low = tree.boxes + (axis * tree.box_stride + node - tree.starts[1])
    return larger(larger(load(low, LEAF) - centre, centre - load(low + 3 * tree.box_stride, LEAF)), 0.0)


@inlined
def _add_centre(
    points: Side, dims: int, tree: _Tree, origin: int, root: int, chosen: int, cell: int, is_first: bool
) -> None:
    stride = points.stride
    x, y, z = points.coords[chosen], points.coords[stride + chosen], points.coords[(dims - 1) * stride + chosen]
    tree.farthest[chosen - origin], tree.best[chosen - origin] = _CHOSEN, cell
    level, node, is_arriving = root, 0, True
    while level <= root:
        children = tree.starts[level - 1] + node * LEAF
        distances = load(tree.farthest + children, LEAF)
        if level == 1:
            at = points.coords + (origin + children)
            a, b = load(at, LEAF) - x, load(at + stride, LEAF) - y
            squares = a * a + b * b
            if dims == 3:
                c = load(at + 2 * stride, LEAF) - z
                squares += c * c
            joins = squares < distances
            distances = where(joins, squares, distances)
            store(tree.farthest + children, distances)
            store(tree.best + children, where(joins, cell, load(tree.best + children, LEAF)))
            tree.pending[level] = 0
        elif is_arriving:
            a, b = _box_gap(tree, children, 0, x), _box_gap(tree, children, 1, y)
            squares = a * a + b * b
            if dims == 3:
                c = _box_gap(tree, children, 2, z)
                squares += c * c
            own = (chosen - origin) >> (4 * (level - 1))
            near = bits(distances > _CHOSEN) if is_first else bits(squares < distances) & bits(distances > _CHOSEN)
            tree.pending[level] = near | (1 << (own % LEAF) if own // LEAF == node else 0)
        pending = tree.pending[level]
        is_arriving = pending != 0
        if is_arriving:
            tree.pending[level] = pending & (pending - 1)
            level, node = level - 1, node * LEAF + lowest_bit(pending)
        else:
            _refresh(points, dims, tree, origin, level, node, distances)
            level, node = level + 1, node // LEAF


@compiled
def farthest_points_kernel(
    cloud: int, points: Side, dims: int, start: Pointer, out_ptr: Pointer, centres: Pointer, cells: Pointer, tree: _Tree
) -> None:
    begin, end, first_cell = points.ptr[cloud], points.ptr[cloud + 1], out_ptr[cloud]
    if begin == end:
        return
    origin, root, chosen = begin & -LEAF, _build(points, dims, tree, begin, end, first_cell), begin
    for position in range(begin, end):
        if points.order[position] == start[cloud]:
            chosen = position
    for cell in range(first_cell, out_ptr[cloud + 1]):
        centres[cell] = points.order[chosen]
        _add_centre(points, dims, tree, origin, root, chosen, cell, cell == first_cell)
        chosen = tree.best[tree.starts[root]]
    for position in range(begin, end):
        cells[points.order[position]] = tree.best[position - origin]
