"""The weight products, on blocks of rows that are still in the cache of the core that summed them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.dot import PANEL_REGISTERS, Matrix, dot, dot_transposed
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.simd import REGISTER_BYTES, Pointer, lanes, load, store, transpose

_DEPTH = 256  # of a panel's part, which stays in the nearest cache
_COLUMNS = 256  # of the result's part, which stays in the next
_OUTER_ROWS = 128
_SLICE = 192  # of a weight gradient's rows, for one program
_SLICE_STRIDE = _SLICE + 16  # not a multiple of a cache's ways
_PACKED_TOGETHER = 1 << 15  # numbers
_PARTIAL_BYTES = 1 << 24


class Packed(NamedTuple):
    """A `[depth,columns]` matrix as panels of a few columns, each contiguous. With no columns, there is none."""

    data: Any
    depth: int
    columns: int


class _Strides(NamedTuple):
    """Index i is at `i // length * outer_stride + i % length * stride`."""

    length: int
    outer_stride: int
    stride: int


def pack(weight: Tensor, sums_over_taps: bool) -> Packed:
    """A `[taps,C,M]` weight with any strides, as `[taps·C,M]` or else its transpose."""
    (taps, channels, outputs), strides = weight.shape, weight.stride()
    axes = [_Strides(channels, strides[0], strides[1]), _Strides(outputs, 0, strides[2])]
    sizes = [taps * channels, outputs]
    if not sums_over_taps:
        axes.reverse()
        sizes.reverse()
    packed = Packed(launch.buffer((weight.numel(),), weight.dtype), *sizes)
    panels = -(-packed.columns * weight.element_size() // (PANEL_REGISTERS * REGISTER_BYTES))
    parts = panels * -(-packed.depth // _DEPTH)
    programs = min(-(-weight.numel() // _PACKED_TOGETHER), parts)
    launch.launch(pack_kernel, programs, programs, weight, *axes, packed, Scratch(_DEPTH + 64, torch.int64))
    return packed


@inlined
def _panel(like: Pointer) -> int:
    return PANEL_REGISTERS * lanes(like)


@inlined
def _list_places(axis: _Strides, first: int, count: int, places: Pointer) -> None:
    outer, inner = divmod(first, axis.length)
    for index in range(count):
        places[index] = outer * axis.outer_stride + inner * axis.stride
        outer, inner = (outer, inner + 1) if inner + 1 < axis.length else (outer + 1, 0)


@compiled
def pack_kernel(
    program: int, programs: int, weight: Pointer, down: _Strides, across: _Strides, packed: Packed, places: Pointer
) -> None:
    panels, layers = -(-packed.columns // _panel(weight)), -(-packed.depth // _DEPTH)
    for part in range(panels * layers * program // programs, panels * layers * (program + 1) // programs):
        first, column = part // panels * _DEPTH, part % panels * _panel(weight)
        depth, width = min(_DEPTH, packed.depth - first), min(_panel(weight), packed.columns - column)
        _list_places(down, first, depth, places)
        _list_places(across, column, width, places + _DEPTH)
        out = packed.data + (column * packed.depth + first * width)
        if across.stride == 1 and column % across.length + width <= across.length:
            for k in range(depth):
                copy(out + k * width, weight + (places[k] + places[_DEPTH]), width)
            continue
        step = lanes(weight)
        for top in range(0, depth, step):
            is_square = down.stride == 1 and top + step <= depth
            whole = width & -step if is_square and (first + top) % down.length + step <= down.length else 0
            for index in range(0, whole, step):
                transpose(out + (top * width + index), width, weight + places[top], 1, places + (_DEPTH + index))
            for index in range(whole, width):
                for k in range(top, min(top + step, depth)):
                    out[k * width + index] = weight[places[k] + places[_DEPTH + index]]


@inlined
def copy(out: Pointer, source: Pointer, count: int) -> None:
    step, index = lanes(out), 0
    while index + step <= count:
        store(out + index, load(source + index, step))
        index += step
    while index + 4 <= count:
        store(out + index, load(source + index, 4))
        index += 4
    while index < count:
        out[index] = source[index]
        index += 1


@compiled
def weigh(out: Pointer, out_rows: Pointer, values: Pointer, count: int, weight: Packed) -> None:
    """`out[out_rows] = values @ weight`, for `count` contiguous rows of values."""
    for group in range(0, weight.columns, _COLUMNS):
        for first in range(0, weight.depth, _DEPTH):
            left, depth = Matrix(values + first, weight.depth, None), min(_DEPTH, weight.depth - first)
            for column in range(group, min(group + _COLUMNS, weight.columns), _panel(out)):
                width = min(_panel(out), weight.columns - column)
                right = Matrix(weight.data + (column * weight.depth + first * width), width, None)
                dot(Matrix(out + column, weight.columns, out_rows), left, right, (count, width, depth), first > 0)


@compiled
def add_outer(total: Pointer, sums: Matrix, height: int, other: Matrix, count: int, panel: Pointer, add: bool) -> None:
    """`total += sums.T @ other`, over `count` rows of both. `total` has `height` rows, and `other` is as wide."""
    columns = other.stride
    for column in range(0, columns, _panel(total)):
        width = min(_panel(total), columns - column)
        for row in range(count):
            copy(panel + row * width, other.data + (other.rows[row] * columns + column), width)
        dot_transposed(
            Matrix(total + column, columns, None), sums, Matrix(panel, width, None), (height, width, count), add
        )


def panel_for(rows: int, dtype: torch.dtype) -> Scratch:
    return Scratch(rows * PANEL_REGISTERS * REGISTER_BYTES // dtype.itemsize, dtype)


def most_partials(total_bytes: int) -> int:
    """How many parts of a weight gradient may exist at once. Their number never depends on the threads."""
    return max(_PARTIAL_BYTES // total_bytes, 1)


def outer(sums: Tensor, other: Tensor, order: Tensor) -> Tensor:
    """`Σ_q sums[q,tap,c] other[order[q],m]`."""
    (count, taps, channels), columns = sums.shape, other.shape[1]
    height = taps * channels
    slices, blocks = -(-height // _SLICE), -(-count // _OUTER_ROWS)
    parts = min(-(-64 // slices), -(-blocks // 4), most_partials(height * columns * sums.element_size()))
    partials = launch.buffer((taps, channels, columns) if parts == 1 else (parts, taps, channels, columns), sums.dtype)
    scratch = Scratch(_OUTER_ROWS * _SLICE_STRIDE, sums.dtype), panel_for(_OUTER_ROWS, sums.dtype)
    launch.launch(outer_kernel, parts * slices, parts, (count, height, columns), sums, other, order, partials, *scratch)
    return partials if parts == 1 else partials.sum(0)


@compiled
def outer_kernel(
    program: int,
    parts: int,
    shape: tuple[int, int, int],
    sums: Pointer,
    other: Pointer,
    order: Pointer,
    partials: Pointer,
    block: Pointer,
    panel: Pointer,
) -> None:
    count, all_rows, columns = shape
    part, top = program % parts, program // parts * _SLICE
    begin, end, height = count * part // parts, count * (part + 1) // parts, min(_SLICE, all_rows - top)
    total = partials + (part * all_rows + top) * columns
    for first in range(begin, end, _OUTER_ROWS):
        rows = min(_OUTER_ROWS, end - first)
        for row in range(rows):
            copy(block + row * _SLICE_STRIDE, sums + ((first + row) * all_rows + top), height)
        left, right = Matrix(block, _SLICE_STRIDE, None), Matrix(other, columns, order + first)
        add_outer(total, left, height, right, rows, panel, first > begin)
