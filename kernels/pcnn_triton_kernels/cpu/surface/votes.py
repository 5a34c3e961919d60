"""Let each patch tell the points in its ball where the surface is, and take each point's weighted mean.

A program owns a run of points and takes the patches in order, so the sums do not depend on the number of threads.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.search import LEAF, Side
from pcnn_triton_kernels.cpu.simd import (
    Lanes,
    Pointer,
    fma,
    full,
    lanes,
    larger,
    load,
    smaller,
    square_root,
    store,
    where,
)
from pcnn_triton_kernels.cpu.surface.balls import OPPOSED, Surface, column, columns, dot, share_a_face, visiting_ball
from pcnn_triton_kernels.cpu.surface.patches import COEFFICIENTS, Patches, evaluate

# Where each sum begins: the fields of `Votes`, then the weights that divide them.
_SHIFT, _NORMAL, _HESSIAN, _DOUBT, _SHARE, _RADIUS, _COVER, _HESSIAN_WEIGHT, _WEIGHT = 0, 3, 6, 12, 13, 14, 15, 16, 17
_ROWS = _WEIGHT + 1
_RUNS = 2  # for each thread; every program looks at every patch's ball
_OFF_PATCH = 0.1  # how much a point's own squared distance from a patch adds to the doubt
_OPPOSITE_FACE = 1e-9  # a vote that counts only where there is no other
_NEXT_FACE = 1e-3  # across a crease; it wins back a point whose own normal has gone wrong


class Votes(NamedTuple):
    """Weighted means, with a column for each position. All are 0 for a point in no patch."""

    shift: Tensor  # [3,P]: to the surface
    normal: Tensor  # [3,P]: on the side of the point's own; not of unit length
    hessian: Tensor  # [6,P]: of the signed distance along that normal
    doubt: Tensor  # [P]: the patches', as a squared length
    share: Tensor  # [P]: 1/support
    radius: Tensor  # [P]
    cover: Tensor  # [P]: the sum, not the mean, of how central the point is in each patch


class _Voter(NamedTuple):
    sums: Any  # [_ROWS,stride]
    coefficients: Any
    radius: float
    doubt: float
    share: float


def vote(surface: Surface, patches: Patches, doubt: Tensor) -> Votes:
    """`doubt` is each patch's mean squared distance from its points, in radii². Its weight is `1/doubt²`."""
    count, stride = surface.sources.count, surface.sources.stride
    sums = launch.buffer((_ROWS, stride), torch.float32)
    run = LEAF * -(-stride // (LEAF * _RUNS * torch.get_num_threads()))
    launch.launch(votes_kernel, -(-count // run), surface, patches, doubt.shape[0], doubt, run, sums)
    return Votes(*sums[:_DOUBT, :count].split((3, 3, 6)), *sums[_DOUBT:_HESSIAN_WEIGHT, :count])


@inlined
def _add(at: Pointer, weight: Lanes, value: Any) -> None:
    store(at, fma(weight, value, load(at, lanes(at))))


@inlined
def _bounded(offset: Lanes) -> Lanes:
    """Keeps 0·distance finite in the lanes that are outside the ball."""
    return smaller(larger(offset, -1.0), 1.0)


@inlined
def _cast(surface: Surface, voter: _Voter, position: int, offsets: Any, inside: int) -> _Voter:
    c, stride, at = voter.coefficients, surface.sources.stride, voter.sums + position
    offsets = _bounded(offsets[0]), _bounded(offsets[1]), _bounded(offsets[2])
    value, slope = evaluate(c, offsets)
    inverse = 1.0 / square_root(larger(dot(slope, slope), 0.1))
    distance = value * inverse

    # A point that is far from a patch, by the patch's own standard, lies on another face.
    taper, trust = larger(1.0 - dot(offsets, offsets), 0.0), 1.0 / fma(distance * _OFF_PATCH, distance, voter.doubt)
    # In radii, a ball that reaches in from a far clump fits almost perfectly. So doubts are compared as lengths.
    narrowness = smaller(load(surface.own_radius + position, lanes(at)) * (1 / voter.radius), 1.0)
    trust = trust * narrowness * narrowness
    agreement = dot(columns(surface.normals, stride, position), slope) * inverse
    central = (taper * taper) * (taper * taper)
    counted = where(share_a_face(surface, agreement, OPPOSED), central, central * _OPPOSITE_FACE)
    least = load(surface.least_cosine + position, lanes(at))
    weight = where(share_a_face(surface, agreement, least), counted, counted * _NEXT_FACE) * trust * trust
    signed = where(agreement < 0.0, 0.0 - weight, weight) * inverse
    towards = weight * distance * inverse * -voter.radius
    for axis in range(3):
        _add(at + (_SHIFT + axis) * stride, towards, slope[axis])
        _add(at + (_NORMAL + axis) * stride, signed, slope[axis])
    # A patch has one curvature all over, so it holds only near the centre.
    per_length = signed * central * (1 / voter.radius)
    for entry in range(6):
        _add(at + (_HESSIAN + entry) * stride, per_length, c[4 + entry])
    _add(at + _DOUBT * stride, weight, voter.doubt * voter.radius**2)
    _add(at + _SHARE * stride, weight, voter.share)
    _add(at + _RADIUS * stride, weight, voter.radius)
    _add(at + _COVER * stride, counted, 1.0)
    _add(at + _HESSIAN_WEIGHT * stride, weight, central)
    _add(at + _WEIGHT * stride, weight, 1.0)
    return voter


_cast_all = visiting_ball(_cast)


@inlined
def _bounds(sources: Side, axis: int, first: int, last: int) -> tuple[float, float]:
    lows, negated_highs = sources.boxes + axis * sources.nodes, sources.boxes + (3 + axis) * sources.nodes
    low, negated_high = lows[first // LEAF], negated_highs[first // LEAF]
    for leaf in range(first // LEAF, (last + LEAF - 1) // LEAF):
        low, negated_high = min(low, lows[leaf]), min(negated_high, negated_highs[leaf])
    return low, -negated_high


@compiled
def votes_kernel(
    program: int, surface: Surface, patches: Patches, count: int, doubt: Pointer, run: int, sums: Pointer
) -> None:
    sources, step = surface.sources, lanes(sums)
    first, last = program * run, min((program + 1) * run, sources.count)
    for row in range(_ROWS):
        for position in range(first, last, step):
            store(sums + (row * sources.stride + position), full(sums, 0.0))

    box = _bounds(sources, 0, first, last), _bounds(sources, 1, first, last), _bounds(sources, 2, first, last)
    for index in range(count):
        centre, radius, is_near = patches.centres[index], patches.radius[index], True
        place = column(sources.coords, sources.stride, centre)
        for axis in range(3):
            is_near &= box[axis][0] - 2 * radius < place[axis] < box[axis][1] + 2 * radius
        if is_near:
            coefficients = patches.coefficients + index * COEFFICIENTS
            voter = _Voter(sums, coefficients, radius, doubt[index], 1 / patches.support[index])
            _cast_all(surface, centre, radius, first, last, voter)

    for position in range(first, last, step):
        at = sums + position
        of_hessian = 1.0 / larger(load(at + _HESSIAN_WEIGHT * sources.stride, step), 1e-30)
        of_others = 1.0 / larger(load(at + _WEIGHT * sources.stride, step), 1e-30)
        for row in range(_COVER):
            entry = at + row * sources.stride
            store(entry, load(entry, step) * (of_hessian if _HESSIAN <= row < _DOUBT else of_others))
