"""A level of the pyramid: the occupied cells of a unit grid, and what the network is told about each."""

from typing import Any, NamedTuple

import numpy as np
import torch

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.kd_sort import next_seed
from pcnn_triton_kernels.cpu.normals.algebra import (
    PLANE_MEASURES,
    add_outer,
    add_scaled,
    dot3,
    fit_plane,
    get3,
    put3,
    scaled,
    times,
    trace,
    zero3,
)
from pcnn_triton_kernels.cpu.normals.constants import CELL_SCALARS, CELL_VECTORS, PATCH_SCALARS, PATCH_VECTORS
from pcnn_triton_kernels.cpu.normals.lanes import LANES, at, entry_of, get, local, log, put, tile_array, tiled
from pcnn_triton_kernels.cpu.normals.links import (
    OFFSET,
    PAIR_ROWS,
    WEIGHTED_OFFSET,
    Sources,
    find_link,
    mean_matrix,
    sources_for,
)
from pcnn_triton_kernels.cpu.normals.patches import DESCRIBED
from pcnn_triton_kernels.cpu.normals.tree import Tree, build_tree
from pcnn_triton_kernels.cpu.simd import Pointer, larger, smaller, square_root

INPUTS = CELL_SCALARS + 3 * CELL_VECTORS

# A cell's record: its points' covariance and count; how many of them join at this level, and the sum of their patches.
_COUNT, _JOINED, _PATCHES = 9, 10, 11
_RECORD = _PATCHES + DESCRIBED
_MANY = 8.0  # points in a cell


class Level(NamedTuple):
    tree: Tree  # of the cells' centroids
    weights: Any  # [tiles,1,16]
    normals: Any  # [tiles,3,16], of plane fits, with either sign
    planes: Any  # [tiles,9,16]: n nᵀ
    inputs: Any  # [tiles,INPUTS,16]: the scalars, then the vectors' x, y and z


class Cells(NamedTuple):
    size: int
    centroids: Any  # [size,3] float64
    records: Any  # [size,_RECORD] float32


class Joiners(NamedTuple):
    """The points that a level adds to the cells of the finer one."""

    size: int
    positions: Any  # [size]
    coords: Any  # [3,stride] float64, for all points
    stride: int
    scale: float  # to this level's cells
    described: Any  # their patches'


class _Grid(NamedTuple):
    table: Any  # cells by a hash of their corner, or -1
    table_bits: int
    corners: Any  # [size,3]
    size: Any  # [1]


def empty_cells(size: int = 0) -> Cells:
    return Cells(size, launch.buffer((size, 3), torch.float64), launch.buffer((size, _RECORD), torch.float32))


def merge(finer: Cells, joiners: Joiners) -> Cells:
    """The cells of twice the size."""
    most = finer.size + joiners.size
    out, table_bits = empty_cells(most), most.bit_length() + 1
    table = launch.buffer((1 << table_bits,), torch.int32).fill_(-1)
    grid = _Grid(table, table_bits, launch.buffer((most, 3), torch.float64), table.new_zeros(1))
    launch.launch(merge_kernel, 1, finer, joiners, grid, out)
    size = int(grid.size)
    return Cells(size, out.centroids[:size], out.records[:size])


@inlined
def _cell_at(grid: _Grid, out: Cells, x: float, y: float, z: float) -> int:
    """Finds the cell with this corner, or begins it."""
    slot = next_seed(next_seed(next_seed(int(x)) + int(y)) + int(z)) >> (64 - grid.table_bits)
    while True:
        slot &= (1 << grid.table_bits) - 1
        cell = grid.table[slot] + 0
        if cell < 0:
            break
        if grid.corners[3 * cell] == x and grid.corners[3 * cell + 1] == y and grid.corners[3 * cell + 2] == z:
            return cell
        slot += 1
    cell = grid.table[slot] = grid.size[0] + 0
    grid.size[0] += 1
    grid.corners[3 * cell], grid.corners[3 * cell + 1], grid.corners[3 * cell + 2] = x, y, z
    for axis in range(3):
        out.centroids[3 * cell + axis] = 0
    for entry in range(_RECORD):
        out.records[_RECORD * cell + entry] = 0
    return cell


@compiled
def _add(grid: _Grid, out: Cells, point: Pointer, step: int, scale: float, count: float) -> Pointer:
    """Add so many points at one place to their cell's centroid and scatter, as Welford does. Returns its record."""
    x, y, z = point[0] * scale, point[step] * scale, point[2 * step] * scale
    cell = _cell_at(grid, out, np.floor(x), np.floor(y), np.floor(z))
    record, centroid = out.records + _RECORD * cell, out.centroids + 3 * cell
    offset, before = (x - centroid[0], y - centroid[1], z - centroid[2]), record[_COUNT]
    share, record[_COUNT] = count / (before + count), before + count
    for row in range(3):
        centroid[row] += share * offset[row]
        for column in range(3):
            record[3 * row + column] += before * share * offset[row] * offset[column]
    return record


@compiled
def merge_kernel(_: int, finer: Cells, joiners: Joiners, grid: _Grid, out: Cells) -> None:
    for cell in range(finer.size):
        own = finer.records + _RECORD * cell
        record = _add(grid, out, finer.centroids + 3 * cell, 1, 0.5, np.float64(own[_COUNT]))
        for entry in range(9):
            record[entry] += own[_COUNT] * own[entry] / 4
    for index in range(joiners.size):
        position = joiners.positions[index]
        record = _add(grid, out, joiners.coords + position, joiners.stride, joiners.scale, 1.0)
        record[_JOINED] += 1
        patch = entry_of(joiners.described, DESCRIBED, position)
        for entry in range(DESCRIBED):
            record[_PATCHES + entry] += patch[LANES * entry]
    for cell in range(grid.size[0]):
        record = out.records + _RECORD * cell
        for entry in range(9):
            record[entry] /= record[_COUNT]


def describe(cells: Cells) -> Level:
    tree = build_tree(cells.centroids)
    records, weights = tile_array(tree.tiles, _RECORD), tile_array(tree.tiles, 1)
    sort_cells_kernel(tree.tiles, tree, cells.records, records, weights)
    level = Level(tree, *(tile_array(tree.tiles, rows) for rows in (1, 3, 9, INPUTS)))
    describe_kernel(tree.tiles, sources_for(tree, weights), records, level)
    return level


@tiled
def sort_cells_kernel(tile: int, tree: Tree, records: Pointer, out: Pointer, weights: Pointer) -> None:
    for lane in range(LANES):
        record = records + _RECORD * tree.order[min(LANES * tile + lane, tree.size - 1)]
        for entry in range(_RECORD):
            at(out, _RECORD * tile + entry)[lane] = record[entry]
    # Between counting points, which follows the density, and counting cells, which favours stray points.
    put(weights, tile, square_root(get(out, _RECORD * tile + _COUNT)))


@tiled
def describe_kernel(tile: int, sources: Sources, records: Pointer, level: Level) -> None:
    link = find_link(sources, get3(level.tree.coords, tile, level.tree.rows), 0.0)
    covariance, rise = local(9), zero3()  # of the points around a cell, and the way from their mean to it
    mean_matrix(covariance, link, records, _RECORD)
    for source in range(link.size):
        pair = at(link.pairs, PAIR_ROWS * source)
        add_outer(covariance, get3(pair, OFFSET, 1), scaled(get3(pair, WEIGHTED_OFFSET, 1), link.gain))
        rise = add_scaled(rise, get3(pair, WEIGHTED_OFFSET, 1), 0.0 - link.gain)
    add_outer(covariance, rise, scaled(rise, -1.0))

    record, scalars = at(records, _RECORD * tile), at(level.inputs, INPUTS * tile)
    vectors, extras = at(scalars, CELL_SCALARS), at(scalars, PATCH_SCALARS + PLANE_MEASURES)
    normal = fit_plane(covariance, at(level.planes, 9 * tile), at(scalars, PATCH_SCALARS))
    count, share = get(record, _COUNT), get(sources.weights, tile) * link.gain
    put3(level.normals, 3 * tile, 1, normal)
    put(level.weights, tile, square_root(share))

    for_mean = 1.0 / larger(get(record, _JOINED), 1.0)
    for channel in range(PATCH_SCALARS):
        put(scalars, channel, get(record, _PATCHES + channel) * for_mean)
    for channel in range(PATCH_VECTORS):
        put3(
            vectors,
            channel,
            CELL_VECTORS,
            scaled(get3(record, _PATCHES + PATCH_SCALARS + channel, PATCH_VECTORS), for_mean),
        )
    width, depth = (
        square_root(larger(trace(record), 0.0)),
        square_root(larger(dot3(times(record, normal), normal), 0.0)),
    )
    put3(extras, 0, 1, (log(share) + 1.5, 3.0 * width, 6.0 * depth))
    put(extras, 3, get(record, _JOINED) / count)
    put(extras, 4, log(smaller(count, _MANY)) - 1.0)
    put3(vectors, PATCH_VECTORS, CELL_VECTORS, scaled(rise, 3.0))
    put3(vectors, PATCH_VECTORS + 1, CELL_VECTORS, scaled(normal, 6.0 * dot3(normal, rise)))
