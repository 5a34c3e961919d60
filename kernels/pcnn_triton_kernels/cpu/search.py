"""Find a target's neighbours in two steps: the candidates near its leaf's box, then those within its own reach.

Both steps fill buffers of a fixed size, and continue where they stopped, so a dense cluster needs no more memory.
"""

import math
from typing import Any, NamedTuple

import torch

from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.simd import (
    MOST_LANES,
    Lanes,
    Pointer,
    bits,
    count_bits,
    counting,
    fma,
    full,
    lanes,
    larger,
    load,
    lowest_bit,
    narrowed,
    smaller,
    store,
    store_chosen,
)

LEAF, FAN_OUT = 16, 32
_LEAF_BITS, _FAN_OUT_BITS = 4, 5
EXP2_UNIT = 0.8493218002880191  # sqrt(log2(e)/2): exp(-v²/2) = exp2(-(v·EXP2_UNIT)²)

_CANDIDATES = 1024
CANDIDATE_ROW = _CANDIDATES + LEAF * FAN_OUT + MOST_LANES  # the last group of leaves is taken whole
PIECE = 176
ROW = PIECE + 2 * MOST_LANES
"""The stride of arrays with an entry for each neighbour. They hold the pieces of several targets, or of one."""

_WHOLE_CLOUD = 64  # up to this many sources, too few are out of reach to be worth dropping
_FAR = 1e6  # a difference whose Gaussians are all zero


class Side(NamedTuple):
    """Points in spatial order, cloud after cloud."""

    count: int  # type: ignore[assignment]
    order: Any  # [P]: the row of values that belongs to each position
    cloud: Any  # [P]
    ptr: Any  # [B+1]
    coords: Any  # [D,stride]
    stride: int
    boxes: Any  # [2D,nodes] as (low, -high), level after level, leaves first
    nodes: int
    depth: int  # of the levels that are filled


class Problem(NamedTuple):
    """Two sides, and their `Taps` as numbers and pointers."""

    targets: Side
    sources: Side
    dims: int
    sigma: Any  # [B]
    sigma_stride: int
    width: float
    offsets: Any  # [L,D]
    offset_count: int
    orders: Any  # [derivatives,3]
    derivatives: int
    taps: int  # offset_count · derivatives
    is_three_a_side: bool  # whether `gaussians.three_a_side` applies
    reach_squared: float  # in the exponent's units, from the box around the taps
    is_round: bool  # whether it is from the target instead


class Span(NamedTuple):
    """The positions of a launch's targets."""

    begin: int
    end: int
    is_chunk: bool  # whether their rows of values are in that order, and not in the caller's


def span_of(problem: Problem, chunk: slice | None) -> Span:
    return Span(0, problem.targets.count, False) if chunk is None else Span(chunk.start, chunk.stop, True)


class Work(NamedTuple):
    """A thread's buffers. Differences and shifts are in the exponent's units, and 2-D points get a zero third axis."""

    shifts: Any  # [L,3], then the least and the greatest on each axis
    candidates: Any  # [3,CANDIDATE_ROW]: coordinates
    candidate_rows: Any  # [CANDIDATE_ROW]
    gaps: Any  # [3,ROW]: target minus neighbour
    rows: Any  # [ROW]
    phi: Any  # [taps,ROW]
    pieces: Any  # [LEAF,4]: see `traversal.Piece`


def work_for(problem: Problem) -> Work:
    dtype = problem.sigma.dtype
    return Work(
        Scratch(3 * problem.offset_count + 6, dtype),
        Scratch(3 * CANDIDATE_ROW, problem.sources.coords.dtype),
        Scratch(CANDIDATE_ROW, torch.int32),
        Scratch(3 * ROW, dtype),
        Scratch(ROW, torch.int32),
        Scratch(problem.taps * ROW + 2 * MOST_LANES, dtype),  # a tile may read past the last row
        Scratch(4 * LEAF, torch.int64),
    )


class Axis(NamedTuple):
    """One axis of a `Probe`."""

    row: int  # of the coordinates
    low: float
    high: float
    scale: float  # from the points' units to the exponent's; 0 for the third axis in 2-D
    least_shift: float
    most_shift: float


class Probe(NamedTuple):
    """The box of some targets."""

    x: Axis
    y: Axis
    z: Axis


@compiled
def prepare(problem: Problem, work: Work) -> None:
    bounds = work.shifts + 3 * problem.offset_count
    for axis in range(3):
        for index in range(problem.offset_count):
            offset = problem.offsets[index * problem.dims + axis] if axis < problem.dims else 0.0
            work.shifts[3 * index + axis] = offset * EXP2_UNIT / problem.width
            shift = work.shifts[3 * index + axis]
            bounds[axis] = min(bounds[axis], shift) if index else shift
            bounds[3 + axis] = max(bounds[3 + axis], shift) if index else shift


@inlined
def run_end(targets: Side, position: int, size: int) -> int:
    """Where the aligned run of `size` that holds this position ends, or its cloud if that is sooner."""
    return min((position | (size - 1)) + 1, targets.ptr[targets.cloud[position] + 1])


@compiled
def _probe_axis(problem: Problem, work: Work, axis: int, begin: int, end: int) -> Axis:
    targets, row = problem.targets, min(axis, problem.dims - 1)
    if end - begin > LEAF and targets.depth > 1:
        box = targets.boxes + ((targets.count // (LEAF * FAN_OUT) + 1) * FAN_OUT + begin // (LEAF * FAN_OUT))
        low, high = box[row * targets.nodes], -box[(problem.dims + row) * targets.nodes]
    else:
        along = targets.coords + row * targets.stride
        low = high = along[begin]
        for position in range(begin + 1, end):
            low = low if low < along[position] else along[position]
            high = high if high > along[position] else along[position]
    sigma = problem.sigma[targets.cloud[begin] * problem.sigma_stride]
    scale = EXP2_UNIT / (problem.width * sigma) if axis == row else 0.0
    bounds, sizes = work.shifts + 3 * problem.offset_count, problem.sources.ptr + targets.cloud[begin]
    if problem.is_round:
        return Axis(row, low, high, scale, 0.0, 0.0)
    slack = math.inf if sizes[1] - sizes[0] <= _WHOLE_CLOUD else 0.0
    return Axis(row, low, high, scale, bounds[axis] - slack, bounds[3 + axis] + slack)


@inlined
def make_probe(problem: Problem, work: Work, begin: int, end: int) -> Probe:
    """For the targets at these positions, which are in one cloud and in one parent of leaves."""
    x, y = _probe_axis(problem, work, 0, begin, end), _probe_axis(problem, work, 1, begin, end)
    return Probe(x, y, _probe_axis(problem, work, 2, begin, end))


@inlined
def _box_gap(axis: Axis, low: Lanes, high: Lanes, like: Pointer) -> Lanes:
    """How far boxes lie outside the probe's taps. Subtracting comes first, as it does for each pair."""
    above = narrowed(axis.low - high, like) * axis.scale - axis.most_shift
    below = axis.least_shift - narrowed(axis.high - low, like) * axis.scale
    return larger(larger(above, below), 0.0)


@inlined
def _within_reach(problem: Problem, x: Lanes, y: Lanes, z: Lanes) -> int:
    """NaN counts as near: a box that holds one bad point must not hide its others."""
    return ~bits(fma(x, x, fma(y, y, z * z)) > problem.reach_squared) & ((1 << lanes(problem.sigma)) - 1)


@inlined
def _node_gap(problem: Problem, axis: Axis, node: int) -> Lanes:
    sources, count = problem.sources, lanes(problem.sigma)
    low = sources.boxes + (axis.row * sources.nodes + node)
    return _box_gap(axis, load(low, count), 0.0 - load(low + problem.dims * sources.nodes, count), problem.sigma)


@compiled
def next_leaves(problem: Problem, probe: Probe, position: int, last: int, level: int) -> tuple[int, int]:
    """The first source leaf within reach from `position` to `last`, and bits for it and its later siblings.

    The bits are 0 if there is none. The walk begins at `level` of the tree, and climbs where it finds nothing.
    """
    sources = problem.sources
    while position < last:
        shift = _LEAF_BITS + _FAN_OUT_BITS * level
        node, first_node = position >> shift, 0
        for below in range(1, level + 1):
            first_node += ((sources.count >> (_LEAF_BITS + _FAN_OUT_BITS * below)) + 1) * FAN_OUT
        group, near = node & -FAN_OUT, 0
        for lane in range(0, FAN_OUT, lanes(problem.sigma)):
            at = first_node + group + lane
            x, y = _node_gap(problem, probe.x, at), _node_gap(problem, probe.y, at)
            near |= _within_reach(problem, x, y, _node_gap(problem, probe.z, at)) << lane
        near = (near & ((2 << min(((last - 1) >> shift) - group, FAN_OUT)) - 1)) >> (node - group)
        if not near:
            position, level = (group + FAN_OUT) << shift, min(level + 1, sources.depth - 1)
        elif level:
            position, level = max(position, (node + lowest_bit(near)) << shift), level - 1
        else:
            return node, near
    return 0, 0


@compiled
def collect(problem: Problem, work: Work, probe: Probe, first: int, last: int) -> tuple[int, int]:
    """Fill the candidates from the sources at `first` to `last`. Returns their number and where to continue."""
    sources, like, step = problem.sources, problem.sigma, lanes(problem.sigma)
    found, level = 0, sources.depth - 1
    while found < _CANDIDATES and first < last:
        leaf, near = next_leaves(problem, probe, first, last, level)
        following = ((leaf | (FAN_OUT - 1)) + 1) * LEAF if near else last
        while near:
            begin = (leaf + lowest_bit(near)) * LEAF
            near &= near - 1
            inside = (-1 << max(first - begin, 0)) & ((1 << min(last - begin, LEAF)) - 1)
            for lane in range(0, LEAF, step):
                at = sources.coords + (begin + lane)
                x, y = load(at, step), load(at + sources.stride, step)
                z = load(at + probe.z.row * sources.stride, step)
                gap_x, gap_y = _box_gap(probe.x, x, x, like), _box_gap(probe.y, y, y, like)
                chosen = _within_reach(problem, gap_x, gap_y, _box_gap(probe.z, z, z, like)) & (inside >> lane)
                store_chosen(work.candidates + found, x, chosen)
                store_chosen(work.candidates + (CANDIDATE_ROW + found), y, chosen)
                store_chosen(work.candidates + (2 * CANDIDATE_ROW + found), z, chosen)
                store_chosen(work.candidate_rows + found, counting(begin + lane, step), chosen)
                found += count_bits(chosen)
        first, level = following, min(1, sources.depth - 1)
    for index in range(found):
        work.candidate_rows[index] = sources.order[work.candidate_rows[index]]
    return found, first


@inlined
def gap_to_candidates(problem: Problem, axis: Axis, target: int, candidates: Pointer) -> Lanes:
    own = problem.targets.coords[axis.row * problem.targets.stride + target]
    return narrowed(own - load(candidates, lanes(problem.sigma)), problem.sigma) * axis.scale


@inlined
def _beyond_taps(axis: Axis, gap: Lanes) -> Lanes:
    return gap - smaller(larger(gap, axis.least_shift), axis.most_shift)


@inlined
def select(
    problem: Problem, work: Work, probe: Probe, target: int, scanned: int, found: int, first: int
) -> tuple[int, int]:
    """Put some of the target's neighbours at `first`, then a register of padding. Returns their end and `scanned`."""
    count, step = first, lanes(problem.sigma)
    while scanned < found and count < PIECE:
        at = work.candidates + scanned
        x = gap_to_candidates(problem, probe.x, target, at)
        y = gap_to_candidates(problem, probe.y, target, at + CANDIDATE_ROW)
        z = gap_to_candidates(problem, probe.z, target, at + 2 * CANDIDATE_ROW)
        chosen = _within_reach(problem, _beyond_taps(probe.x, x), _beyond_taps(probe.y, y), _beyond_taps(probe.z, z))
        chosen &= (1 << min(found - scanned, step)) - 1
        store_chosen(work.gaps + count, x, chosen)
        store_chosen(work.gaps + (ROW + count), y, chosen)
        store_chosen(work.gaps + (2 * ROW + count), z, chosen)
        store_chosen(work.rows + count, load(work.candidate_rows + scanned, step), chosen)
        count += count_bits(chosen)
        scanned += step
    for axis in range(3):
        store(work.gaps + (axis * ROW + count), full(work.gaps, _FAR))
    store(work.rows + count, full(work.rows, work.rows[first]))
    return count, scanned
