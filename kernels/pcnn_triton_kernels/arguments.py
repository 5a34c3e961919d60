"""What the Gaussian kernels are given: run-time tensors, and the compile-time shape of the job."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime
from pcnn_triton_kernels.tiles import Tile


class Side(NamedTuple):
    """Points in spatial order, cloud after cloud."""

    order: Tensor  # [P]: the row of values that belongs to each position
    ptr: Tensor  # [B+1]
    coords: Tensor  # [D,≥P]: what boxes are compared with
    leading: Tensor  # what is subtracted: the coordinates in the accumulator's dtype
    residual: Tensor | None  # what rounding to that dtype left out
    levels: tuple[Tensor, ...]  # [2D,nodes] boxes as (low, -high), leaves first


class Problem(NamedTuple):
    """`Φ[q,tap,i] = ∂^α exp(-|v|²/2)` at `v = ((y_q - x_i)/σ - t)/width`; taps are (t, α), α fastest."""

    targets: Side
    sources: Side
    sigma: Tensor  # [B]
    offsets: Tensor  # [L,D], contiguous
    width: Tensor  # []
    grid: tuple[int, ...]  # the offsets' shape, if they are a row-major grid
    orders: tuple[tuple[int, ...], ...]
    tolerance: float

    @property
    def taps(self) -> int:
        return len(self.offsets) * len(self.orders)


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
def _spec(**fields: Any) -> Spec:
    """One object for each set of values, so that Triton's cache can look it up by identity."""

    def constant(value: Any) -> Any:
        return tuple(map(constant, value)) if isinstance(value, tuple) else tl.constexpr(value)

    return Spec(**{name: constant(value) for name, value in fields.items()})


def launch(
    kernel: Any,
    problem: Problem,
    chunk: slice | None,
    rows_are_targets: bool,
    tile: Tile,
    tensors: tuple[Tensor, ...],
    *,
    splits_channels: bool = False,
    row_taps: int | None = None,
) -> None:
    """Run `kernel(*tensors, ...)` for the targets at positions `chunk`. The first tensor holds values."""
    rows, columns = (problem.targets, problem.sources) if rows_are_targets else (problem.sources, problem.targets)
    first, last = (0, len(problem.targets.order)) if chunk is None else (chunk.start, chunk.stop)
    row_taps = row_taps or (problem.taps if rows_are_targets else 1)
    channels, clouds = tensors[0].shape[-1], len(problem.sigma)
    grid = problem.grid or (1,) * problem.offsets.shape[1]
    spec = _spec(
        dims=problem.offsets.shape[1],
        offsets=len(problem.offsets),
        grid=grid,
        grid_strides=tuple(math.prod(grid[axis + 1 :]) for axis in range(len(grid))),
        orders=problem.orders,
        derivatives=len(problem.orders),
        channels=channels,
        rows_are_targets=rows_are_targets,
        row_taps=row_taps,
        column_taps=1 if rows_are_targets else problem.taps,
        is_chunk=chunk is not None,
        has_residual=rows.residual is not None,
        depth=len(columns.levels),
        precision=runtime.dot_precision(tensors[0].dtype),
        rows=tile.rows,
        columns=tile.columns,
        channel_block=tile.channels,
        box_points=min(triton.next_power_of_2(tile.rows // row_taps + 2), tile.rows),
        offset_block=min(triton.next_power_of_2(len(problem.offsets)), 32),
    )
    begin, end = (first, last) if rows_are_targets else (0, len(rows.order))
    # A block of rows that straddles clouds is visited once for each.
    blocks = end * row_taps // tile.rows - begin * row_taps // tile.rows + clouds
    programs = blocks * (triton.cdiv(channels, tile.channels) if splits_channels else 1)
    reach_squared = -math.log2(problem.tolerance) if problem.tolerance else torch.inf
    kernel[(programs,)](
        *tensors,
        _pointers(rows),
        _pointers(columns),
        (*columns.levels, columns.levels[0].stride(0)),
        (problem.sigma, problem.offsets, problem.width),
        problem.sigma.stride(0),
        clouds,
        first,
        last,
        reach_squared,
        spec,
        num_warps=tile.warps,
        num_stages=1,
        enable_fp_fusion=True,
        **(runtime.without_spills() if tile.all_registers else {}),
    )


COUNTS = ["sigma_stride", "clouds", "first", "last"]
"""The launch's integers that must not specialise a kernel."""


def _pointers(side: Side) -> tuple[Any, ...]:
    residual = side.leading if side.residual is None else side.residual
    return side.order, side.ptr, side.coords, side.leading, residual, side.coords.stride(0)
