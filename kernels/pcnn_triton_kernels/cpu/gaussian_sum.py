"""The Gaussian sum and its transpose, with lookup, Gaussians, reduction and weight products in one pass."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch, products
from pcnn_triton_kernels.cpu.dot import Matrix, over_neighbours, over_taps
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.products import Packed, add_outer, copy, weigh
from pcnn_triton_kernels.cpu.search import LEAF, ROW, Problem, Span, Work, prepare, span_of, work_for
from pcnn_triton_kernels.cpu.simd import Pointer, lanes
from pcnn_triton_kernels.cpu.traversal import Piece, list_near_targets, share_sources, visiting

_ROW_STEP = 48  # whole leaves, and whole tiles of the products
_LARGEST_BLOCK = 4 * _ROW_STEP
_CACHED_BYTES = 1 << 18
_PROGRAMS = 64  # enough for as many cores


class _Sums(NamedTuple):
    """A block's `[taps,C]` sums, and the sources' values. Row r's are at `data + rows[r] * taps * channels`."""

    data: Pointer
    rows: Pointer
    taps: int
    values: Pointer
    channels: int


class _Block(NamedTuple):
    """A thread's buffers for the targets that it works on at once."""

    size: int
    positions: Any
    rows: Any
    sums: Any
    values: Any  # the rows that a weight product reads


class _Gather(NamedTuple):
    """`values` stands in for an array that is not wanted, so that one compiled kernel serves every use."""

    values: Any
    channels: int
    keeps_sums: bool
    sums: Any
    weight: Packed
    out: Any


class _Outer(NamedTuple):
    """Each program's part of `Σ_q sums[q,tap,c] other[q,m]`. With no columns, there is none."""

    partials: Any
    other: Any
    columns: int


def _block(size: int, row_size: int, values: Scratch) -> _Block:
    indices = Scratch(size, torch.int64)
    return _Block(size, indices, indices, Scratch(size * row_size, values.dtype), values)


def _block_rows(count: int, programs: int, row_bytes: int, weight_bytes: int) -> int:
    """A block's sums stay in cache, unless the weight does not: each block reads all of that."""
    most = _LARGEST_BLOCK if weight_bytes > _CACHED_BYTES else min(_CACHED_BYTES // row_bytes, _LARGEST_BLOCK)
    blocks = -(-count // (max(most // _ROW_STEP, 1) * _ROW_STEP * programs)) * programs
    return -(-count // (blocks * LEAF)) * LEAF


def can_fuse_outer(problem: Problem, values: Tensor, other: Tensor) -> bool:
    """Whether there is room for each program to keep its own part of the weight's gradient."""
    size = problem.taps * values.shape[1] * other.shape[1] * values.element_size()
    return products.most_partials(size) >= _PROGRAMS


def gather(
    values: Tensor,
    problem: Problem,
    chunk: slice | None,
    sums: Tensor | None = None,
    weight: Packed | None = None,
    out: Tensor | None = None,
    other: Tensor | None = None,
) -> Tensor | None:
    """Sum `[N,C]` values at all the targets, or at the positions `chunk`, and use the sums in up to three ways.

    They fill `sums`, in the caller's order or else the chunk's. Times `weight`, they fill their rows of `out`. With
    `[Q,M]` other values, they give the `[taps,C,M]` result. The last two need a chunk.
    """
    span, taps, channels, dtype = span_of(problem, chunk), problem.taps, values.shape[1], values.dtype
    count = span.end - span.begin
    row_bytes = taps * channels * dtype.itemsize
    weight_bytes = row_bytes * weight.columns if weight else 0
    if other is None:
        size = _block_rows(count, torch.get_num_threads(), row_bytes, weight_bytes)
        programs = -(-count // size)
        outer = _Outer(values, values, 0)
    else:
        size = _block_rows(count, 4, row_bytes, weight_bytes)
        programs = min(-(-count // size), products.most_partials(row_bytes * other.shape[1]))
        programs = min(programs, max(_PROGRAMS, count // 4096))
        outer = _Outer(launch.buffer((programs, taps, channels, other.shape[1]), dtype), other, other.shape[1])
    block = _block(size, taps * channels if sums is None else 0, products.panel_for(size, dtype))
    kept, out = values if sums is None else sums, values if out is None else out
    arrays = _Gather(values, channels, sums is not None, kept, weight or Packed(values, 0, 0), out)
    launch.launch(gather_kernel, programs, programs, span, arrays, outer, problem, work_for(problem), block)
    return None if other is None else outer.partials.sum(0)


@inlined
def _add_neighbours(sums: _Sums, work: Work, piece: Piece) -> None:
    out = Matrix(sums.data + sums.rows[piece.row] * sums.taps * sums.channels, sums.channels, None)
    phi, values = Matrix(work.phi + piece.first, ROW, None), Matrix(sums.values, sums.channels, work.rows + piece.first)
    over_neighbours(out, phi, values, (sums.taps, sums.channels, piece.size), not piece.is_first)


_gather_block = visiting(_add_neighbours)


@compiled
def gather_kernel(
    program: int, programs: int, span: Span, arrays: _Gather, outer: _Outer, problem: Problem, work: Work, block: _Block
) -> None:
    begin, end, is_chunk = span
    values, channels, taps, order = arrays.values, arrays.channels, problem.taps, problem.targets.order
    row_size, blocks = taps * channels, -(-(end - begin) // block.size)
    prepare(problem, work)
    padding = max(lanes(values) // (channels & -channels), 1)  # what the narrowest tile takes at once
    first_block = blocks * program // programs
    for number in range(first_block, blocks * (program + 1) // programs):
        first = begin + number * block.size
        count = min(block.size, end - first)
        for row in range(count):
            block.positions[row] = first + row
            block.rows[row] = row if is_chunk else order[first + row]
        sums = arrays.sums + ((first - begin) * row_size if is_chunk else 0) if arrays.keeps_sums else block.sums
        state = _Sums(sums, block.rows, taps, values, channels)
        _gather_block(problem, work, block.positions, count, 0, problem.sources.count, padding, state)
        weigh(arrays.out, order + first, sums, count, arrays.weight)
        total = outer.partials + program * row_size * outer.columns
        other = Matrix(outer.other, outer.columns, order + first)
        add_outer(total, Matrix(sums, row_size, None), row_size, other, count, block.values, number > first_block)


def scatter(values: Tensor, weight: Packed | None, problem: Problem, chunk: slice | None, total: Tensor) -> None:
    """Add to the `[N,C]` total the transposed sum of `[rows,taps,C]` values, or of `[Q,M]` ones times `weight`."""
    span = span_of(problem, chunk)
    bounds, channels = share_sources(problem, span), total.shape[1]
    row_size, programs = problem.taps * channels, bounds.shape[0] - 1
    weight = weight or Packed(values, 0, 0)
    row_bytes = row_size * values.element_size()
    size = _block_rows(-(-(span.end - span.begin) // programs), 1, row_bytes, row_bytes * weight.depth)
    block = _block(size, weight.columns, Scratch(size * weight.depth, values.dtype))
    launch.launch(
        scatter_kernel, programs, bounds, span, values, total, channels, weight, problem, work_for(problem), block
    )


@inlined
def _add_to_neighbours(sums: _Sums, work: Work, piece: Piece) -> None:
    spread = Matrix(sums.data + sums.rows[piece.row] * sums.taps * sums.channels, sums.channels, None)
    phi, out = Matrix(work.phi + piece.first, ROW, None), Matrix(sums.values, sums.channels, work.rows + piece.first)
    over_taps(out, phi, spread, (piece.size, sums.channels, sums.taps), True)


_scatter_block = visiting(_add_to_neighbours)


@compiled
def scatter_kernel(
    program: int,
    bounds: Pointer,
    span: Span,
    values: Pointer,
    total: Pointer,
    channels: int,
    weight: Packed,
    problem: Problem,
    work: Work,
    block: _Block,
) -> None:
    begin, end, is_chunk = span
    first, last, order = bounds[program], bounds[program + 1], problem.targets.order
    taps, position = problem.taps, begin
    prepare(problem, work)
    while first < last:
        count, position = list_near_targets(problem, work, block.positions, block.size, position, end, first, last)
        if not count:
            break
        for row in range(count):
            own = block.positions[row] - begin if is_chunk else order[block.positions[row]]
            block.rows[row] = row if weight.columns else own
            copy(block.values + row * weight.depth, values + own * weight.depth, weight.depth)
        weigh(block.sums, block.rows, block.values, count, weight)
        state = _Sums(block.sums if weight.columns else values, block.rows, taps, total, channels)
        _scatter_block(problem, work, block.positions, count, first, last, 1, state)
