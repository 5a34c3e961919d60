"""Device functions: a block of Gaussian values, held in registers."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from pcnn_triton_kernels.arguments import Arrays, Points
from pcnn_triton_kernels.traversal import EXP2_UNIT, Owned, load_row

_BOUND = tl.constexpr(1e6)  # keeps 0·distance finite


class Block(NamedTuple):
    """What a program keeps of its rows while it walks the columns."""

    arrays: Arrays
    first: Any  # the position of the chunk's first target
    points: Any  # this and the rest have an entry for each row
    taps: Any
    scale: Any  # from row minus column to the exponent's units
    unit: Any  # from offsets to the same
    shifts: Any  # by axis, and then the last axis for each further tap of a line


@triton.jit
def load_block(owned: Owned, arrays: Arrays, sigma_stride: tl.tensor, first: tl.tensor, SPEC: tl.constexpr) -> Block:
    # Loaded as vectors: a scalar among Φ's inputs would send Φ to the dot through shared memory.
    zeros = tl.zeros((SPEC.rows,), tl.int32)
    unit = EXP2_UNIT / tl.load(arrays.width_ptr + zeros)
    scale = unit / tl.load(arrays.sigma_ptr + owned.cloud * sigma_stride + zeros)
    scale = scale if SPEC.rows_are_targets else scale * -1.0
    points = _load_points(arrays.rows, owned.positions, SPEC)
    return Block(arrays, first, points, owned.taps, scale, unit, _load_shifts(arrays, owned.taps, unit, SPEC))


@triton.jit
def meet_columns(block: Block, positions: tl.tensor, live: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """Row minus column by axis, and where the columns' values begin. Scaling or shifting first would round."""
    columns = _load_points(block.arrays.columns, positions, SPEC)
    gaps: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        gap = block.points[axis][:, None] - columns[axis][None, :]
        if SPEC.has_residual:
            gap += block.points[SPEC.dims + axis][:, None] - columns[SPEC.dims + axis][None, :]
        gaps = gaps + (gap,)
    rows = _value_rows(block.arrays.columns, positions, live, block.first, not SPEC.rows_are_targets, SPEC)
    return gaps, rows * SPEC.column_taps


@triton.jit
def _load_points(side: Points, positions: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """The coordinates by axis, then their residuals if there are any."""
    points: tl.tuple = ()
    if SPEC.has_residual:
        for row in tl.static_range(2 * SPEC.dims):
            points = points + (load_row(side.split_ptr, side.stride, row, positions),)
    else:
        for axis in tl.static_range(SPEC.dims):
            points = points + (load_row(side.coords_ptr, side.stride, axis, positions),)
    return points


@triton.jit
def _value_rows(
    side: Points, positions: tl.tensor, live: tl.tensor, first: tl.tensor, IS_TARGETS: tl.constexpr, SPEC: tl.constexpr
) -> tl.tensor:
    """Where these points' values are, as int64."""
    if IS_TARGETS and SPEC.is_chunk:
        rows = (positions - first).to(tl.int64)
    else:
        rows = tl.load(side.order_ptr + positions, live, other=0)
    return rows


@triton.jit
def own_value_rows(owned: Owned, arrays: Arrays, first: tl.tensor, SPEC: tl.constexpr) -> tl.tensor:
    rows = _value_rows(arrays.rows, owned.positions, owned.live, first, SPEC.rows_are_targets, SPEC)
    return rows * SPEC.row_taps + owned.taps


@triton.jit
def _load_shifts(arrays: Arrays, taps: tl.tensor, unit: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """Each row's `Block.shifts`: its offset in the exponent's units."""
    first = arrays.offsets_ptr + taps // SPEC.derivatives * (SPEC.line * SPEC.dims)
    shifts: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        shifts = shifts + (tl.load(first + axis) * unit,)
    for step in tl.static_range(1, SPEC.line):
        shifts = shifts + (tl.load(first + step * SPEC.dims + SPEC.dims - 1) * unit,)
    return shifts


@triton.jit
def evaluate(block: Block, gaps: tl.tuple, tap: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """`Φ = exp2(-|z|²)` for each tap in one of the columns' lines, and the first one's z by axis."""
    LAST: tl.constexpr = SPEC.dims - 1
    shifts = block.shifts if SPEC.column_taps == 1 else _load_shifts(block.arrays, block.taps + tap, block.unit, SPEC)
    z: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        z = z + (gaps[axis] * block.scale[:, None] - shifts[axis][:, None],)
    leading = z[0] * z[0]
    for axis in tl.static_range(1, LAST):
        leading += z[axis] * z[axis]
    phis: tl.tuple = ()
    for step in tl.static_range(SPEC.line):
        # Every line of a grid has the same steps, so these leave a loop over the columns' lines.
        along = z[LAST] if SPEC.line == 1 else gaps[LAST] * block.scale[:, None] - block.shifts[LAST + step][:, None]
        phis = phis + (tl.exp2((leading + along * along) * -1.0),)
    return phis, z


@triton.jit
def bounded(z: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(z, -_BOUND), _BOUND)


@triton.jit
def differentiate(phi: tl.tensor, z: tl.tuple, taps: tl.tensor, SPEC: tl.constexpr) -> tl.tensor:
    """Multiply each row by the Hermite polynomials of its tap's order."""
    result = phi
    for index in tl.static_range(SPEC.derivatives):
        term = phi
        for axis in tl.static_range(SPEC.dims):
            previous = term
            for degree in tl.static_range(SPEC.orders[index][axis]):
                previous, term = term, bounded(z[axis]) * (-1 / EXP2_UNIT) * term - degree * previous
        result = term if index == 0 else tl.where(taps[:, None] % SPEC.derivatives == index, term, result)
    return result
