"""The Gaussian sum for a few channels on a small grid, which includes the density.

A dot would be mostly padding here. Each lane takes one pair instead, and since a Gaussian separates by axis,
9 exponentials give its 27 taps.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels.arguments import COUNTS, Problem
from pcnn_triton_kernels.gaussians import differences, load_points, value_rows
from pcnn_triton_kernels.traversal import make_probe, own_rows, walk

_MAX_CHANNELS = 4
_MAX_SUMS = 108  # one register each, or two in float64


def applies(problem: Problem, values: Tensor) -> bool:
    separates = bool(problem.taps.grid) or problem.taps.offsets.shape[0] == 1
    registers = problem.taps.total * values.shape[1] * (3 if values.dtype == torch.float64 else 1)
    has_derivatives = problem.taps.has_derivatives
    fits = values.shape[1] <= _MAX_CHANNELS and problem.taps.total <= 27 and registers <= _MAX_SUMS
    return separates and fits and not has_derivatives


@triton.jit(do_not_specialize=COUNTS)
def narrow_sum_kernel(
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tuple,
    columns: tl.tuple,
    boxes: tl.tuple,
    filter: tl.tuple,
    sigma_stride: tl.tensor,
    clouds: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    column_count: tl.tensor,
    programs_per_block: tl.tensor,
    reach_squared: tl.tensor,
    SPEC: tl.constexpr,
) -> None:
    owned = own_rows(tl.program_id(0), rows, clouds, first, last, SPEC)
    _, first_point, last_point, positions, _, live = owned
    if first_point <= last_point:
        probe, scale, unit = make_probe(owned, rows, columns, filter, sigma_stride, first, last, reach_squared, SPEC)
        lines: tl.tuple = ()
        for axis in tl.static_range(SPEC.dims):
            line: tl.tuple = ()
            for step in tl.static_range(SPEC.grid[axis]):
                line = line + (tl.load(filter[1] + step * SPEC.grid_strides[axis] * SPEC.dims + axis) * unit,)
            lines = lines + (line,)
        sums: tl.tuple = ()
        for _index in tl.static_range(SPEC.offsets * SPEC.channels):
            sums = sums + (tl.zeros((SPEC.rows, SPEC.columns), scale.dtype),)
        context = (values_ptr, columns, first, load_points(rows, positions, SPEC), scale, lines)
        sums = walk(sums, context, probe, boxes + (column_count,), _add_columns, SPEC)

        out = out_ptr + value_rows(rows, positions, live, first, True, SPEC) * (SPEC.offsets * SPEC.channels)
        for index in tl.static_range(SPEC.offsets * SPEC.channels):
            tl.store(out + index, tl.sum(sums[index], 1).to(out_ptr.dtype.element_ty), live)


@triton.jit
def _add_columns(
    sums: tl.tuple, context: tl.tuple, positions: tl.tensor, live: tl.tensor, SPEC: tl.constexpr
) -> tl.tuple:
    values_ptr, columns, first, points, scale, lines = context
    gaps = differences(points, load_points(columns, positions, SPEC), SPEC)
    pointers = values_ptr + value_rows(columns, positions, live, first, False, SPEC) * SPEC.channels
    values: tl.tuple = ()
    for channel in tl.static_range(SPEC.channels):
        values = values + (tl.load(pointers + channel, live, other=0).to(scale.dtype)[None, :],)

    outer = _factors(gaps[0], scale, lines[0])
    if SPEC.dims == 3:
        outer = _products(outer, _factors(gaps[1], scale, lines[1]))
    terms = _products(outer, _products(_factors(gaps[SPEC.dims - 1], scale, lines[SPEC.dims - 1]), values))
    result: tl.tuple = ()
    for index in tl.static_range(len(sums)):
        result = result + (sums[index] + terms[index],)
    return result


@triton.jit
def _factors(gap: tl.tensor, scale: tl.tensor, line: tl.tuple) -> tl.tuple:
    factors: tl.tuple = ()
    for step in tl.static_range(len(line)):
        z = gap * scale - line[step]
        factors = factors + (tl.exp2(z * z * -1.0),)
    return factors


@triton.jit
def _products(slow: tl.tuple, fast: tl.tuple) -> tl.tuple:
    products: tl.tuple = ()
    for i in tl.static_range(len(slow)):
        for j in tl.static_range(len(fast)):
            products = products + (slow[i] * fast[j],)
    return products
