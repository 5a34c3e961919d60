"""The Gaussian sum and its transpose: Φ is evaluated in registers and reduced with a dot."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import narrow_sum, runtime, tiles
from pcnn_triton_kernels.arguments import COUNTS, Arrays, Problem, launch
from pcnn_triton_kernels.gaussians import Block, differentiate, evaluate, load_block, meet_columns, own_value_rows
from pcnn_triton_kernels.products import add_product
from pcnn_triton_kernels.traversal import make_probe, own_rows, walk


class _Context(NamedTuple):
    block: Block
    values_ptr: Any
    channels: Any
    first_tap: Any  # of the columns' taps that this program sums
    end_tap: Any


@runtime.launcher
def gather(values: Tensor, problem: Problem, chunk: slice | None = None) -> Tensor:
    """`[N,C] → [Q,taps,C]`, for all targets in the caller's order or for those at positions `chunk`."""
    count = problem.targets.size if chunk is None else chunk.stop - chunk.start
    out = runtime.output((count, problem.taps.total, values.shape[1]), values.dtype, values.device)
    if narrow_sum.applies(problem, values):
        tile = tiles.for_narrow_sum(values.shape[1])
        launch(narrow_sum.narrow_sum_kernel, problem, chunk, True, tile, (values, out), row_taps=1)
    else:
        tile = tiles.for_sum(problem.taps, problem.has_residual, values, rows_are_targets=True)
        launch(sum_kernel, problem, chunk, True, tile, (values, out), programs_per_block=tile.channel_blocks(values))
    return out


@runtime.launcher
def scatter(values: Tensor, problem: Problem, chunk: slice | None = None, total: Tensor | None = None) -> Tensor:
    """`[Q,taps,C] → [N,C]`. A chunk of targets adds to `total`: each program owns its rows, so no atomics.

    Where the sources are too few to fill a GPU, programs also share out the taps, and their parts are added in order.
    """
    count, channels, accumulator = problem.sources.size, values.shape[2], problem.taps.sigma.dtype
    tile = tiles.for_sum(problem.taps, problem.has_residual, values, rows_are_targets=False)
    blocks = tile.channel_blocks(values)
    if chunk is not None:
        total = problem.taps.sigma.new_zeros(count, channels) if total is None else total
        launch(sum_kernel, problem, chunk, False, tile, (values, total), programs_per_block=blocks)
        return total
    parts = tiles.tap_parts(problem.taps.total // tile.line, max(count // tile.rows, 1) * blocks)
    out = runtime.output((count, channels) if parts == 1 else (count, parts, channels), accumulator, values.device)
    launch(sum_kernel, problem, None, False, tile, (values, out), programs_per_block=blocks * parts)
    return out if parts == 1 else out.sum(1)


@triton.jit(do_not_specialize=COUNTS)
def sum_kernel(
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
    CHANNEL_BLOCKS: tl.constexpr = (SPEC.channels + SPEC.channel_block - 1) // SPEC.channel_block
    channels = tl.program_id(0) % CHANNEL_BLOCKS * SPEC.channel_block + tl.arange(0, SPEC.channel_block)
    if SPEC.column_taps > 1:
        parts, part = programs_per_block // CHANNEL_BLOCKS, tl.program_id(0) % programs_per_block // CHANNEL_BLOCKS
    else:
        parts, part = 1, 0
    owned = own_rows(tl.program_id(0) // programs_per_block, arrays.rows, clouds, first, last, SPEC)
    if owned.first_point <= owned.last_point:
        probe = make_probe(owned, arrays, sigma_stride, first, last, column_count, reach_squared, SPEC)
        block = load_block(owned, arrays, sigma_stride, first, SPEC)
        first_tap, end_tap = part * SPEC.column_taps // parts, (part + 1) * SPEC.column_taps // parts
        context = _Context(block, values_ptr, channels, first_tap, end_tap)
        # A target has a sum for each tap of its line, and a source has one for them all.
        SUMS: tl.constexpr = SPEC.line if SPEC.rows_are_targets else 1
        totals: tl.tuple = ()
        for _step in tl.static_range(SUMS):
            totals = totals + (tl.zeros((SPEC.rows, SPEC.channel_block), probe.scale.dtype),)
        totals = walk(totals, context, probe, _add_columns, SPEC)

        out_rows = own_value_rows(owned, arrays, first, SPEC)
        out = out_ptr + (out_rows * parts + part)[:, None] * (SUMS * SPEC.channels) + channels[None, :]
        mask = owned.live[:, None] & (channels < SPEC.channels)[None, :]
        for step in tl.static_range(SUMS):
            total = totals[step]
            if SPEC.is_chunk and not SPEC.rows_are_targets:
                total += tl.load(out, mask)
            tl.store(out + step * SPEC.channels, total.to(out_ptr.dtype.element_ty), mask)


@triton.jit
def _add_columns(
    totals: tl.tuple, context: _Context, positions: tl.tensor, live: tl.tensor, SPEC: tl.constexpr
) -> tl.tuple:
    block, channels = context.block, context.channels
    WIDTH: tl.constexpr = SPEC.channels if SPEC.rows_are_targets else SPEC.line * SPEC.channels
    gaps, first_values = meet_columns(block, positions, live, SPEC)
    pointers = context.values_ptr + first_values[:, None] * WIDTH + channels[None, :]
    mask = live[:, None] & (channels < SPEC.channels)[None, :]
    if SPEC.column_taps == 1:
        totals = _add_line(totals, pointers, mask, block, gaps, 0, SPEC)
    else:
        tap = context.first_tap
        while tap < context.end_tap:
            totals = _add_line(totals, pointers + tap * WIDTH, mask, block, gaps, tap, SPEC)
            tap += 1
    return totals


@triton.jit
def _add_line(
    totals: tl.tuple,
    pointers: tl.tensor,
    mask: tl.tensor,
    block: Block,
    gaps: tl.tuple,
    tap: tl.tensor,
    SPEC: tl.constexpr,
) -> tl.tuple:
    values: tl.tuple = ()  # all loaded before any is used, so that their waits overlap
    for step in tl.static_range(1 if SPEC.rows_are_targets else SPEC.line):
        values = values + (tl.load(pointers + step * SPEC.channels, mask, other=0),)
    phis, z = evaluate(block, gaps, tap, SPEC)
    updated: tl.tuple = ()
    for step in tl.static_range(SPEC.line):
        phi = differentiate(phis[step], z, block.taps + tap, SPEC).to(values[0].dtype)
        if SPEC.rows_are_targets:
            updated = updated + (add_product(totals[step], phi, values[0], SPEC.precision),)
        else:
            totals = (add_product(totals[0], phi, values[step], SPEC.precision),)
    if SPEC.rows_are_targets:
        totals = updated
    return totals
