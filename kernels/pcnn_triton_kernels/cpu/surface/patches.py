"""Fit a quadric to the points in each of many balls, by weighted least squares.

In radii from the centre, a patch is the surface `F(x) = constant + gradient·x + xᵀ·hessian·x/2 = 0`, and the weights
are `(1 - |x|²)²`. With z across the best plane and u, v along it, `F = z + bend·z²/2 - q(u,v)` for a quadratic q.
`bend` is not fitted but follows from q's curvature, which makes spheres and cylinders exact without a further unknown.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.simd import MOST_LANES, Lanes, Pointer, fma, full, lanes, larger, load, store, total, where
from pcnn_triton_kernels.cpu.surface.balls import Members, Surface, column, columns, dot, gather_ball

COEFFICIENTS = 10  # the constant, the gradient, and the Hessian as xx, yy, zz, xy, xz, yz
_CENTRES = 256  # for one program
_TERMS, _FITTED = 8, 6  # 1, u, v, u², uv, v²; then z and z²
_RIDGE = 1e-5  # settles what the points leave open, such as the curvature across two scan lines
_ROUNDING = 1e-6  # of a float32 sum
_EXACT = 1e-9  # a sum of F² that is only rounding
_MOST_BEND = 1.5
_NARROWEST = 0.05  # `_breadth` below which the points are a line
_WIDEST_FOR_LINES = 160  # points; a wire never becomes a surface

Vector = tuple[float, float, float]
Symmetric = tuple[float, float, float, float, float, float]


class Patches(NamedTuple):
    centres: Any  # [M] int64: positions in the surface's order
    radius: Any  # [M] float64
    coefficients: Any  # [M,COEFFICIENTS] float32, like the rest
    misfit: Any  # [M]: the weighted mean of F², in radii²
    support: Any  # [M]: the effective number of points, (Σw)²/Σw²
    kurtosis: Any  # [M]: of F, which is 3 for Gaussian noise and 1 between the two faces of a clean plate


class _Request(NamedTuple):
    count: int  # type: ignore[assignment]
    size: float
    least_radius: float
    skips_centre: bool


class _Plane(NamedTuple):
    mean: Vector
    covariance: Symmetric
    weight: float
    support: float


def fit(surface: Surface, centres: Tensor, size: float, least_radius: float, skips_centre: bool) -> Patches:
    """A patch for each centre, on a ball of about `size` points. The cloud's spacing should be near 1."""
    count, single = centres.shape[0], torch.float32
    out = Patches(
        centres,
        launch.buffer((count,), torch.float64),
        launch.buffer((count, COEFFICIENTS), single),
        *(launch.buffer((count,), single) for _ in range(3)),
    )
    stride = surface.sources.stride + MOST_LANES
    members, request = Members(Scratch(3 * stride, single), stride), _Request(count, size, least_radius, skips_centre)
    sums, matrix = Scratch(_TERMS**2 * MOST_LANES, single), Scratch(_TERMS**2, torch.float64)
    launch.launch(patches_kernel, -(-count // _CENTRES), surface, request, out, members, sums, matrix)
    return out


@inlined
def _weights(offsets: tuple[Lanes, Lanes, Lanes], request: _Request, like: Pointer) -> Lanes:
    square = dot(offsets, offsets)
    taper = larger(1.0 - square, 0.0)
    return where(square == (0.0 if request.skips_centre else -1.0), 0.0, taper * taper)


@compiled
def _plane(members: Members, count: int, request: _Request) -> _Plane:
    w = ww = x = y = z = xx = yy = zz = xy = xz = yz = full(members.offsets, 0.0)
    for first in range(0, count, lanes(members.offsets)):
        at = columns(members.offsets, members.stride, first)
        weight = _weights(at, request, members.offsets)
        wx, wy, wz = weight * at[0], weight * at[1], weight * at[2]
        w, ww, x, y, z = w + weight, fma(weight, weight, ww), x + wx, y + wy, z + wz
        xx, yy, zz = fma(wx, at[0], xx), fma(wy, at[1], yy), fma(wz, at[2], zz)
        xy, xz, yz = fma(wx, at[1], xy), fma(wx, at[2], xz), fma(wy, at[2], yz)
    weight_sum = total(w) + 1e-30
    share = 1 / weight_sum
    a, b, c = total(x) * share, total(y) * share, total(z) * share
    diagonal = total(xx) * share - a * a, total(yy) * share - b * b, total(zz) * share - c * c
    others = total(xy) * share - a * b, total(xz) * share - a * c, total(yz) * share - b * c
    return _Plane((a, b, c), diagonal + others, weight_sum, max(weight_sum**2 / (total(ww) + 1e-30), 1.0))


@inlined
def _breadth(covariance: Symmetric) -> float:
    """0 for a line, 1/4 for a disc and 1/3 for a ball."""
    xx, yy, zz, xy, xz, yz = covariance
    return (xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz) / (xx + yy + zz) ** 2


@inlined
def _unit(x: float, y: float, z: float) -> Vector:
    scale = 1 / math.sqrt(x * x + y * y + z * z)
    return x * scale, y * scale, z * scale


@inlined
def _thinnest_axis(covariance: Symmetric) -> Vector:
    """The least eigenvector, as a column of a high power of the adjugate."""
    xx, yy, zz, xy, xz, yz = covariance
    lift = _ROUNDING * (abs(xx + yy + zz) + _ROUNDING)
    xx, yy, zz = xx + lift, yy + lift, zz + lift
    a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    ab, ac, bc = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    scale = 1 / (abs(a) + abs(b) + abs(c))
    a, b, c, ab, ac, bc = a * scale, b * scale, c * scale, ab * scale, ac * scale, bc * scale
    for _ in range(4):
        diagonal = a * a + ab * ab + ac * ac, ab * ab + b * b + bc * bc, ac * ac + bc * bc + c * c
        ab, ac, bc = ab * (a + b) + ac * bc, ac * (a + c) + ab * bc, bc * (b + c) + ab * ac
        a, b, c = diagonal
    if a >= b and a >= c:
        return _unit(a, ab, ac)
    return _unit(ab, b, bc) if b >= c else _unit(ac, bc, c)


@inlined
def _tangents(normal: Vector) -> tuple[Vector, Vector]:
    x, y, z = normal
    a, b, c = _unit(-y, x, 0.0) if abs(z) < 0.7 else _unit(0.0, -z, y)
    return (a, b, c), (y * c - z * b, z * a - x * c, x * b - y * a)


@compiled
def _normal_equations(
    members: Members, count: int, request: _Request, frame: Any, plane: _Plane, sums: Pointer, matrix: Pointer
) -> None:
    """The lower triangle of the weighted mean products of the terms."""
    step, height = lanes(sums), dot(plane.mean, frame[2])
    for row in range(_TERMS):
        for other in range(row + 1):
            store(sums + (row * _TERMS + other) * step, full(sums, 0.0))
    for first in range(0, count, step):
        at = columns(members.offsets, members.stride, first)
        weight = _weights(at, request, sums)
        u, v, z = dot(at, frame[0]), dot(at, frame[1]), dot(at, frame[2]) - height
        terms = full(sums, 1.0), u, v, u * u, u * v, v * v, z, z * z
        for row in range(_TERMS):
            weighted = weight * terms[row]
            for other in range(_TERMS):
                if other <= row:
                    entry = sums + (row * _TERMS + other) * step
                    store(entry, fma(weighted, terms[other], load(entry, step)))
    share = 1 / plane.weight
    for row in range(_TERMS):
        for other in range(row + 1):
            matrix[row * _TERMS + other] = total(load(sums + (row * _TERMS + other) * step, step)) * share


@inlined
def _solve(matrix: Pointer) -> None:
    """Eliminate the fitted terms. The last two rows become the fits of z and of z²."""
    for term in range(_FITTED):
        matrix[term * _TERMS + term] += _RIDGE if term else 1e-30
    for term in range(_FITTED):
        inverse = 1 / matrix[term * _TERMS + term]
        for row in range(_TERMS - 1, term, -1):
            factor = matrix[row * _TERMS + term] * inverse
            for other in range(term + 1, row + 1):
                matrix[row * _TERMS + other] -= factor * matrix[other * _TERMS + term]
            matrix[row * _TERMS + term] = factor
    for row in range(_FITTED, _TERMS):
        for term in range(_FITTED - 2, -1, -1):
            for later in range(term + 1, _FITTED):
                matrix[row * _TERMS + term] -= matrix[later * _TERMS + term] * matrix[row * _TERMS + later]


@inlined
def _quadratic(matrix: Pointer, bend: float, term: int) -> float:
    """A coefficient of q."""
    return matrix[_FITTED * _TERMS + term] + bend / 2 * matrix[(_FITTED + 1) * _TERMS + term]


@inlined
def _bend(matrix: Pointer) -> float:
    """`(k1³ + k2³)/(k1² + k2²)`, which is the curvature of a sphere and of a cylinder."""
    bend = 0.0
    for _ in range(3):
        uu, uv, vv = 2 * _quadratic(matrix, bend, 3), _quadratic(matrix, bend, 4), 2 * _quadratic(matrix, bend, 5)
        squares = uu * uu + vv * vv + 2 * uv * uv
        cubes = (uu + vv) * (squares - uu * vv + uv * uv)
        bend = min(max(-cubes / (squares + 1e-30), -_MOST_BEND), _MOST_BEND)
    return bend


@inlined
def _write(matrix: Pointer, frame: Any, height: float, bend: float, out: Pointer) -> None:
    """F in the cloud's own axes."""
    u, v, n = frame
    slope_u, slope_v = _quadratic(matrix, bend, 1), _quadratic(matrix, bend, 2)
    uu, uv, vv = 2 * _quadratic(matrix, bend, 3), _quadratic(matrix, bend, 4), 2 * _quadratic(matrix, bend, 5)
    out[0] = height * (bend / 2 * height - 1) - _quadratic(matrix, bend, 0)
    for axis in range(3):
        out[1 + axis] = (1 - bend * height) * n[axis] - slope_u * u[axis] - slope_v * v[axis]
    for entry in range(6):
        i, j = (0, 1, 2, 0, 0, 1)[entry], (0, 1, 2, 1, 2, 2)[entry]
        out[4 + entry] = bend * n[i] * n[j] - uu * u[i] * u[j] - vv * v[i] * v[j] - uv * (u[i] * v[j] + v[i] * u[j])


@inlined
def evaluate(c: Pointer, offsets: tuple[Lanes, Lanes, Lanes]) -> tuple[Lanes, tuple[Lanes, Lanes, Lanes]]:
    """F and its gradient, from a patch's coefficients."""
    slope = (
        dot(offsets, (c[4], c[7], c[8])) + c[1],
        dot(offsets, (c[7], c[5], c[9])) + c[2],
        dot(offsets, (c[8], c[9], c[6])) + c[3],
    )
    return (dot(offsets, slope) + dot(offsets, (c[1], c[2], c[3]))) * 0.5 + c[0], slope


@inlined
def _residuals(members: Members, count: int, request: _Request, coefficients: Pointer) -> tuple[float, float]:
    """The weighted sums of F² and F⁴."""
    squares = fourths = full(coefficients, 0.0)
    for first in range(0, count, lanes(coefficients)):
        at = columns(members.offsets, members.stride, first)
        weight, value = _weights(at, request, coefficients), evaluate(coefficients, at)[0]
        value = where(weight == 0.0, 0.0, value * value)
        squares, fourths = fma(weight, value, squares), fma(weight * value, value, fourths)
    return total(squares), total(fourths)


@compiled
def patches_kernel(
    program: int, surface: Surface, request: _Request, out: Patches, members: Members, sums: Pointer, matrix: Pointer
) -> None:
    guess = math.sqrt(request.size / math.pi)
    for index in range(program * _CENTRES, min((program + 1) * _CENTRES, request.count)):
        centre, size = out.centres[index], request.size
        while True:
            radius, count = gather_ball(surface, members, centre, size, request.least_radius, guess)
            plane = _plane(members, count, request)
            guess = min(radius, 2 * guess)  # a stray's ball would hold far too much of the surface
            if size >= _WIDEST_FOR_LINES or _breadth(plane.covariance) > _NARROWEST:
                break
            size *= 2

        x, y, z = _thinnest_axis(plane.covariance)
        is_flipped = dot((x, y, z), column(surface.normals, surface.sources.stride, centre)) < 0
        normal = (-x, -y, -z) if is_flipped else (x, y, z)
        frame = _tangents(normal) + (normal,)
        _normal_equations(members, count, request, frame, plane, sums, matrix)
        _solve(matrix)
        coefficients = out.coefficients + index * COEFFICIENTS
        _write(matrix, frame, dot(plane.mean, normal), _bend(matrix), coefficients)
        squares, fourths = _residuals(members, count, request, coefficients)
        out.radius[index], out.support[index], out.misfit[index] = radius, plane.support, squares / plane.weight
        out.kurtosis[index] = fourths * plane.weight / squares / squares if squares > _EXACT else math.inf
