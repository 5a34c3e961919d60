"""Vectors and pointer arithmetic for Numba, through its extension API. LLVM lowers them to AVX-512, AVX2 or NEON.

Nothing here checks bounds, and no operation is fused or reordered unless it is written as `fma`.
"""

import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

Pointer = Any
"""To a tensor's data. `p[i]` reads or writes a number, and `p + i` is another pointer."""

Lanes = Any
"""A vector. Operators work on each lane, and spread a number over all of them."""

FEATURES = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = llvmlite.binding.get_host_cpu_features().flatten()
HAS_AVX512 = {"+avx512f", "+avx512vl"} <= set(FEATURES.split(","))
_HAS_AVX2 = "+avx2" in FEATURES.split(",")
REGISTER_BYTES = 64 if HAS_AVX512 else 32  # NEON's 32 registers act as 16 of this size
MOST_LANES = 16

I32, I64 = ir.IntType(32), ir.IntType(64)

literal_intrinsic = intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def native_lanes(dtype: Any) -> int:
    return REGISTER_BYTES * 8 // dtype.bitwidth


def emit_shuffle(builder: Any, a: Any, b: Any, indices: Any) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(indices)), indices))


def emit_load(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.load(builder.bitcast(address, ir.VectorType(element, count).as_pointer()), align=4)


def emit_store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)


def emit_call(builder: Any, name: str, *arguments: Any) -> Any:
    """An LLVM intrinsic whose result has its first argument's vector type."""
    kind = arguments[0].type
    signature = ir.FunctionType(kind, [argument.type for argument in arguments])
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), arguments)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    number = context.cast(builder, value, kind, vector.dtype)
    one = builder.insert_element(ir.Constant(ir.VectorType(number.type, 1), None), number, I32(0))
    return emit_shuffle(builder, one, one, [0] * vector.count)


def _lanewise(operation: Callable[..., Any], gives_mask: bool = False) -> Callable[..., Any]:
    """An intrinsic's typing step for `operation(builder, *vectors)`."""

    def resolve(*kinds: Any) -> Any:
        vector = next(kind for kind in kinds if isinstance(kind, Vector))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, kinds, strict=True)
            return operation(builder, *(_spread(context, builder, value, kind, vector) for value, kind in pairs))

        return (Vector(types.boolean, vector.count) if gives_mask else vector)(*kinds), emit

    return resolve


def _binary(operation: Callable[..., Any], *operators: Any, gives_mask: bool = False) -> Any:
    apply = intrinsic(lambda _, a, b: _lanewise(operation, gives_mask)(a, b))
    for function in operators:
        # Lowered in place: an `overload` would compile a function for each pair of types.
        @numba.extending.type_callable(function)
        def resolve(context: Any) -> Any:
            def result(a, b):  # type: ignore[no-untyped-def]
                if isinstance(a, Vector) or isinstance(b, Vector):
                    return _lanewise(operation, gives_mask)(a, b)[0].return_type

            return result

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _lanewise(operation, gives_mask)(*signature.args)[1](context, builder, signature, values)

        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            numba.extending.lower_builtin(function, *kinds)(emit)
    return apply


def _emit_larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


_binary(ir.IRBuilder.fadd, operator.add, operator.iadd)
_binary(ir.IRBuilder.fsub, operator.sub)
_binary(ir.IRBuilder.fmul, operator.mul)
_binary(ir.IRBuilder.fdiv, operator.truediv)
_binary(lambda builder, a, b: builder.fcmp_ordered("<", a, b), operator.lt, gives_mask=True)
_binary(lambda builder, a, b: builder.fcmp_ordered(">", a, b), operator.gt, gives_mask=True)
_binary(lambda builder, a, b: builder.fcmp_ordered("==", a, b), operator.eq, gives_mask=True)
larger = _binary(_emit_larger)  # both give their second argument if either is NaN
smaller = _binary(_emit_smaller)


@numba.extending.type_callable(operator.add)
def _pointer_sum(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None


@numba.extending.lower_builtin(operator.add, types.CPointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)], inbounds=True)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(lambda builder, *vectors: emit_call(builder, "fmuladd", *vectors))(a, b, c)


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    return _lanewise(lambda builder, value: emit_call(builder, "sqrt", value))(vector)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`b` is a vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], _spread(context, builder, values[1], a, b), values[2])

    return b(mask, a, b), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A comparison's result, with the first lane lowest."""
    return types.int64(mask), lambda _, builder, __, a: builder.zext(builder.bitcast(a[0], ir.IntType(mask.count)), I64)


@intrinsic
def lanes(_: Any, pointer: Any) -> Any:
    """How many of the pointer's numbers fill a register, as a constant."""
    count = native_lanes(pointer.dtype)
    return types.IntegerLiteral(count)(pointer), lambda *_: I64(count)


@literal_intrinsic
def load(_: Any, pointer: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(builder, values[0], context.get_value_type(pointer.dtype), count.literal_value)

    return Vector(pointer.dtype, count.literal_value)(pointer, count), emit


@intrinsic
def store(_: Any, pointer: Any, vector: Any) -> Any:
    assert pointer.dtype == vector.dtype
    return types.void(pointer, vector), lambda _, builder, __, values: emit_store(builder, *values)


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """A register of the pointer's type of number."""
    vector = Vector(like.dtype, native_lanes(like.dtype))
    return vector(like, value), lambda context, builder, _, values: _spread(context, builder, values[1], value, vector)


@literal_intrinsic
def counting(_: Any, first: Any, count: Any) -> Any:
    """`first`, `first + 1` and so on, in int32."""
    vector = Vector(types.int32, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        steps = ir.Constant(ir.VectorType(I32, vector.count), list(range(vector.count)))
        return builder.add(_spread(context, builder, values[0], first, vector), steps)

    return vector(first, count), emit


@intrinsic
def narrowed(_: Any, vector: Any, like: Any) -> Any:
    """In the pointer's type of number."""
    result = Vector(like.dtype, vector.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if result == vector else builder.fptrunc(values[0], context.get_value_type(result))

    return result(vector, like), emit


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (vector,) = values
        while half := vector.type.count // 2:
            halves = (emit_shuffle(builder, vector, vector, range(first, first + half)) for first in (0, half))
            vector = operation(builder, *halves)
        return builder.extract_element(vector, I32(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


total = _reduction(ir.IRBuilder.fadd)
highest = _reduction(_emit_larger)
lowest = _reduction(_emit_smaller)


@intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


def emit_prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), I32(0), I32(3), I32(1)])


@intrinsic
def transpose(_: Any, out: Any, out_stride: Any, source: Any, stride: Any, rows: Any) -> Any:
    """A square with a register on each side: `out[j·out_stride + i] = source[rows[i]·stride + j]`."""
    count = native_lanes(out.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lines = []
        for index in range(count):
            row = builder.sext(builder.load(builder.gep(values[4], [I64(index)])), I64)
            address = builder.gep(values[2], [builder.mul(row, values[3])])
            lines.append(emit_load(builder, address, context.get_value_type(out.dtype), count))
        zipped = [lane + side for lane in range(count) for side in (0, count)]
        for _ in range(count.bit_length() - 1):
            pairs = zip(lines[: count // 2], lines[count // 2 :], strict=True)
            lines = [emit_shuffle(builder, a, b, half) for a, b in pairs for half in (zipped[:count], zipped[count:])]
        for index, line in enumerate(lines):
            emit_store(builder, builder.gep(values[0], [builder.mul(I64(index), values[1])]), line)

    return types.void(out, types.int64, source, types.int64, rows), emit


@intrinsic
def store_chosen(_: Any, pointer: Any, vector: Any, chosen: Any) -> Any:
    """Store the lanes whose bits are set, side by side. It may write a whole vector."""
    assert pointer.dtype == vector.dtype
    count = min(vector.count, native_lanes(vector.dtype))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, whole, mask = values
        for first in range(0, vector.count, count):
            part = emit_shuffle(builder, whole, whole, range(first, first + count))
            own = builder.trunc(builder.lshr(mask, I64(first)), ir.IntType(count))
            emit_store(builder, address, _emit_compress(context, builder, part, own, vector.dtype.bitwidth // 32))
            address = builder.gep(address, [builder.ctpop(builder.zext(own, I64))])

    return types.void(pointer, vector, types.int64), emit


def _emit_compress(context: Any, builder: Any, vector: Any, chosen: Any, words_per_lane: int) -> Any:
    count = vector.type.count
    if HAS_AVX512:
        mask = builder.bitcast(chosen, ir.VectorType(ir.IntType(1), count))
        return emit_call(builder, "x86.avx512.mask.compress", vector, vector, mask)
    # Elsewhere, a permutation from a table.
    words = count * words_per_lane
    is_left_out = ~np.arange(1 << count)[:, None] >> np.arange(words) // words_per_lane & 1
    rows = np.argsort(is_left_out, axis=1, kind="stable").astype(np.int32)
    table = context.insert_unique_const(
        builder.module, f".chosen{count}.{words}", cgutils.make_bytearray(rows.tobytes())
    )
    table.align = 32
    row = builder.gep(builder.bitcast(table, I32.as_pointer()), [builder.mul(builder.zext(chosen, I64), I64(words))])
    sources, moved = emit_load(builder, row, I32, words), builder.bitcast(vector, ir.VectorType(I32, words))
    if _HAS_AVX2 and words == 8:
        kind = ir.FunctionType(moved.type, [moved.type, moved.type])
        permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
        return builder.bitcast(builder.call(permute, [moved, sources]), vector.type)
    result = moved
    for word in range(words):
        value = builder.extract_element(moved, builder.extract_element(sources, I32(word)))
        result = builder.insert_element(result, value, I32(word))
    return builder.bitcast(result, vector.type)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """Within two roundings, and exactly 0 for NaN or below the normal numbers. It does not guard against overflow."""
    limits = np.finfo(str(vector.dtype))
    bias = limits.maxexp - 1
    degree = 4 if limits.bits == 32 else 11
    fit = np.polynomial.Chebyshev.interpolate(
        lambda r: np.expm1((r + 1e-30) * np.log(2)) / (r + 1e-30), degree, [-0.5, 0.5]
    )
    coefficients = [1.0, *fit.convert(kind=np.polynomial.Polynomial).coef.tolist()]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, integers = values[0].type, ir.VectorType(ir.IntType(limits.bits), vector.count)

        def constant(value: Any, of: Any = kind) -> Any:
            return ir.Constant(of, [of.element(value)] * vector.count)

        # Adding this rounds to a whole number, and leaves it in the low bits with the exponent's bias.
        rounder = constant(1.5 * 2.0**limits.nmant + bias)
        x = _emit_larger(builder, values[0], constant(-bias))
        shifted = builder.fadd(x, rounder)
        rest, result = builder.fsub(x, builder.fsub(shifted, rounder)), constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = emit_call(builder, "fmuladd", result, rest, constant(coefficient))
        power = builder.shl(builder.bitcast(shifted, integers), constant(limits.nmant, integers))
        return builder.fmul(result, builder.bitcast(power, kind))

    return vector(vector), emit
