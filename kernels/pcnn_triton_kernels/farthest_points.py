"""Farthest-point sampling, with each point's nearest centre as a by-product. One program samples one cloud.

Products and sums are not fused, so that distances round exactly as they do on the other backends.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime
from pcnn_triton_kernels.tiles import power_of_2
from pcnn_triton_kernels.traversal import load_row

RESIDENT_POINTS = 4096
_FEWEST_TILES = 512
_MOST_TILE_BYTES = 1 << 13  # for each number that the tiles keep in registers
_STEP = 512


def fits_in_registers(largest: int, coordinate_bytes: int) -> bool:
    """Blocks grow by fours, and the largest would spill in float64."""
    return largest <= (RESIDENT_POINTS if coordinate_bytes == 4 else RESIDENT_POINTS // 4)


@runtime.launcher
def sample_resident(
    coords: Tensor, ptr: Tensor, start: Tensor, out_ptr: Tensor, total: int, largest: int, order: Tensor
) -> tuple[Tensor, Tensor]:
    """For clouds that fit in registers. `order` is the index of each column of `coords`, and results are by index."""
    centres, cells = _outputs(order, total)
    block = max(4 ** ((max(largest - 1, 1).bit_length() + 1) // 2), 256)
    _resident_kernel[(start.shape[0],)](
        *(coords, order, ptr, start, out_ptr, centres, cells, coords.stride(0), coords.shape[0], block),
        num_warps=max(block // 512, 1) * (coords.element_size() // 4),
        enable_fp_fusion=False,
    )
    return centres, cells


@runtime.launcher
def sample_tiled(
    coords: Tensor, ptr: Tensor, start: Tensor, out_ptr: Tensor, total: int, largest: int, spatial: Tensor
) -> tuple[Tensor, Tensor]:
    """For any size. Points are known by rank, and the lower rank wins a tie.

    `spatial` lists the ranks in spatial order, so a centre touches only the tiles near it.
    """
    centres, cells = _outputs(spatial, total)
    nearest = torch.full_like(coords[0], torch.inf)
    tiles, tile_size = tiled_shape(largest, coords.element_size())
    _tiled_kernel[(len(start),)](
        *(coords, coords[:, spatial].contiguous(), spatial, ptr, start, out_ptr, centres, cells, nearest),
        *(coords.stride(0), tile_size, len(coords), tiles, _STEP),
        num_warps=8,
        **runtime.without_spills(),
        enable_fp_fusion=False,
    )
    return centres, cells


def tiled_shape(largest: int, coordinate_bytes: int) -> tuple[int, int]:
    """How many tiles, and their size. All are tested at once, so while registers last, a tile is one step."""
    tiles = min(max(power_of_2(-(-largest // _STEP)), _FEWEST_TILES), _MOST_TILE_BYTES // coordinate_bytes)
    return tiles, max(power_of_2(-(-largest // tiles)), _STEP)


def _outputs(indices: Tensor, total: int) -> tuple[Tensor, Tensor]:
    centres = runtime.output((total,), torch.int64, indices.device)
    return centres, runtime.output(indices.shape, torch.int64, indices.device)


@triton.jit
def _load(coords_ptr: tl.tensor, stride: tl.tensor, index: tl.tensor, DIMS: tl.constexpr) -> tl.tuple:
    point: tl.tuple = ()
    for axis in tl.static_range(DIMS):
        point = point + (load_row(coords_ptr, stride, axis, index),)
    return point


@triton.jit
def _absorb(nearest: tl.tensor, points: tl.tuple, centre: tl.tuple, is_centre: tl.tensor) -> tl.tuple:
    """Squared distances after adding a centre, and who joined its cell. A centre's own distance is -1."""
    distance = (points[0] - centre[0]) * (points[0] - centre[0])
    for axis in tl.static_range(1, len(points)):
        distance += (points[axis] - centre[axis]) * (points[axis] - centre[axis])
    distance = tl.where(is_centre, -1, distance)
    joins = distance < nearest
    return tl.where(joins, distance, nearest), joins


@triton.jit
def _farthest(distances: tl.tensor, ranks: tl.tensor) -> tl.tuple:
    most = tl.max(distances, 0)
    return most, tl.min(tl.where(distances == most, ranks, 0x7FFFFFFF), 0)


@triton.jit
def _bounds(ptr: tl.tensor) -> tl.tuple:
    return tl.load(ptr + tl.program_id(0)).to(tl.int32), tl.load(ptr + tl.program_id(0) + 1).to(tl.int32)


@triton.jit(do_not_specialize=["stride"])
def _resident_kernel(
    coords_ptr: tl.tensor,
    order_ptr: tl.tensor,
    cloud_ptr: tl.tensor,
    start_ptr: tl.tensor,
    out_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    cells_ptr: tl.tensor,
    stride: tl.tensor,
    DIMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    begin, end = _bounds(cloud_ptr)
    cell, last_cell = _bounds(out_ptr)
    if cell < last_cell:
        lanes = tl.arange(0, BLOCK)
        live, positions = begin + lanes < end, tl.minimum(begin + lanes, end - 1)
        points = _load(coords_ptr, stride, positions, DIMS)
        indices = tl.load(order_ptr + positions).to(tl.int32)
        nearest = tl.where(live, float("inf"), -2).to(points[0].dtype)
        cells = tl.zeros_like(lanes) + cell
        chosen = tl.max(tl.where(live & (indices == tl.load(start_ptr + tl.program_id(0))), lanes, 0), 0)
        while cell < last_cell:
            tl.store(centres_ptr + cell, tl.load(order_ptr + begin + chosen))
            nearest, joins = _absorb(nearest, points, _load(coords_ptr, stride, begin + chosen, DIMS), lanes == chosen)
            cells = tl.where(joins, cell, cells)
            tied = nearest == tl.max(nearest, 0)
            # One sum gives the lane if there is only one, and otherwise shows that there are more.
            chosen = tl.sum(tl.where(tied, lanes + BLOCK, 0), 0) - BLOCK
            if chosen >= BLOCK:
                chosen = _first_in_rank(tied, points, indices, lanes)
            cell += 1
        tl.store(cells_ptr + indices, cells, live)


@triton.jit
def _first_in_rank(tied: tl.tensor, points: tl.tuple, indices: tl.tensor, lanes: tl.tensor) -> tl.tensor:
    """The tied lane with the least coordinates, then index. NaN counts as infinite, so one always remains."""
    for axis in tl.static_range(len(points)):
        keys = tl.where(tied & (points[axis] == points[axis]), points[axis], float("inf"))
        tied &= keys == tl.min(keys, 0)
    least = tl.min(tl.where(tied, indices, 0x7FFFFFFF), 0)
    return tl.max(tl.where(tied & (indices == least), lanes, 0), 0)


@triton.jit(do_not_specialize=["stride", "tile_size"])
def _tiled_kernel(
    coords_ptr: tl.tensor,
    spatial_coords_ptr: tl.tensor,
    ranks_ptr: tl.tensor,
    cloud_ptr: tl.tensor,
    start_ptr: tl.tensor,
    out_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    cells_ptr: tl.tensor,
    nearest_ptr: tl.tensor,
    stride: tl.tensor,
    tile_size: tl.tensor,
    DIMS: tl.constexpr,
    TILES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    begin, end = _bounds(cloud_ptr)
    first_cell, last_cell = _bounds(out_ptr)
    tiles = tl.arange(0, TILES)
    dtype = nearest_ptr.dtype.element_ty
    # Each tile's box and farthest point stay in registers. The first centre visits every tile, and sets them.
    tile_most = tl.where(tiles < tl.cdiv(end - begin, tile_size), float("inf"), -2).to(dtype)
    tile_rank = tl.zeros_like(tiles)
    low: tl.tuple = ()
    high: tl.tuple = ()
    for _axis in tl.static_range(DIMS):
        low, high = (low + (tl.full((TILES,), float("inf"), dtype),), high + (tl.full((TILES,), -float("inf"), dtype),))

    chosen = tl.load(start_ptr + tl.program_id(0)).to(tl.int32)
    cell = first_cell
    while cell < last_cell:
        tl.store(centres_ptr + cell, chosen)
        centre = _load(coords_ptr, stride, chosen, DIMS)
        box_distance = tl.zeros((TILES,), dtype)
        for axis in tl.static_range(DIMS):
            gap = tl.maximum(tl.maximum(low[axis] - centre[axis], centre[axis] - high[axis]), 0)
            box_distance += gap * gap
        least = tl.where(cell == first_cell, -1, box_distance)
        pending = tl.where((least >= tile_most) & (tile_rank != chosen), TILES, tiles)
        pending = tl.where(tile_most < 0, TILES, pending)
        tile = tl.min(pending, 0)
        while tile < TILES:
            position = begin + tile * tile_size
            tile_end = position + tl.minimum(tile_size, end - position)
            most, rank = tl.full((), -2, dtype), chosen
            while position < tile_end:
                live = position + tl.arange(0, STEP) < tile_end
                positions = tl.minimum(position + tl.arange(0, STEP), tile_end - 1)
                points = _load(spatial_coords_ptr, stride, positions, DIMS)
                ranks = tl.load(ranks_ptr + positions).to(tl.int32)
                nearest = tl.load(nearest_ptr + positions, live, other=-2)
                nearest, joins = _absorb(nearest, points, centre, ranks == chosen)
                tl.store(nearest_ptr + positions, nearest, joins)
                tl.store(cells_ptr + ranks, cell, joins)
                step_most, step_rank = _farthest(nearest, ranks)
                rank = tl.where((step_most > most) | ((step_most == most) & (step_rank < rank)), step_rank, rank)
                most = tl.maximum(most, step_most)
                if cell == first_cell:
                    tl.store(cells_ptr + ranks, cell, live)
                    low, high = _grow_box(low, high, tiles == tile, points)
                position += STEP
            tile_most, tile_rank = (tl.where(tiles == tile, most, tile_most), tl.where(tiles == tile, rank, tile_rank))
            tile = tl.min(tl.where(pending > tile, pending, TILES), 0)
        tl.debug_barrier()
        _most, chosen = _farthest(tile_most, tile_rank)
        cell += 1


@triton.jit
def _grow_box(low: tl.tuple, high: tl.tuple, is_tile: tl.tensor, points: tl.tuple) -> tl.tuple:
    lower: tl.tuple = ()
    higher: tl.tuple = ()
    for axis in tl.static_range(len(points)):
        lower = lower + (tl.where(is_tile, tl.minimum(low[axis], tl.min(points[axis], 0)), low[axis]),)
        higher = higher + (tl.where(is_tile, tl.maximum(high[axis], tl.max(points[axis], 0)), high[axis]),)
    return lower, higher
