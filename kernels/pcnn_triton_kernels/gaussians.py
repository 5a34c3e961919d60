"""Device functions: a block of Gaussian values, held in registers."""

import triton
import triton.language as tl

from pcnn_triton_kernels.traversal import COORDS, EXP2_UNIT, ORDER, SPLIT, load_axis

_FAR = tl.constexpr(1e6)  # keeps 0·distance finite


@triton.jit
def load_points(side: tl.tuple, positions: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """The coordinates by axis, then their residuals if there are any."""
    points: tl.tuple = ()
    if SPEC.has_residual:
        for row in tl.static_range(2 * SPEC.dims):
            points = points + (load_axis(side, SPLIT, row, positions),)
    else:
        for axis in tl.static_range(SPEC.dims):
            points = points + (load_axis(side, COORDS, axis, positions),)
    return points


@triton.jit
def value_rows(
    side: tl.tuple,
    positions: tl.tensor,
    live: tl.tensor,
    first: tl.tensor,
    IS_TARGETS: tl.constexpr,
    SPEC: tl.constexpr,
) -> tl.tensor:
    """Where these points' values are, as int64."""
    if IS_TARGETS and SPEC.is_chunk:
        rows = (positions - first).to(tl.int64)
    else:
        rows = tl.load(side[ORDER] + positions, live, other=0)
    return rows


@triton.jit
def differences(row_points: tl.tuple, column_points: tl.tuple, SPEC: tl.constexpr) -> tl.tuple:
    """Row minus column, by axis. It comes before any scaling or shift, which would round far points."""
    result: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        gap = row_points[axis][:, None] - column_points[axis][None, :]
        if SPEC.has_residual:
            gap += row_points[SPEC.dims + axis][:, None] - column_points[SPEC.dims + axis][None, :]
        result = result + (gap,)
    return result


@triton.jit
def load_scales(filter: tl.tuple, sigma_index: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """For each row, the factors that take `differences` and offsets to the exponent's units.

    They are loaded as vectors: a scalar among Φ's inputs would send Φ to the dot through shared memory.
    """
    zeros = tl.zeros((SPEC.rows,), tl.int32)
    unit = EXP2_UNIT / tl.load(filter[2] + zeros)
    scale = unit / tl.load(filter[0] + sigma_index + zeros)
    return scale if SPEC.rows_are_targets else scale * -1.0, unit


@triton.jit
def load_shifts(offsets_ptr: tl.tensor, taps: tl.tensor, unit: tl.tensor, SPEC: tl.constexpr) -> tl.tuple:
    """Each row's offset in the exponent's units, by axis."""
    shifts: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        shifts = shifts + (tl.load(offsets_ptr + taps // SPEC.derivatives * SPEC.dims + axis) * unit,)
    return shifts


@triton.jit
def evaluate(gaps: tl.tuple, scale: tl.tensor, shifts: tl.tuple, SPEC: tl.constexpr) -> tl.tuple:
    """`Φ = exp2(-|z|²)`, and z by axis."""
    z: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        z = z + (gaps[axis] * scale[:, None] - shifts[axis][:, None],)
    squared = z[0] * z[0]
    for axis in tl.static_range(1, SPEC.dims):
        squared += z[axis] * z[axis]
    return tl.exp2(squared * -1.0), z


@triton.jit
def bounded(z: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(z, -_FAR), _FAR)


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
