"""The geometry gradient: sums of `F = Σ_c left[q,tap,c] right[i,c] ∂Φ/∂v`, for taps without derivatives."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.dot import Matrix, over_channels
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.gaussians import shifted
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.search import EXP2_UNIT, ROW, Problem, Span, Work, prepare, span_of, work_for
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, fma, full, lanes, load, store, total, transpose
from pcnn_triton_kernels.cpu.traversal import Piece, list_near_targets, share_sources, visiting

_BLOCK = 64  # targets


class _Job(NamedTuple):
    left: Any  # [rows,taps,C]
    right: Any  # [N,C]
    out: Any  # [rows,taps,D+1] or [N,D]
    taps: int
    channels: int
    dims: int
    is_on_targets: bool
    positions: Any
    rows: Any  # of `left`, for each of the block's targets
    columns: Any  # [C,ROW]: the neighbours' values
    products: Any  # [taps,ROW]: with the target's


def on_targets(left: Tensor, right: Tensor, problem: Problem, chunk: slice | None) -> Tensor:
    """`[rows,taps,D+1]`: F summed over the sources, then `F·(y - x)/(σ·width)` likewise."""
    out = launch.buffer((*left.shape[:2], problem.dims + 1), left.dtype)
    _run(left, right, out, problem, span_of(problem, chunk), None)
    return out


def add_on_sources(left: Tensor, right: Tensor, problem: Problem, chunk: slice | None, total: Tensor) -> None:
    """Add F, summed over the targets and taps, to the `[N,D]` total."""
    span = span_of(problem, chunk)
    _run(left, right, total, problem, span, share_sources(problem, span))


def _run(left: Tensor, right: Tensor, out: Tensor, problem: Problem, span: Span, bounds: Tensor | None) -> None:
    (count, taps, channels), indices = left.shape, Scratch(_BLOCK, torch.int64)
    scratch = indices, indices, Scratch(channels * ROW, left.dtype), Scratch(taps * ROW, left.dtype)
    job = _Job(left, right, out, taps, channels, problem.dims, bounds is None, *scratch)
    programs = -(-count // _BLOCK) if bounds is None else bounds.shape[0] - 1
    bounds = problem.sources.ptr if bounds is None else bounds  # unread, but of the same type
    launch.launch(forces_kernel, programs, bounds, span, job, problem, work_for(problem))


@inlined
def _energy(job: _Job, work: Work, piece: Piece, tap: int, first: int) -> Lanes:
    step = lanes(work.phi)
    return load(job.products + (tap * ROW + first - piece.first), step) * load(work.phi + (tap * ROW + first), step)


@inlined
def _sum_over_neighbours(job: _Job, work: Work, piece: Piece, out: Pointer) -> None:
    for tap in range(job.taps):
        along_x = along_y = along_z = dilation = full(work.phi, 0.0)
        for first in range(piece.first, piece.first + piece.size, lanes(work.phi)):
            energy = _energy(job, work, piece, tap, first)
            x, y, z = shifted(work, first, tap, 0), shifted(work, first, tap, 1), shifted(work, first, tap, 2)
            along_x, along_y, along_z = fma(energy, x, along_x), fma(energy, y, along_y), fma(energy, z, along_z)
            dilation = fma(energy, fma(x, x, fma(y, y, z * z)), dilation)
        shift, own = work.shifts + 3 * tap, out + tap * (job.dims + 1)
        dilation = fma(along_x, shift[0], fma(along_y, shift[1], fma(along_z, shift[2], dilation)))
        if piece.is_first:
            own[0] = own[1] = own[2] = own[job.dims] = 0
        own[0] += total(along_x * (-1 / EXP2_UNIT))
        own[1] += total(along_y * (-1 / EXP2_UNIT))
        own[2] += total(along_z * (-1 / EXP2_UNIT))  # 0 in 2-D
        own[job.dims] += total(dilation * (-1 / EXP2_UNIT**2))


@inlined
def _sum_over_taps(job: _Job, work: Work, piece: Piece) -> None:
    for first in range(piece.first, piece.first + piece.size, lanes(work.phi)):
        along_x = along_y = along_z = full(work.phi, 0.0)
        for tap in range(job.taps):
            energy = _energy(job, work, piece, tap, first)
            along_x = fma(energy, shifted(work, first, tap, 0), along_x)
            along_y = fma(energy, shifted(work, first, tap, 1), along_y)
            along_z = fma(energy, shifted(work, first, tap, 2), along_z)
        # These differences are no longer needed.
        store(work.gaps + first, along_x * (-1 / EXP2_UNIT))
        store(work.gaps + (ROW + first), along_y * (-1 / EXP2_UNIT))
        store(work.gaps + (2 * ROW + first), along_z * (-1 / EXP2_UNIT))
    for index in range(piece.first, piece.first + piece.size):
        for axis in range(job.dims):
            job.out[work.rows[index] * job.dims + axis] += work.gaps[axis * ROW + index]


@inlined
def _add_piece(job: _Job, work: Work, piece: Piece) -> None:
    step, own = lanes(work.phi), job.rows[piece.row] * job.taps
    padded, whole = (piece.size + step - 1) & -step, job.channels & -step
    for first in range(0, padded, step):
        rows = work.rows + (piece.first + first)
        for channel in range(0, whole, step):
            transpose(job.columns + (channel * ROW + first), ROW, job.right + channel, job.channels, rows)
        for channel in range(whole, job.channels):
            for lane in range(step):
                job.columns[channel * ROW + first + lane] = job.right[rows[lane] * job.channels + channel]
    left, right = Matrix(job.left + own * job.channels, job.channels, None), Matrix(job.columns, ROW, None)
    over_channels(Matrix(job.products, ROW, None), left, right, (job.taps, padded, job.channels), False)
    if job.is_on_targets:
        _sum_over_neighbours(job, work, piece, job.out + own * (job.dims + 1))
    else:
        _sum_over_taps(job, work, piece)


_visit = visiting(_add_piece)


@compiled
def forces_kernel(program: int, bounds: Pointer, span: Span, job: _Job, problem: Problem, work: Work) -> None:
    begin, end, is_chunk = span
    if job.is_on_targets:
        position, first, last = begin + program * _BLOCK, 0, problem.sources.count
        end = min(position + _BLOCK, end)
    else:
        position, first, last = begin, bounds[program], bounds[program + 1]
    prepare(problem, work)
    while first < last and position < end:
        if job.is_on_targets:
            count = end - position
            for row in range(count):
                job.positions[row] = position + row
            position = end
        else:
            count, position = list_near_targets(problem, work, job.positions, _BLOCK, position, end, first, last)
            if not count:
                break
        for row in range(count):
            job.rows[row] = job.positions[row] - begin if is_chunk else problem.targets.order[job.positions[row]]
        _visit(problem, work, job.positions, count, first, last, lanes(work.phi), job)
