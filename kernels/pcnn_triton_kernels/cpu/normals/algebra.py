"""Vectors as tuples and symmetric matrices as nine rows, with a point in each lane; and plane fits."""

from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.normals.constants import SQUARINGS
from pcnn_triton_kernels.cpu.normals.lanes import absolute, get, local, log, put, spread
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, fma, larger, smaller, square_root, where

Triple = tuple[Lanes, Lanes, Lanes]

PLANE_MEASURES = 4
_ROUNDING = 1e-5  # of a covariance's trace
_NO_DENORMALS = 1e-18


@inlined
def get3(tile: Pointer, row: int, step: int) -> Triple:
    return get(tile, row), get(tile, row + step), get(tile, row + 2 * step)


@inlined
def put3(tile: Pointer, row: int, step: int, a: Triple) -> None:
    put(tile, row, a[0])
    put(tile, row + step, a[1])
    put(tile, row + 2 * step, a[2])


@inlined
def zero3() -> Triple:
    return spread(0.0), spread(0.0), spread(0.0)


@inlined
def dot3(a: Triple, b: Triple) -> Lanes:
    return fma(a[0], b[0], fma(a[1], b[1], a[2] * b[2]))


@inlined
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def scaled(a: Triple, factor: Lanes) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def add_scaled(total: Triple, a: Triple, factor: Lanes) -> Triple:
    return fma(a[0], factor, total[0]), fma(a[1], factor, total[1]), fma(a[2], factor, total[2])


@inlined
def unit(a: Triple) -> Triple:
    return scaled(a, 1.0 / square_root(dot3(a, a)))


@inlined
def either(mask: Lanes, a: Triple, b: Triple) -> Triple:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@inlined
def tangents(normal: Triple) -> tuple[Triple, Triple]:
    """Two unit vectors at right angles to the normal and to each other."""
    (x, y, z), zero = normal, spread(0.0)
    first = unit(either(absolute(z) < 0.7, (zero - y, x, zero), (zero, zero - z, y)))
    return first, cross(normal, first)


@inlined
def trace(matrix: Pointer) -> Lanes:
    return get(matrix, 0) + get(matrix, 4) + get(matrix, 8)


@inlined
def times(matrix: Pointer, a: Triple) -> Triple:
    return dot3(get3(matrix, 0, 1), a), dot3(get3(matrix, 3, 1), a), dot3(get3(matrix, 6, 1), a)


@inlined
def add_outer(matrix: Pointer, a: Triple, b: Triple) -> None:
    put3(matrix, 0, 1, add_scaled(get3(matrix, 0, 1), a, b[0]))
    put3(matrix, 3, 1, add_scaled(get3(matrix, 3, 1), a, b[1]))
    put3(matrix, 6, 1, add_scaled(get3(matrix, 6, 1), a, b[2]))


@inlined
def inner(a: Pointer, b: Pointer) -> Lanes:
    """The sum of two matrices' products, entry by entry."""
    total = spread(0.0)
    for entry in range(9):
        total = fma(get(a, entry), get(b, entry), total)
    return total


@inlined
def _rescale(out: Pointer, matrix: Pointer, factor: Lanes) -> None:
    for entry in range(9):
        put(out, entry, get(matrix, entry) * factor)


@compiled
def _sharpen(out: Pointer, matrix: Pointer) -> None:
    """The square, scaled to trace 1."""
    square = local(9)
    for row in range(3):
        product = times(matrix, get3(matrix, 3 * row, 1))
        put3(square, 3 * row, 1, (product[0] + _NO_DENORMALS, product[1] + _NO_DENORMALS, product[2] + _NO_DENORMALS))
    _rescale(out, square, 1.0 / trace(square))


@compiled
def main_axis(matrix: Pointer) -> Triple:
    """The leading unit eigenvector of a positive semi-definite matrix, with either sign."""
    power = local(9)
    for squaring in range(SQUARINGS):
        _sharpen(power, power if squaring else matrix)
    x, y, z = get3(power, 0, 4)
    later = either(y < z, get3(power, 6, 1), get3(power, 3, 1))
    return unit(either(x < larger(y, z), later, get3(power, 0, 1)))


@compiled
def fit_plane(covariance: Pointer, plane: Pointer, measures: Pointer) -> Triple:
    """The normal. `plane` gets `n nᵀ`, spread over every direction that fits nearly as well; `measures` the shape."""
    shape = local(9)
    _rescale(shape, covariance, 1.0 / larger(trace(covariance), 1e-20))
    for entry in range(0, 9, 4):
        put(shape, entry, get(shape, entry) + _ROUNDING)
    for row in range(3):  # the adjugate, whose main axis is the least one of the shape
        put3(plane, 3 * row, 1, cross(get3(shape, (3 * row + 3) % 9, 1), get3(shape, (3 * row + 6) % 9, 1)))
    breadth = larger(trace(plane), _ROUNDING**2)
    _rescale(plane, plane, 1.0 / breadth)
    _sharpen(plane, plane)
    normal = main_axis(plane)
    thickness = smaller(larger(dot3(times(shape, normal), normal), _ROUNDING), 1.0)
    put3(measures, 0, 1, (3.0 * square_root(thickness), log(thickness) / 4.0 + 1.0, 2.0 * square_root(breadth)))
    put(measures, 3, inner(plane, plane))
    return normal
