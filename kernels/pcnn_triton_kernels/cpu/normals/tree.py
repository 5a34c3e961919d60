"""A k-d tree whose leaves are tiles, and exact nearest neighbours. A tile of queries walks the tree together."""

import math
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.kd_sort import kd_sort
from pcnn_triton_kernels.cpu.normals.algebra import Triple, dot3, get3
from pcnn_triton_kernels.cpu.normals.lanes import (
    LANES,
    get,
    local_doubles,
    local_integers,
    put,
    tile_array,
    tiled,
    tiles_for,
)
from pcnn_triton_kernels.cpu.search import Side
from pcnn_triton_kernels.cpu.simd import I32, I64, Lanes, Pointer, Vector, bits, emit_shuffle, larger, smaller, total

STACK_ROWS = 2
_TINY = 1e-300  # added to squared distances, so that none is a denormal once it carries an index
_CLEARLY = 1 - 2.0**-19  # nearer by more than an index can hide


class Tree(NamedTuple):
    size: int
    order: Any  # [size]: the caller's row at each position
    coords: Any  # [3,16·rows] float64; the padding repeats the last point
    rows: int
    boxes: Any  # [6,2·leaves] as (low, -high), level after level, leaves first
    leaves: int  # a power of two

    @property
    def tiles(self) -> int:
        return tiles_for(self.size)


def build_tree(points: Tensor) -> Tree:
    """For `[N,3]` float64 points, of which there is at least one."""
    size = points.shape[0]
    rows, leaves = size // LANES + 1, 1 << (size // LANES).bit_length()
    order = torch.arange(size, device="cpu")
    coords = launch.buffer((3, rows * LANES), torch.float64)
    boxes = launch.buffer((6, 2 * leaves), torch.float64).fill_(math.inf)
    one_cloud = torch.zeros_like(order), order.new_tensor([0, size])
    kd_sort(points.contiguous(), Side(size, order, *one_cloud, coords, rows * LANES, boxes, 2 * leaves, 1))
    launch.launch(bound_kernel, 1, boxes, leaves)
    return Tree(size, order, coords, rows, boxes, leaves)


@compiled
def bound_kernel(_: int, boxes: Pointer, leaves: int) -> None:
    for row in range(6):
        bounds = boxes + 2 * leaves * row
        for parent in range(leaves - 1):
            bounds[leaves + parent] = min(bounds[2 * parent], bounds[2 * parent + 1])


@inlined
def offset_to(tree: Tree, position: int, probe: Triple) -> Triple:
    point, stride = tree.coords + position, tree.rows * LANES
    return point[0] - probe[0], point[stride] - probe[1], point[2 * stride] - probe[2]


@inlined
def _gap(tree: Tree, node: int, axis: int, along: Lanes) -> Lanes:
    low = tree.boxes + (2 * tree.leaves * axis + node)
    return larger(larger(low[0] - along, along + low[6 * tree.leaves]), 0.0)


@inlined
def _squared_gap(tree: Tree, node: int, probe: Triple) -> Lanes:
    gaps = _gap(tree, node, 0, probe[0]), _gap(tree, node, 1, probe[1]), _gap(tree, node, 2, probe[2])
    return dot3(gaps, gaps) + _TINY


@inlined
def start_walk(tree: Tree, stack: Pointer) -> None:
    """The stack holds its own height, then the nodes that wait."""
    stack[0], stack[1] = 1, 2 * tree.leaves - 2


@inlined
def next_leaf(tree: Tree, stack: Pointer, probe: Triple, squared_reach: Lanes) -> tuple[int, int]:
    """The positions of a leaf that some lane reaches, nearer leaves first. They are none when the walk is over."""
    height = stack[0] + 0
    while height:
        node, height = stack[height] + 0, height - 1
        if node < tree.leaves:
            stack[0] = height
            return node * LANES, min((node + 1) * LANES, tree.size)
        left = 2 * (node - tree.leaves)
        gaps = _squared_gap(tree, left, probe), _squared_gap(tree, left + 1, probe)
        nearer = 1 if total(gaps[1] - gaps[0]) < 0 else 0
        is_reached = bits(gaps[0] < squared_reach) != 0, bits(gaps[1] < squared_reach) != 0
        for side in (1 - nearer, nearer):
            stack[height + 1] = left + side
            height += 1 if is_reached[side] else 0
    return 0, 0


def nearest(tree: Tree, queries: Tensor, tiles: int, count: int) -> Tensor:
    """`[tiles,count,16]` int32 positions, nearest first, for `[3,16·n]` queries. It is fast if they lie in order.

    Squared distances that differ by less than two millionths count as equal.
    """
    out = tile_array(tiles, count, torch.int32)
    nearest_kernel(tiles, tree, queries, queries.shape[1] // LANES, count, out)
    return out


@intrinsic
def _with_index(_: Any, squares: Any, index: Any) -> Any:
    """The index replaces the low word of each float64, so that sorting the numbers carries it along."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.bitcast(values[0], ir.VectorType(I32, 2 * LANES))
        indices = builder.insert_element(ir.Constant(words.type, None), values[1], I64(0))
        chosen = (word if word % 2 else 2 * LANES for word in range(2 * LANES))
        return builder.bitcast(emit_shuffle(builder, words, indices, chosen), values[0].type)

    return squares(squares, types.int32), emit


@intrinsic
def _index_of(_: Any, keys: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.trunc(builder.bitcast(values[0], ir.VectorType(I64, LANES)), ir.VectorType(I32, LANES))

    return Vector(types.int32, LANES)(keys), emit


@tiled
def nearest_kernel(tile: int, tree: Tree, queries: Pointer, query_rows: int, count: int, out: Pointer) -> None:
    probe, keys, stack = get3(queries, tile, query_rows), local_doubles(count), local_integers(STACK_ROWS)
    start_walk(tree, stack)
    reach = larger(probe[0], math.inf)
    for rank in range(count):
        put(keys, rank, reach)
    while True:
        first, last = next_leaf(tree, stack, probe, reach)
        if not last:
            break
        for position in range(first, last):
            offset = offset_to(tree, position, probe)
            squares = dot3(offset, offset) + _TINY
            if bits(squares < reach):
                key = _with_index(squares, position)
                for rank in range(count):
                    held = get(keys, rank)
                    put(keys, rank, smaller(held, key))
                    key = larger(held, key)
                reach = get(keys, count - 1) * _CLEARLY
    for rank in range(count):
        put(out, tile * count + rank, _index_of(get(keys, rank)))
