"""What the Gaussian kernels are given: run-time tensors, and the compile-time shape of the job."""

import functools
import math
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime
from pcnn_triton_kernels.taps import Taps
from pcnn_triton_kernels.tiles import Tile, power_of_2


class Points(NamedTuple):
    """Points in spatial order, cloud after cloud."""

    order_ptr: Any  # [P]: the row of values that belongs to each position
    cloud_ptr: Any  # [B+1]: the position where each cloud begins
    coords_ptr: Any  # [D,stride]
    stride: Any
    # [2D,stride]: float64 coordinates as float32, then what that rounding left out. Triton 3.6 cannot return a None.
    split_ptr: Any = 0


class Side(NamedTuple):
    size: int
    points: Points
    boxes: Tensor  # [2D,nodes] as (low, -high), level after level, leaves first
    depth: int  # of the levels that are filled


class Problem(NamedTuple):
    targets: Side
    sources: Side
    taps: Taps  # with contiguous offsets
    has_residual: bool  # whether the points have a `split_ptr`


class Arrays(NamedTuple):
    """A problem as a kernel reads it: a program owns some of the rows, and walks the columns' boxes."""

    rows: Points
    columns: Points
    boxes_ptr: Any
    nodes: Any
    sigma_ptr: Any
    offsets_ptr: Any
    width_ptr: Any


@functools.cache  # one object for each set of values, so that Triton's cache can look it up by identity
class Spec:
    """Each distinct value compiles once, so no point count may appear here. A tile's line counts as one tap."""

    def __init__(
        self,
        offsets_shape: tuple[int, ...],
        grid: tuple[int, ...],
        orders: tuple[tuple[int, ...], ...],
        tile: Tile,
        channels: int,
        rows_are_targets: bool,  # otherwise a program owns sources, and loops over targets
        row_taps: int,  # rows for each point that a program owns
        is_chunk: bool,  # targets' values are indexed from the chunk's first position, not through `order_ptr`
        has_residual: bool,
        depth: int,
        precision: str,
    ) -> None:
        self.offsets, self.dims = offsets_shape
        self.grid, self.orders, self.derivatives = grid or (1,) * self.dims, orders, len(orders)
        self.grid_strides = tuple(math.prod(self.grid[axis + 1 :]) for axis in range(self.dims))
        self.rows_are_targets, self.row_taps, self.is_chunk = rows_are_targets, row_taps, is_chunk
        self.line = tile.line
        self.column_taps = 1 if rows_are_targets else self.offsets * len(orders) // tile.line
        self.channels, self.has_residual, self.depth, self.precision = channels, has_residual, depth, precision
        self.rows, self.columns, self.channel_block = tile.rows, tile.columns, tile.channels
        self.box_points = min(power_of_2(tile.rows // row_taps + 2), tile.rows)
        self.offset_block = min(power_of_2(self.offsets), 32)
        vars(self).update({name: _constant(value) for name, value in vars(self).items()})

    def __repr__(self) -> str:
        return f"Spec({vars(self)})"  # the key of Triton's cache on disk


def _constant(value: Any) -> Any:
    return tuple(map(_constant, value)) if isinstance(value, tuple) else tl.constexpr(value)


def launch(
    kernel: Any,
    problem: Problem,
    chunk: slice | None,
    rows_are_targets: bool,
    tile: Tile,
    tensors: tuple[Tensor, ...],
    *,
    programs_per_block: int = 1,
    row_taps: int | None = None,
) -> None:
    """Run `kernel(*tensors, ...)` for the targets at positions `chunk`. The first tensor holds values."""
    rows, columns = (problem.targets, problem.sources) if rows_are_targets else (problem.sources, problem.targets)
    first, last = (0, problem.targets.size) if chunk is None else (chunk.start, chunk.stop)
    taps, values, boxes = problem.taps, tensors[0], columns.boxes
    row_taps, clouds = row_taps or (taps.total // tile.line if rows_are_targets else 1), taps.sigma.shape[0]
    spec = Spec(
        *(taps.offsets.shape, taps.grid, taps.orders, tile, values.shape[-1], rows_are_targets, row_taps),
        is_chunk=chunk is not None,
        has_residual=problem.has_residual,
        depth=columns.depth,
        precision=runtime.dot_precision(values.dtype),
    )
    begin, end = (first, last) if rows_are_targets else (0, rows.size)
    # A block of rows that straddles clouds is visited once for each.
    blocks = end * row_taps // tile.rows - begin * row_taps // tile.rows + clouds
    kernel[(blocks * programs_per_block,)](
        *tensors,
        Arrays(rows.points, columns.points, boxes, boxes.shape[1], taps.sigma, taps.offsets, taps.width),
        taps.sigma.stride(0),
        clouds,
        first,
        last,
        columns.size,
        programs_per_block,
        -math.log2(taps.tolerance) if taps.tolerance else math.inf,
        spec,
        num_warps=tile.warps,
        num_stages=1,
        enable_fp_fusion=True,
        **(runtime.without_spills() if tile.all_registers else {}),
    )


COUNTS = ["sigma_stride", "clouds", "first", "last", "column_count", "programs_per_block"]
"""The launch's integers that must not specialise a kernel, as they would inside a tuple."""
