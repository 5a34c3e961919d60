"""The lower levels of a k-d ordering in one launch, where torch would take several for each level."""

import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime

RUN = 1024
_RUN = tl.constexpr(RUN)


@runtime.launcher
def kd_sort(coords: Tensor, order: Tensor, cloud: Tensor, run: int, smallest: int) -> None:
    """In place: sort each aligned `run` of positions along its longest axis, then each half, and so on.

    Clouds keep their places. `run` is a power of two up to RUN, and cells of `smallest` points stay unsorted.
    """
    if run > smallest:
        levels = (RUN // smallest).bit_length() - 1
        _kd_sort_kernel[(triton.cdiv(len(order), RUN),)](
            coords,
            order,
            cloud,
            coords.stride(0),
            len(order),
            run,
            len(coords),
            levels,
            num_warps=8,
            enable_fp_fusion=True,
        )


@triton.jit(do_not_specialize=["count", "run"])
def _kd_sort_kernel(
    coords_ptr: tl.tensor,
    order_ptr: tl.tensor,
    cloud_ptr: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    run: tl.tensor,
    DIMS: tl.constexpr,
    LEVELS: tl.constexpr,
) -> None:
    lanes = tl.arange(0, _RUN)
    begin = tl.program_id(0) * _RUN
    # Lanes past the end repeat the last point, and sort last.
    sources = tl.minimum(begin + lanes, count - 1)
    live = begin + lanes < count
    cloud = tl.load(cloud_ptr + sources)
    is_first = cloud != tl.load(cloud_ptr + tl.maximum(sources - 1, begin))
    major = tl.where(live, tl.cumsum(is_first.to(tl.int32), 0), _RUN).to(tl.int64) << 41
    for level in tl.static_range(LEVELS):
        if (_RUN >> level) <= run:
            bits = _along_longest_axis(coords_ptr, stride, sources, _RUN >> level, DIMS)
            keys = _sort_runs(major | (bits.to(tl.int64) << 10) | lanes, lanes, _RUN >> level)
            sources = tl.gather(sources, (keys & (_RUN - 1)).to(tl.int32), 0)

    order = tl.load(order_ptr + sources)
    points: tl.tuple = ()
    for axis in tl.static_range(DIMS):
        points = points + (tl.load(coords_ptr + axis * tl.cast(stride, tl.int64) + sources),)
    tl.debug_barrier()
    tl.store(order_ptr + begin + lanes, order, live)
    for axis in tl.static_range(DIMS):
        tl.store(coords_ptr + axis * tl.cast(stride, tl.int64) + begin + lanes, points[axis], live)


@triton.jit
def _along_longest_axis(
    coords_ptr: tl.tensor, stride: tl.tensor, sources: tl.tensor, SIZE: tl.constexpr, DIMS: tl.constexpr
) -> tl.tensor:
    """31 bits that order the points of each cell of SIZE."""
    cells = tl.reshape(sources, (_RUN // SIZE, SIZE))
    best = tl.zeros(cells.shape, tl.float32)
    longest = tl.zeros((_RUN // SIZE, 1), tl.float32)
    for axis in tl.static_range(DIMS):
        along = tl.load(coords_ptr + axis * tl.cast(stride, tl.int64) + cells)
        along = (along - tl.min(along, 1, keep_dims=True)).to(tl.float32)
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
