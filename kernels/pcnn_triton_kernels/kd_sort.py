"""The lower levels of a k-d ordering and their boxes in one launch, where torch would take several for each level."""

import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime
from pcnn_triton_kernels.traversal import FAN_OUT, LEAF

RUN = 1024
_RUN = tl.constexpr(RUN)
_WARPS = 8


@runtime.launcher
def kd_sort(
    points: Tensor, order: Tensor, cloud: Tensor, coords: Tensor, boxes: Tensor, run: int, smallest: int
) -> None:
    """Sort each aligned `run` of `[P,D]` points along its longest axis, then each half, and so on.

    Clouds keep their places. `run` is a power of two up to RUN, and cells of `smallest` points stay unsorted. It
    rearranges `order`, and fills `coords` and the two lowest levels of `boxes`.
    """
    (count, dims), levels = points.shape, (RUN // smallest).bit_length() - 1
    _kd_sort_kernel[(count // RUN + 1,)](
        *(points, order, cloud, coords, boxes, *points.stride(), coords.shape[1], boxes.shape[1], count, run),
        *(dims, levels),
        num_warps=_WARPS,
        enable_fp_fusion=True,
    )


@triton.jit(do_not_specialize=["point_stride", "axis_stride", "count", "run"])
def _kd_sort_kernel(
    points_ptr: tl.tensor,
    order_ptr: tl.tensor,
    cloud_ptr: tl.tensor,
    coords_ptr: tl.tensor,
    boxes_ptr: tl.tensor,
    point_stride: tl.tensor,
    axis_stride: tl.tensor,
    padded_count: tl.tensor,
    nodes: tl.tensor,
    count: tl.tensor,
    run: tl.tensor,
    DIMS: tl.constexpr,
    LEVELS: tl.constexpr,
) -> None:
    lanes = tl.arange(0, _RUN)
    begin = tl.program_id(0) * _RUN
    points = (points_ptr, tl.cast(point_stride, tl.int64), tl.cast(axis_stride, tl.int64))
    # Lanes past the end repeat the last point, and sort last.
    sources = tl.minimum(begin + lanes, count - 1)
    live = begin + lanes < count
    cloud = tl.load(cloud_ptr + sources)
    is_first = cloud != tl.load(cloud_ptr + tl.minimum(tl.maximum(sources - 1, begin), count - 1))
    major = tl.where(live, tl.cumsum(is_first.to(tl.int32), 0), _RUN).to(tl.int64) << 41
    for level in tl.static_range(LEVELS):
        if ((_RUN >> level) <= run) & (begin < count):
            bits = _along_longest_axis(points, sources, live, _RUN >> level, DIMS)
            keys = _sort_runs(major | (bits.to(tl.int64) << 10) | lanes, lanes, _RUN >> level)
            sources = tl.gather(sources, (keys & (_RUN - 1)).to(tl.int32), 0)

    order = tl.load(order_ptr + sources, live)
    tl.debug_barrier()
    tl.store(order_ptr + begin + lanes, order, live)
    for axis in tl.static_range(DIMS):
        along = _load(points, axis, sources)
        tl.store(
            coords_ptr + axis * tl.cast(padded_count, tl.int64) + begin + lanes, along, begin + lanes < padded_count
        )
        _store_least(boxes_ptr + axis * nodes, tl.where(live, along, float("inf")), count)
        _store_least(boxes_ptr + (DIMS + axis) * nodes, tl.where(live, -along, float("inf")), count)


@triton.jit
def _load(points: tl.tuple, axis: tl.constexpr, rows: tl.tensor) -> tl.tensor:
    points_ptr, point_stride, axis_stride = points
    return tl.load(points_ptr + rows * point_stride + axis * axis_stride)


@triton.jit
def _store_least(row_ptr: tl.tensor, values: tl.tensor, count: tl.tensor) -> None:
    """One row of the boxes of the program's leaves, and of their parents."""
    LEAVES: tl.constexpr = _RUN // LEAF
    PARENTS: tl.constexpr = LEAVES // FAN_OUT
    leaves = tl.program_id(0) * LEAVES + tl.arange(0, LEAVES)
    parents = tl.program_id(0) * PARENTS + tl.arange(0, PARENTS)
    all_parents = count // (LEAF * FAN_OUT) + 1
    least = tl.min(tl.reshape(values, (LEAVES, LEAF)), 1)
    tl.store(row_ptr + leaves, least, leaves < all_parents * FAN_OUT)
    least_of_parents = tl.min(tl.reshape(least, (PARENTS, FAN_OUT)), 1)
    tl.store(row_ptr + all_parents * FAN_OUT + parents, least_of_parents, parents < all_parents)


@triton.jit
def _along_longest_axis(
    points: tl.tuple, sources: tl.tensor, live: tl.tensor, SIZE: tl.constexpr, DIMS: tl.constexpr
) -> tl.tensor:
    """31 bits that order the points of each cell of SIZE."""
    cells, live = tl.reshape(sources, (_RUN // SIZE, SIZE)), tl.reshape(live, (_RUN // SIZE, SIZE))
    best = tl.zeros(cells.shape, tl.float32)
    longest = tl.zeros((_RUN // SIZE, 1), tl.float32)
    for axis in tl.static_range(DIMS):
        along = _load(points, axis, cells)
        least = tl.min(tl.where(live, along, float("inf")), 1, keep_dims=True)
        along = tl.where(live, along - least, 0).to(tl.float32)
        extent = tl.max(along, 1, keep_dims=True)
        best = tl.where(extent > longest, along, best)
        longest = tl.maximum(extent, longest)
    return tl.reshape(best, (_RUN,)).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _sort_runs(keys: tl.tensor, lanes: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """A bitonic network as a loop: unrolled, as in `tl.sort`, its hundreds of stages take long to compile."""
    span = 2
    while span <= SIZE:
        step = span // 2
        partner = span - 1
        while step > 0:
            other = tl.gather(keys, lanes ^ partner, 0)
            keys = tl.where(((lanes & step) == 0) == (other < keys), other, keys)
            step //= 2
            partner = step
        span *= 2
    return keys
