"""The points of one 3-D cloud that lie in a ball, where each ball has a radius of its own."""

import math
from typing import Any, NamedTuple

from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.search import FAN_OUT, LEAF, Axis, Probe, Side, next_leaves
from pcnn_triton_kernels.cpu.simd import (
    Lanes,
    Pointer,
    bits,
    count_bits,
    fma,
    full,
    lanes,
    larger,
    load,
    lowest_bit,
    narrowed,
    store,
    store_chosen,
    total,
    where,
)

OPPOSED = -0.3  # a cosine between normals that tells the faces of a thin part apart, however rough they are
_FAR = 1e6  # radii
_GROWTH = 1.3
_MARGIN = 1.15  # over the last radius, so that the first ball is usually large enough
_FEWEST_ALIKE = 1 / 6  # of a ball's points; with fewer, the centre's own normal is the odd one


class Surface(NamedTuple):
    sources: Side  # in float64
    normals: Any  # [3,stride] float32, in the same order
    is_oriented: bool  # whether their signs mean anything
    least_cosine: Any  # [stride] float32: between a point's normal and those on its own face; -1 puts all on it
    own_radius: Any  # [stride] float32: of the narrowest patch around a point


class Members(NamedTuple):
    """A thread's buffer for one ball's offsets from its centre, in radii."""

    offsets: Any  # [3,stride] float32
    stride: int


class _Search(NamedTuple):
    """As much of a `Problem` as the tree walk reads."""

    sources: Side
    dims: int
    sigma: Any  # only its type
    reach_squared: float


@inlined
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def column(rows: Pointer, stride: int, index: int) -> tuple[float, float, float]:
    return rows[index], rows[stride + index], rows[2 * stride + index]


@inlined
def columns(rows: Pointer, stride: int, first: int) -> tuple[Lanes, Lanes, Lanes]:
    at, step = rows + first, lanes(rows)
    return load(at, step), load(at + stride, step), load(at + 2 * stride, step)


@inlined
def share_a_face(surface: Surface, cosine: Lanes, least: Any) -> Lanes:
    return (cosine if surface.is_oriented else larger(cosine, 0.0 - cosine)) > least


def visiting_ball(action: Any) -> Any:
    """A function that calls `action(surface, state, position, offsets, inside)` for each register near a ball.

    Only positions from `first`, which begins a leaf, to `last` count. Offsets are in radii, and `inside` has a bit
    for each lane that is in the ball. The action returns the next state.
    """

    @inlined
    def visit(surface: Surface, centre: int, radius: float, first: int, last: int, state: Any) -> Any:
        sources, like, step = surface.sources, surface.normals, lanes(surface.normals)
        x, y, z = column(sources.coords, sources.stride, centre)
        scale, level = 1 / radius, sources.depth - 1
        probe = Probe(Axis(0, x, x, scale, 0.0, 0.0), Axis(1, y, y, scale, 0.0, 0.0), Axis(2, z, z, scale, 0.0, 0.0))
        while first < last:
            leaf, near = next_leaves(_Search(sources, 3, like, 1.0), probe, first, last, level)
            first, level = ((leaf | (FAN_OUT - 1)) + 1) * LEAF if near else last, min(1, sources.depth - 1)
            while near:
                begin = (leaf + lowest_bit(near)) * LEAF
                near &= near - 1
                for position in range(begin, min(begin + LEAF, last), step):
                    at = sources.coords + position
                    offsets = (
                        narrowed(load(at, step) - x, like) * scale,
                        narrowed(load(at + sources.stride, step) - y, like) * scale,
                        narrowed(load(at + 2 * sources.stride, step) - z, like) * scale,
                    )
                    inside = bits(dot(offsets, offsets) < 1.0) & ((1 << min(last - position, step)) - 1)
                    if inside:
                        state = action(surface, state, position, offsets, inside)
        return state

    return visit


class _Collecting(NamedTuple):
    members: Members
    centre: int
    is_one_sided: bool
    kept: int
    seen: int


@inlined
def _keep(surface: Surface, state: _Collecting, position: int, offsets: Any, inside: int) -> _Collecting:
    members, stride, chosen = state.members, surface.sources.stride, inside
    if state.is_one_sided:
        cosine = dot(columns(surface.normals, stride, position), column(surface.normals, stride, state.centre))
        chosen &= bits(share_a_face(surface, cosine, surface.least_cosine[state.centre]))
    store_chosen(members.offsets + state.kept, offsets[0], chosen)
    store_chosen(members.offsets + (members.stride + state.kept), offsets[1], chosen)
    store_chosen(members.offsets + (2 * members.stride + state.kept), offsets[2], chosen)
    kept, seen = state.kept + count_bits(chosen), state.seen + count_bits(inside)
    return _Collecting(members, state.centre, state.is_one_sided, kept, seen)


_keep_all = visiting_ball(_keep)


@inlined
def _count_and_squares(members: Members, count: int, limit: float) -> tuple[int, float]:
    """Of the members whose squared distance is below the limit: their number, and the sum of those squares."""
    within, zero = 0, full(members.offsets, 0.0)
    squares = zero
    for first in range(0, count, lanes(members.offsets)):
        x, y, z = columns(members.offsets, members.stride, first)
        square = fma(x, x, fma(y, y, z * z))
        within += count_bits(bits(square < limit))
        squares += where(square < limit, square, zero)
    return within, total(squares)


@compiled
def gather_ball(
    surface: Surface, members: Members, centre: int, size: float, least_radius: float, guess: float
) -> tuple[float, int]:
    """Fill `members` from a ball of about `size` points, or more. Returns its radius and their number.

    The radius solves `Σ max(1 - d²/radius², 0) = size/2`. Unlike the distance to a k-th neighbour, that has no ties,
    and it is found without sorting. Members may include some points beyond it, and end with a register of those.
    """
    needed = min(size, surface.sources.count) / 2
    radius, is_one_sided = max(guess * _MARGIN, least_radius), surface.least_cosine[centre] > -1
    while True:
        start = _Collecting(members, centre, is_one_sided, 0, 0)
        found = _keep_all(surface, centre, radius, 0, surface.sources.count, start)
        for axis in range(3):
            store(members.offsets + (axis * members.stride + found.kept), full(members.offsets, _FAR))
        within, squares = _count_and_squares(members, found.kept, 1.0)
        is_whole_cloud = found.seen == surface.sources.count
        if within - squares >= needed:
            break
        if is_one_sided and (is_whole_cloud or found.seen * _FEWEST_ALIKE > size):
            is_one_sided = False
        else:
            radius *= _GROWTH

    # Each step solves the equation for the points that are still inside, which can only shrink the ball.
    limit, least_limit, before = 1.0, (least_radius / radius) ** 2, within + 1
    while needed < within < before and limit > least_limit:
        limit, before = max(squares / (within - needed), least_limit), within
        within, squares = _count_and_squares(members, found.kept, limit)

    scale, step = 1 / math.sqrt(limit), lanes(members.offsets)
    for first in range(0, found.kept, step):
        for axis in range(3):
            at = members.offsets + (axis * members.stride + first)
            store(at, load(at, step) * scale)
    return radius / scale, found.kept
