"""The Gaussian sum and its transpose: Φ is evaluated in registers and reduced with a dot."""

import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import narrow_sum, runtime, tiles
from pcnn_triton_kernels.arguments import COUNTS, Problem, launch
from pcnn_triton_kernels.gaussians import (
    differences,
    differentiate,
    evaluate,
    load_points,
    load_scales,
    load_shifts,
    value_rows,
)
from pcnn_triton_kernels.traversal import make_probe, own_rows, walk


@runtime.launcher
def gather(values: Tensor, problem: Problem, chunk: slice | None = None) -> Tensor:
    """`[N,C] → [Q,taps,C]`, for all targets in the caller's order or for those at positions `chunk`."""
    count = problem.targets.points if chunk is None else chunk.stop - chunk.start
    out = runtime.output((count, problem.taps.total, values.shape[1]), values.dtype, values.device)
    if narrow_sum.applies(problem, values):
        launch(
            narrow_sum.narrow_sum_kernel,
            problem,
            chunk,
            True,
            tiles.for_narrow_sum(values.shape[1]),
            (values, out),
            row_taps=1,
        )
    else:
        tile = tiles.for_sum(problem, values, rows_are_targets=True)
        launch(sum_kernel, problem, chunk, True, tile, (values, out), programs_per_block=tile.channel_blocks(values))
    return out


@runtime.launcher
def scatter(values: Tensor, problem: Problem, chunk: slice | None = None, total: Tensor | None = None) -> Tensor:
    """`[Q,taps,C] → [N,C]`. A chunk of targets adds to `total`: each program owns its rows, so no atomics.

    Where the sources are too few to fill a GPU, programs also share out the taps, and their parts are added in order.
    """
    count, channels, accumulator = problem.sources.points, values.shape[2], problem.taps.sigma.dtype
    tile = tiles.for_sum(problem, values, rows_are_targets=False)
    blocks = tile.channel_blocks(values)
    if chunk is not None:
        total = problem.taps.sigma.new_zeros(count, channels) if total is None else total
        launch(sum_kernel, problem, chunk, False, tile, (values, total), programs_per_block=blocks)
        return total
    parts = tiles.tap_parts(problem.taps.total, max(count // tile.rows, 1) * blocks)
    out = runtime.output((count, channels) if parts == 1 else (count, parts, channels), accumulator, values.device)
    launch(sum_kernel, problem, None, False, tile, (values, out), programs_per_block=blocks * parts)
    return out if parts == 1 else out.sum(1)


@triton.jit(do_not_specialize=COUNTS)
def sum_kernel(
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
    CHANNEL_BLOCKS: tl.constexpr = (SPEC.channels + SPEC.channel_block - 1) // SPEC.channel_block
    channels = tl.program_id(0) % CHANNEL_BLOCKS * SPEC.channel_block + tl.arange(0, SPEC.channel_block)
    if SPEC.column_taps > 1:
        parts, part = programs_per_block // CHANNEL_BLOCKS, tl.program_id(0) % programs_per_block // CHANNEL_BLOCKS
    else:
        parts, part = 1, 0
    owned = own_rows(tl.program_id(0) // programs_per_block, rows, clouds, first, last, SPEC)
    cloud, first_point, last_point, positions, taps, live = owned
    if first_point <= last_point:
        probe, scale, _unit = make_probe(owned, rows, columns, filter, sigma_stride, first, last, reach_squared, SPEC)
        scales, unit = load_scales(filter, cloud * sigma_stride, SPEC)
        points = load_points(rows, positions, SPEC)
        shifts = load_shifts(filter[1], taps, unit, SPEC)
        own_taps = (part * SPEC.column_taps // parts, (part + 1) * SPEC.column_taps // parts)
        context = (values_ptr, channels, columns, first, points, scales, taps, shifts, filter[1], unit, own_taps)
        total = tl.zeros((SPEC.rows, SPEC.channel_block), scale.dtype)
        total = walk(total, context, probe, boxes + (column_count,), _add_columns, SPEC)

        out_rows = value_rows(rows, positions, live, first, SPEC.rows_are_targets, SPEC) * SPEC.row_taps + taps
        out = out_ptr + (out_rows * parts + part)[:, None] * SPEC.channels + channels[None, :]
        mask = live[:, None] & (channels < SPEC.channels)[None, :]
        if SPEC.is_chunk and not SPEC.rows_are_targets:
            total += tl.load(out, mask)
        tl.store(out, total.to(out_ptr.dtype.element_ty), mask)


@triton.jit
def _add_columns(
    total: tl.tensor, context: tl.tuple, positions: tl.tensor, live: tl.tensor, SPEC: tl.constexpr
) -> tl.tensor:
    values_ptr, channels, columns, first, points, scales, taps, shifts, offsets_ptr, unit, own_taps = context
    gaps = differences(points, load_points(columns, positions, SPEC), SPEC)
    first_values = value_rows(columns, positions, live, first, not SPEC.rows_are_targets, SPEC) * SPEC.column_taps
    pointers = values_ptr + first_values[:, None] * SPEC.channels + channels[None, :]
    mask = live[:, None] & (channels < SPEC.channels)[None, :]
    if SPEC.column_taps == 1:
        total = _add_tap(total, tl.load(pointers, mask, other=0), gaps, scales, shifts, taps, SPEC)
    else:
        tap = own_taps[0]
        while tap < own_taps[1]:
            values = tl.load(pointers + tap * SPEC.channels, mask, other=0)
            tap_shifts = load_shifts(offsets_ptr, taps + tap, unit, SPEC)
            total = _add_tap(total, values, gaps, scales, tap_shifts, taps + tap, SPEC)
            tap += 1
    return total


@triton.jit
def _add_tap(
    total: tl.tensor,
    values: tl.tensor,
    gaps: tl.tuple,
    scales: tl.tensor,
    shifts: tl.tuple,
    taps: tl.tensor,
    SPEC: tl.constexpr,
) -> tl.tensor:
    phi, z = evaluate(gaps, scales, shifts, SPEC)
    phi = differentiate(phi, z, taps, SPEC).to(values.dtype)
    return tl.dot(phi, values, total, input_precision=SPEC.precision, out_dtype=total.dtype)
