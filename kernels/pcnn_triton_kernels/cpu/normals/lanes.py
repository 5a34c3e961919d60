"""Tiles: rows of 16 numbers, which are one register or several on any processor. Also their layers and launches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.dot import Matrix, dot
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.simd import (
    I32,
    I64,
    Lanes,
    Pointer,
    Vector,
    emit_call,
    emit_load,
    emit_shuffle,
    emit_store,
    exp2,
    smaller,
    where,
)

LANES = 16
_TILES_TOGETHER = 4
_LOG2_E = math.log2(math.e)
_LARGEST_EXPONENT = 60.0
_FLOATS = Vector(types.float32, LANES)


def tiles_for(count: int) -> int:
    return -(-count // LANES)


def tile_array(tiles: int, rows: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return launch.buffer((tiles, rows, LANES), dtype)


def tiled(function: Callable[..., None]) -> Callable[..., None]:
    """Turn `function(tile, *arguments)` into `run(tiles, *arguments)`, which calls it for each tile."""
    body = compiled(function)

    def program(number: int, tiles: int, arguments: tuple[Any, ...]) -> None:
        for tile in range(number * _TILES_TOGETHER, min((number + 1) * _TILES_TOGETHER, tiles)):
            body(tile, *arguments)

    program.__name__ = program.__qualname__ = function.__name__
    kernel = compiled(program)
    return lambda tiles, *arguments: launch.launch(kernel, -(-tiles // _TILES_TOGETHER), tiles, arguments)


def _emit_row(builder: Any, pointer: Any, row: Any) -> Any:
    return builder.gep(pointer, [builder.mul(row, I64(LANES))], inbounds=True)


@intrinsic
def at(_: Any, pointer: Any, row: Any) -> Any:
    """The rows from this one on."""
    return pointer(pointer, types.int64), lambda _, builder, __, values: _emit_row(builder, *values)


@intrinsic
def get(_: Any, pointer: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(builder, _emit_row(builder, *values), context.get_value_type(pointer.dtype), LANES)

    return Vector(pointer.dtype, LANES)(pointer, types.int64), emit


@intrinsic
def put(_: Any, pointer: Any, row: Any, vector: Any) -> Any:
    assert pointer.dtype == vector.dtype

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_store(builder, _emit_row(builder, *values[:2]), values[2])

    return types.void(pointer, types.int64, vector), emit


@intrinsic
def gather(_: Any, pointer: Any, indices: Any) -> Any:
    """`pointer[indices[lane]]` in each lane."""
    vector = Vector(pointer.dtype, LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), None)
        for lane in range(LANES):
            index = builder.sext(builder.load(builder.gep(values[1], [I64(lane)])), I64)
            result = builder.insert_element(result, builder.load(builder.gep(values[0], [index])), I32(lane))
        return result

    return vector(pointer, indices), emit


def _local(dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = builder.alloca(context.get_value_type(dtype), builder.mul(values[0], I64(LANES)))
        memory.align = 64
        return memory

    return intrinsic(lambda _, rows: (types.CPointer(dtype)(types.int64), emit))


local, local_doubles, local_integers = map(_local, (types.float32, types.float64, types.int32))
"""Rows on the stack, until the function returns. Not for use in a loop."""


@intrinsic
def spread(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = builder.insert_element(ir.Constant(ir.VectorType(ir.FloatType(), 1), None), values[0], I32(0))
        return emit_shuffle(builder, one, one, [0] * LANES)

    return _FLOATS(types.float32), emit


def _function(name: str) -> Any:
    return intrinsic(lambda _, a: (a(a), lambda _, builder, __, values: emit_call(builder, name, *values)))


absolute, log = map(_function, ("fabs", "log"))


@inlined
def exp(values: Lanes) -> Lanes:
    return exp2(smaller(values * _LOG2_E, _LARGEST_EXPONENT))


@inlined
def sigmoid(values: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(0.0 - values))


@inlined
def tanh(values: Lanes) -> Lanes:
    return 2.0 * sigmoid(2.0 * values) - 1.0


@inlined
def sign(values: Lanes) -> Lanes:
    """±1, and 1 for 0."""
    return where(values < 0.0, -1.0, spread(1.0))


@inlined
def copy(out: Pointer, source: Pointer, rows: int) -> None:
    for row in range(rows):
        put(out, row, get(source, row))


@inlined
def clear(out: Pointer, rows: int) -> None:
    for row in range(rows):
        put(out, row, spread(0.0))


@compiled
def silu(values: Pointer, rows: int) -> None:
    for row in range(rows):
        put(values, row, get(values, row) * sigmoid(get(values, row)))


@compiled
def softmax(values: Pointer, rows: int) -> None:
    most, total = get(values, 0), spread(0.0)
    for row in range(rows):
        most = where(get(values, row) > most, get(values, row), most)
    for row in range(rows):
        put(values, row, exp(get(values, row) - most))
        total += get(values, row)
    for row in range(rows):
        put(values, row, get(values, row) * (1.0 / total))


class Dense(NamedTuple):
    weight: Any  # [outputs,inputs]
    bias: Any  # [outputs]
    outputs: int
    inputs: int


@compiled
def linear(out: Pointer, layer: Dense, values: Pointer) -> None:
    for row in range(layer.outputs):
        put(out, row, spread(layer.bias[row]))
    weight = Matrix(layer.weight, layer.inputs, None)
    dot(Matrix(out, LANES, None), weight, Matrix(values, LANES, None), (layer.outputs, LANES, layer.inputs), True)


@compiled
def linear_vectors(out: Pointer, layer: Dense, vectors: Pointer) -> None:
    """The same layer on the x, the y and the z of some vectors, which lie one after the other."""
    for axis in range(3):
        linear(at(out, axis * layer.outputs), layer, at(vectors, axis * layer.inputs))


@inlined
def entry_of(tiles: Pointer, rows: int, position: int) -> Pointer:
    """One point's first number in `[tiles,rows,16]`. Its others follow at steps of 16."""
    return tiles + ((position & -LANES) * rows + (position & (LANES - 1)))
