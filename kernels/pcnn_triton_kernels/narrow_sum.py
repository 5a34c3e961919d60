"""The Gaussian sum for a few channels on a small grid, which includes the density.

A dot would be mostly padding here. Each lane takes one pair instead, and since a Gaussian separates by axis,
9 exponentials give its 27 taps.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels.arguments import COUNTS, Arrays, Problem
from pcnn_triton_kernels.gaussians import Block, load_block, meet_columns, own_value_rows
from pcnn_triton_kernels.traversal import make_probe, own_rows, walk

_MAX_CHANNELS = 4
_MAX_SUMS = 108  # one register each, or two in float64


class _Context(NamedTuple):
    block: Block
    values_ptr: Any
    scale: Any  # the block's, as a scalar
    lines: Any  # by axis, the grid's offsets in the exponent's units


def applies(problem: Problem, values: Tensor) -> bool:
    taps, channels = problem.taps, values.shape[1]
    separates = bool(taps.grid) or taps.offsets.shape[0] == 1
    registers = taps.total * channels * (3 if values.dtype == torch.float64 else 1)
    fits = channels <= _MAX_CHANNELS and taps.total <= 27 and registers <= _MAX_SUMS
    return separates and fits and not taps.has_derivatives


@triton.jit(do_not_specialize=COUNTS)
def narrow_sum_kernel(
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    arrays: Arrays,
    sigma_stride: tl.tensor,
    clouds: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    column_count: tl.tensor,
    programs_per_block: tl.tensor,
    reach_squared: tl.tensor,
    SPEC: tl.constexpr,
) -> None:
    owned = own_rows(tl.program_id(0), arrays.rows, clouds, first, last, SPEC)
    if owned.first_point <= owned.last_point:
        probe = make_probe(owned, arrays, sigma_stride, first, last, column_count, reach_squared, SPEC)
        lines: tl.tuple = ()
        for axis in tl.static_range(SPEC.dims):
            line: tl.tuple = ()
            for step in tl.static_range(SPEC.grid[axis]):
                offset = tl.load(arrays.offsets_ptr + step * SPEC.grid_strides[axis] * SPEC.dims + axis)
                line = line + (offset * probe.unit,)
            lines = lines + (line,)
        sums: tl.tuple = ()
        for _index in tl.static_range(SPEC.offsets * SPEC.channels):
            sums = sums + (tl.zeros((SPEC.rows, SPEC.columns), probe.scale.dtype),)
        context = _Context(load_block(owned, arrays, sigma_stride, first, SPEC), values_ptr, probe.scale, lines)
        sums = walk(sums, context, probe, _add_columns, SPEC)

        out = out_ptr + own_value_rows(owned, arrays, first, SPEC) * (SPEC.offsets * SPEC.channels)
        for index in tl.static_range(SPEC.offsets * SPEC.channels):
            tl.store(out + index, tl.sum(sums[index], 1).to(out_ptr.dtype.element_ty), owned.live)


@triton.jit
def _add_columns(
    sums: tl.tuple, context: _Context, positions: tl.tensor, live: tl.tensor, SPEC: tl.constexpr
) -> tl.tuple:
    scale, lines = context.scale, context.lines
    gaps, first_values = meet_columns(context.block, positions, live, SPEC)
    pointers = context.values_ptr + first_values * SPEC.channels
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
