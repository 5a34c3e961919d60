"""What the Gaussian kernels are given: run-time tensors, and the compile-time shape of the job."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime
from pcnn_triton_kernels.taps import Taps
from pcnn_triton_kernels.tiles import Tile, power_of_2


class Side(NamedTuple):
    """Points in spatial order, cloud after cloud."""

    points: int
    order: Tensor  # [P]: the row of values that belongs to each position
    ptr: Tensor  # [B+1]
    coords: Tensor  # [D,padded]
    split: Tensor | None  # [2D,padded]: float64 coordinates as float32, then what that rounding left out
    boxes: Tensor  # [2D,nodes] as (low, -high), level after level, leaves first
    depth: int  # of the levels that are filled


class Problem(NamedTuple):
    targets: Side
    sources: Side
    taps: Taps  # with contiguous offsets


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """Each distinct value compiles once, so no point count may appear here."""

    dims: int
    offsets: int
    grid: tuple[int, ...]
    grid_strides: tuple[int, ...]
    orders: tuple[tuple[int, ...], ...]
    derivatives: int  # len(orders)
    channels: int
    rows_are_targets: bool  # otherwise a program owns sources, and loops over targets
    row_taps: int  # rows for each point that a program owns
    column_taps: int
    is_chunk: bool  # targets' values are indexed from the chunk's first position, not through `order`
    has_residual: bool
    depth: int
    precision: str
    rows: int
    columns: int
    channel_block: int
    box_points: int
    offset_block: int


@functools.cache
def _spec(
    filter: tuple[Any, ...], tile: Tile, channels: int, roles: tuple[bool, int, bool], tree: tuple[bool, int], mode: str
) -> Spec:
    """One object for each set of values, so that Triton's cache can look it up by identity."""
    ((offsets, dims), grid, orders), (rows_are_targets, row_taps, is_chunk), (has_residual, depth) = filter, roles, tree
    grid = grid or (1,) * dims

    def constant(value: Any) -> Any:
        return tuple(map(constant, value)) if isinstance(value, tuple) else tl.constexpr(value)

    fields = {
        "dims": dims,
        "offsets": offsets,
        "grid": grid,
        "grid_strides": tuple(math.prod(grid[axis + 1 :]) for axis in range(dims)),
        "orders": orders,
        "derivatives": len(orders),
        "channels": channels,
        "rows_are_targets": rows_are_targets,
        "row_taps": row_taps,
        "column_taps": 1 if rows_are_targets else offsets * len(orders),
        "is_chunk": is_chunk,
        "has_residual": has_residual,
        "depth": depth,
        "precision": mode,
        "rows": tile.rows,
        "columns": tile.columns,
        "channel_block": tile.channels,
        "box_points": min(power_of_2(tile.rows // row_taps + 2), tile.rows),
        "offset_block": min(power_of_2(offsets), 32),
    }
    return Spec(**{name: constant(value) for name, value in fields.items()})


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
    first, last = (0, problem.targets.points) if chunk is None else (chunk.start, chunk.stop)
    row_taps = row_taps or (problem.taps.total if rows_are_targets else 1)
    values, clouds = tensors[0], problem.taps.sigma.shape[0]
    spec = _spec(
        (problem.taps.offsets.shape, problem.taps.grid, problem.taps.orders),
        tile,
        values.shape[-1],
        (rows_are_targets, row_taps, chunk is not None),
        (rows.split is not None, columns.depth),
        runtime.dot_precision(values.dtype),
    )
    begin, end = (first, last) if rows_are_targets else (0, rows.points)
    # A block of rows that straddles clouds is visited once for each.
    blocks = end * row_taps // tile.rows - begin * row_taps // tile.rows + clouds
    kernel[(blocks * programs_per_block,)](
        *tensors,
        _pointers(rows),
        _pointers(columns),
        (columns.boxes, columns.boxes.shape[1]),
        (problem.taps.sigma, problem.taps.offsets, problem.taps.width),
        problem.taps.sigma.stride(0),
        clouds,
        first,
        last,
        columns.points,
        programs_per_block,
        -math.log2(problem.taps.tolerance) if problem.taps.tolerance else math.inf,
        spec,
        num_warps=tile.warps,
        num_stages=1,
        enable_fp_fusion=True,
        **(runtime.without_spills() if tile.all_registers else {}),
    )


COUNTS = ["sigma_stride", "clouds", "first", "last", "column_count", "programs_per_block"]
"""The launch's integers that must not specialise a kernel."""


def _pointers(side: Side) -> tuple[Any, ...]:
    pointers = side.order, side.ptr, side.coords, side.coords.shape[1]
    return pointers if side.split is None else (*pointers, side.split)
