"""The geometry gradient: sums of `F = Σ_c left[q,tap,c] right[i,c] ∂Φ/∂v`, for taps without derivatives."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime, tiles
from pcnn_triton_kernels.arguments import COUNTS, Arrays, Problem, launch
from pcnn_triton_kernels.gaussians import Block, bounded, evaluate, load_block, meet_columns, own_value_rows
from pcnn_triton_kernels.products import add_product
from pcnn_triton_kernels.traversal import EXP2_UNIT, make_probe, own_rows, walk


class _Context(NamedTuple):
    block: Block
    row_values: Any  # a pointer for each row
    column_values_ptr: Any


@runtime.launcher
def on_targets(left: Tensor, right: Tensor, problem: Problem, chunk: slice | None) -> Tensor:
    """`[Q,taps,D+1]`: F summed over the sources, then `F·(y - x)/(σ·width)` likewise."""
    out = runtime.output((*left.shape[:2], problem.taps.offsets.shape[1] + 1), problem.taps.sigma.dtype, left.device)
    launch(forces_kernel, problem, chunk, True, tiles.for_forces(left), (left, right, out))
    return out


@runtime.launcher
def add_on_sources(left: Tensor, right: Tensor, problem: Problem, chunk: slice | None, total: Tensor) -> None:
    """Add F, summed over the targets and taps, to the `[N,D]` total."""
    launch(forces_kernel, problem, chunk, False, tiles.for_forces(left), (right, left, total))


@triton.jit(do_not_specialize=COUNTS)
def forces_kernel(
    row_values_ptr: tl.tensor,
    column_values_ptr: tl.tensor,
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
        out_rows = own_value_rows(owned, arrays, first, SPEC)
        block = load_block(owned, arrays, sigma_stride, first, SPEC)
        context = _Context(block, row_values_ptr + out_rows * SPEC.channels, column_values_ptr)
        # Σ E·z by axis, then Σ E·|z|². Columns are reduced once, after the walk.
        moments: tl.tuple = ()
        for _index in tl.static_range(SPEC.dims + 1 if SPEC.rows_are_targets else SPEC.dims):
            moments = moments + (tl.zeros((SPEC.rows, SPEC.columns), probe.scale.dtype),)
        moments = walk(moments, context, probe, _add_columns, SPEC)

        out, live = out_ptr + out_rows * len(moments), owned.live
        dilation = tl.sum(moments[len(moments) - 1], 1)
        for axis in tl.static_range(SPEC.dims):
            moment = tl.sum(moments[axis], 1)
            dilation += moment * block.shifts[axis]
            force = moment * (-1 / EXP2_UNIT)
            if not SPEC.rows_are_targets:
                force += tl.load(out + axis, live)
            tl.store(out + axis, force, live)
        if SPEC.rows_are_targets:
            tl.store(out + SPEC.dims, dilation * (-1 / (EXP2_UNIT * EXP2_UNIT)), live)


@triton.jit
def _add_columns(
    moments: tl.tuple, context: _Context, positions: tl.tensor, live: tl.tensor, SPEC: tl.constexpr
) -> tl.tuple:
    block = context.block
    gaps, first_values = meet_columns(block, positions, live, SPEC)
    for tap in range(SPEC.column_taps):
        column_values = context.column_values_ptr + (first_values + tap) * SPEC.channels
        energy = _pair_products(context.row_values, column_values, live, block.scale.dtype, SPEC)
        phis, z = evaluate(block, gaps, tap, SPEC)
        energy *= phis[0]
        updated: tl.tuple = ()
        second = moments[len(moments) - 1]
        for axis in tl.static_range(SPEC.dims):
            along = bounded(z[axis])
            updated = updated + (moments[axis] + energy * along,)
            second += energy * along * along
        if SPEC.rows_are_targets:
            updated = updated + (second,)
        moments = updated
    return moments


@triton.jit
def _pair_products(
    row_values: tl.tensor, column_values: tl.tensor, live: tl.tensor, DTYPE: tl.constexpr, SPEC: tl.constexpr
) -> tl.tensor:
    """`Σ_c row_values[r][c] · column_values[k][c]`, and 0 in dead columns."""
    if SPEC.channels == 1:
        # The density's gradient comes this way, and must not be rounded to TF32.
        products = tl.load(row_values).to(DTYPE)[:, None] * tl.load(column_values, live, other=0).to(DTYPE)[None, :]
    else:
        products = tl.zeros((SPEC.rows, SPEC.columns), DTYPE)
        for begin in range(0, SPEC.channels, SPEC.channel_block):
            channels = begin + tl.arange(0, SPEC.channel_block)
            exists = channels < SPEC.channels
            left = tl.load(row_values[:, None] + channels[None, :], exists[None, :], other=0)
            right = tl.load(column_values[None, :] + channels[:, None], exists[:, None] & live[None, :], other=0)
            products = add_product(products, left, right, SPEC.precision)
    return products
