"""Small matrix products, with a tile of the result held in registers. Every heavy loop on the CPU is one of these.

A tile narrower than a register fills it by taking several consecutive numbers of the left matrix at once, so no
channel count needs padding.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pcnn_triton_kernels.cpu.simd import (
    HAS_AVX512,
    I64,
    REGISTER_BYTES,
    Pointer,
    emit_call,
    emit_load,
    emit_prefetch,
    emit_shuffle,
    emit_store,
    native_lanes,
)


class Matrix(NamedTuple):
    """Row r begins at `data + stride * r`, or at `data + stride * rows[r]`."""

    data: Pointer
    stride: Any
    rows: Pointer  # or None


Tiles = dict[int, tuple[int, ...]]
"""For each width in registers, the heights to try in turn. Tiles narrower than a register are under 0."""


def _product(tiles: Tiles, is_transposed: bool, is_padded: bool) -> Any:
    """`f(out, a, b, (rows, columns, depth), add)`: `out = a @ b`, or `out += a @ b` if `add` is set.

    If `is_transposed`, `a` is stored as `[depth, rows]`. If `is_padded`, `a`'s stored rows may be read up to the next
    whole register; along the depth they must then hold zeros, and `b` must have rows to match.
    """

    def resolve(_: Any, out: Any, a: Any, b: Any, shape: Any, add: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            matrices = [_Matrix(context, builder, *pair, is_padded) for pair in zip(values, (out, a, b), strict=False)]
            sizes = cgutils.unpack_tuple(builder, values[3])
            _Product(builder, matrices, sizes, values[4], is_transposed, is_padded).emit(tiles)

        return types.void(out, a, b, types.UniTuple(types.int64, 3), types.boolean), emit

    return intrinsic(resolve)


class _Matrix:
    def __init__(self, context: Any, builder: Any, value: Any, kind: Any, has_fixed_stride: bool) -> None:
        self._builder, self._has_fixed_stride = builder, has_fixed_stride
        self._data, self.stride, rows = cgutils.unpack_tuple(builder, value)
        self._rows = None if kind[2] == types.none else rows
        self.element, self.lanes = context.get_value_type(kind[0].dtype), native_lanes(kind[0].dtype)

    def address(self, row: Any, column: Any) -> Any:
        builder = self._builder
        if self._rows is not None:
            row = builder.sext(builder.load(builder.gep(self._rows, [row])), I64)
        return builder.gep(builder.gep(self._data, [column]), [builder.mul(row, self.stride)])

    def row(self, row: Any) -> Any:
        """Unless the stride is a constant, LLVM would derive each row's address from the last's at every step."""
        address = self.address(row, I64(0))
        if self._has_fixed_stride:
            return address
        return self._builder.asm(ir.FunctionType(address.type, [address.type]), "", "=r,0", [address], False)

    def load(self, row: Any, column: Any, count: int) -> Any:
        return emit_load(self._builder, self.address(row, column), self.element, count)


class _Product:
    """Writes the loops. Python's own loops here unroll, and `_steps` makes one that runs."""

    def __init__(self, builder: Any, matrices: Any, sizes: Any, add: Any, is_transposed: bool, is_padded: bool) -> None:
        self._builder, self._add, self._is_transposed, self._is_padded = builder, add, is_transposed, is_padded
        self._out, self._a, self._b = matrices
        self._rows, self._columns, self._depth = sizes
        self._lanes = self._out.lanes

    def emit(self, tiles: Tiles) -> None:
        widths = [(registers * self._lanes, heights) for registers, heights in tiles.items() if registers]
        widths += [(self._lanes >> shift, tiles[0]) for shift in range(1, self._lanes.bit_length()) if 0 in tiles]
        next_column = self._counter()
        for width, heights in widths:
            with self._steps(next_column, self._columns, width) as column:
                next_row = self._counter()
                for height in heights:
                    is_last = height == heights[-1]
                    group = max(self._lanes // width, 1)
                    if self._is_transposed and is_last and not self._is_padded:
                        group = 1
                    rows = height * group if self._is_transposed else height
                    with self._steps(next_row, self._rows, rows, round_up=is_last) as row:
                        self._tile(row, column, height, width, group, may_overhang=is_last and rows > 1)

    def _counter(self) -> Any:
        return cgutils.alloca_once_value(self._builder, I64(0))

    def _plus(self, index: Any, step: int) -> Any:
        return self._builder.add(index, I64(step), flags=["nsw"])

    @contextlib.contextmanager
    def _steps(self, counter: Any, end: Any, step: int, round_up: bool = False) -> Iterator[Any]:
        """Advance the counter while a whole step fits, or a part of one."""
        builder = self._builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = builder.load(counter)
        builder.cbranch(builder.icmp_signed("<=", self._plus(index, 1 if round_up else step), end), body, after)
        builder.position_at_end(body)
        yield index
        builder.store(self._plus(index, step), counter)
        no_unrolling = builder.module.add_metadata(["llvm.loop.unroll.disable"])
        loop = ir.MDValue(builder.module, [no_unrolling], name=str(len(builder.module.metadata)))
        loop.operands = (loop, no_unrolling)
        builder.branch(test).set_metadata("llvm.loop", loop)
        builder.position_at_end(after)

    def _tile(self, row: Any, column: Any, height: int, width: int, group: int, may_overhang: bool) -> None:
        """A register holds `group` partial results for each of its columns, side by side."""
        builder, part = self._builder, min(width, self._lanes)
        columns = [self._plus(column, first) for first in range(0, width, part)]
        rows = [self._plus(row, index * (group if self._is_transposed else 1)) for index in range(height)]
        if may_overhang and not (self._is_transposed and self._is_padded):
            last = self._plus(self._rows, -1)
            rows = [builder.select(builder.icmp_signed("<", index, last), index, last) for index in rows]
        zero = ir.Constant(ir.VectorType(self._out.element, part * group), None)
        if not (self._is_padded or may_overhang) and group == 1:  # a weight product's result may be far from the core
            for index, first in itertools.product(rows, columns[:: 64 // REGISTER_BYTES]):
                emit_prefetch(builder, self._out.address(index, first))
        step = self._counter()
        sums = self._accumulate([[zero] * len(columns) for _ in rows], rows, columns, group, step)
        if group > 1:
            sums = [[vector] for vector in self._by_row([line[0] for line in sums], width, group)]
            if not self._is_transposed:
                sums = sums[:height] if self._is_padded else self._accumulate(sums[:height], rows, columns, 1, step)
        self._write(sums, row, columns, may_overhang)

    def _accumulate(self, start: list[list[Any]], rows: list[Any], columns: list[Any], group: int, step: Any) -> Any:
        builder, count = self._builder, start[0][0].type.count
        sums = [[cgutils.alloca_once_value(builder, value) for value in line] for line in start]
        depth = 1 if self._is_transposed else group
        starts = [self._a.address(I64(0), row) if self._is_transposed else self._a.row(row) for row in rows]
        with self._steps(step, self._depth, depth, round_up=self._is_padded) as k:
            along = builder.mul(k, self._a.stride) if self._is_transposed else k

            @functools.cache
            def left(index: int) -> Any:
                numbers = emit_load(builder, builder.gep(starts[index], [along]), self._a.element, group)
                return emit_shuffle(builder, numbers, numbers, list(range(group)) * (count // group))

            @functools.cache
            def right(index: int) -> Any:
                return self._right(k, columns[index], count // group, group)

            # The shorter side stays in registers while the longer one passes through one.
            cells = list(itertools.product(range(len(rows)), range(len(columns))))
            for i, j in sorted(cells, key=lambda cell: cell[1]) if len(rows) < len(columns) else cells:
                builder.store(emit_call(builder, "fmuladd", left(i), right(j), builder.load(sums[i][j])), sums[i][j])
        return [[builder.load(cell) for cell in line] for line in sums]

    def _right(self, k: Any, column: Any, width: int, group: int) -> Any:
        builder = self._builder
        parts = [
            self._b.load(self._plus(k, index), column, width) for index in range(1 if self._is_transposed else group)
        ]
        distinct = len(parts)
        while len(parts) > 1:
            parts = [emit_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in _pairs(parts)]
        order = (member % distinct * width + lane for lane in range(width) for member in range(group))
        return emit_shuffle(builder, parts[0], parts[0], order)

    def _by_row(self, sums: list[Any], width: int, group: int) -> list[Any]:
        """From registers of interleaved partial results to one vector for each row."""
        builder, lanes = self._builder, self._lanes
        if self._is_transposed:
            sums = [emit_shuffle(builder, v, v, sorted(range(lanes), key=lambda lane: lane % group)) for v in sums]
        else:
            for _ in range(group.bit_length() - 1):
                sums = [
                    builder.fadd(*(emit_shuffle(builder, a, b, range(first, 2 * lanes, 2)) for first in (0, 1)))
                    for a, b in _pairs(sums)
                ]
        return [
            emit_shuffle(builder, v, v, range(first, first + width)) for v in sums for first in range(0, lanes, width)
        ]

    def _write(self, sums: list[list[Any]], row: Any, columns: list[Any], may_overhang: bool) -> None:
        builder = self._builder
        nowhere = builder.bitcast(cgutils.alloca_once(builder, sums[0][0].type), self._out.element.as_pointer())
        with builder.if_else(self._add) as branches:
            for adds, branch in zip((True, False), branches, strict=True):
                with branch:
                    for index, line in enumerate(sums):
                        exists = builder.icmp_signed("<", self._plus(row, index), self._rows)
                        own = self._plus(row, index)
                        first = self._out.address(builder.select(exists, own, row) if may_overhang else own, columns[0])
                        for number, vector in enumerate(line):
                            address = builder.gep(first, [I64(number * vector.type.count)])
                            address = builder.select(exists, address, nowhere) if may_overhang else address
                            if adds:
                                earlier = emit_load(builder, address, self._out.element, vector.type.count)
                                vector = builder.fadd(earlier, vector)
                            emit_store(builder, address, vector)


def _pairs(items: list[Any]) -> list[tuple[Any, Any]]:
    """An odd last item pairs with itself."""
    return [(items[first], items[min(first + 1, len(items) - 1)]) for first in range(0, len(items), 2)]


if HAS_AVX512:  # 32 registers
    PANEL_REGISTERS = 4
    _TAPS: Tiles = {2: (9, 1), 1: (9, 1), 0: (27, 9, 1)}
    _NEIGHBOURS: Tiles = {4: (6, 2), 2: (8, 2), 1: (8, 4), 0: (8, 2)}
    _ROWS: Tiles = {4: (6, 2), 2: (8, 2), 1: (8, 2), 0: (8, 2)}
else:
    PANEL_REGISTERS = 2
    _TAPS = {4: (3, 1), 1: (9, 1), 0: (9, 1)}
    _NEIGHBOURS = {2: (6, 2), 1: (8, 4), 0: (8, 2)}
    _ROWS = {2: (6, 2), 1: (8, 2), 0: (8, 2)}

over_neighbours = _product(_TAPS, is_transposed=False, is_padded=True)
over_taps = _product(_NEIGHBOURS, is_transposed=True, is_padded=True)
dot = _product(_ROWS, is_transposed=False, is_padded=False)
dot_transposed = _product(_ROWS, is_transposed=True, is_padded=False)
over_channels = _product({size: _TAPS[size] for size in _TAPS if size}, is_transposed=False, is_padded=False)
"""For whole registers of columns only."""
