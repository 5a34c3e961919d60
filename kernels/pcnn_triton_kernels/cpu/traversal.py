"""Which pairs a program visits. It owns either targets or sources, so no two programs write to one row."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import search
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.gaussians import evaluate
from pcnn_triton_kernels.cpu.search import FAN_OUT, LEAF, PIECE, Probe, Problem, Span, Work
from pcnn_triton_kernels.cpu.simd import Pointer

_SMALLEST_SHARE = 64  # sources; a smaller share would mostly repeat its neighbours' weight products
_LARGE_SHARE = 1 << 14
_MOST_SHARES = 8  # for each thread; every share passes over its clouds' targets, 512 at a time
_MANY_TAPS = 9


class Piece(NamedTuple):
    """Some of one target's neighbours, and their Φ, in a thread's buffers."""

    row: int  # the target's place in its block
    first: int
    size: int
    is_first: int  # whether the target has had no other piece


def visiting(action: Any) -> Any:
    """A function that calls `action(state, work, piece)` at least once for each of a block of targets.

    The targets are those at the first `count` of `positions`, which hold whole runs as `run_end` cuts them. Only
    sources from `first` to `last` count. Each piece is padded with Φ = 0 to a multiple of `padding`.
    """

    @inlined
    def visit_candidates(
        problem: Problem,
        work: Work,
        probe: Probe,
        targets: tuple[int, int, int],
        found: int,
        padding: int,
        is_first: bool,
        state: Any,
    ) -> None:
        """With few taps, each stage runs for several targets, so that it need not wait for the one before."""
        room = PIECE if problem.taps < _MANY_TAPS else 0
        (target, end, first_row), scanned = targets, 0
        while target < end:
            filled = pieces = size = 0
            while target < end and (not pieces or filled + size < room):
                begins_target = is_first and not scanned
                stop, scanned = search.select(problem, work, probe, target, scanned, found, filled)
                words, size = work.pieces + 4 * pieces, stop - filled
                words[0], words[1], words[2], words[3] = Piece(first_row + target, filled, size, begins_target)
                filled, pieces = filled + ((size + padding - 1) & -padding), pieces + 1
                if scanned >= found:
                    target, scanned = target + 1, 0
            evaluate(problem, work, filled)
            for index in range(pieces):
                words = work.pieces + 4 * index
                action(state, work, Piece(row=words[0], first=words[1], size=words[2], is_first=words[3]))

    @compiled
    def visit(
        problem: Problem, work: Work, positions: Pointer, count: int, first: int, last: int, padding: int, state: Any
    ) -> None:
        row = 0
        while row < count:
            begin = positions[row]
            end, cloud = search.run_end(problem.targets, begin, LEAF), problem.targets.cloud[begin]
            probe = search.make_probe(problem, work, begin, end)
            position, stop = max(problem.sources.ptr[cloud], first), min(problem.sources.ptr[cloud + 1], last)
            is_first = True
            while is_first or position < stop:
                found, position = search.collect(problem, work, probe, position, stop)
                visit_candidates(problem, work, probe, (begin, end, row - begin), found, padding, is_first, state)
                is_first = False
            row += end - begin

    return visit


@compiled
def _reaches(problem: Problem, work: Work, begin: int, end: int, first: int, last: int) -> bool:
    sources, cloud = problem.sources, problem.targets.cloud[begin]
    if first <= sources.ptr[cloud] and sources.ptr[cloud + 1] <= last:
        return True
    first, last = max(sources.ptr[cloud], first), min(sources.ptr[cloud + 1], last)
    _, near = search.next_leaves(problem, search.make_probe(problem, work, begin, end), first, last, sources.depth - 1)
    return near != 0


@compiled
def list_near_targets(
    problem: Problem, work: Work, positions: Pointer, room: int, begin: int, end: int, first: int, last: int
) -> tuple[int, int]:
    """List the targets from `begin` to `end` that may reach the sources from `first` to `last`, until room runs out.

    Returns their number, which is 0 only at the end, and where to continue.
    """
    targets, sources, count = problem.targets, problem.sources, 0
    begin, end = max(begin, targets.ptr[sources.cloud[first]]), min(end, targets.ptr[sources.cloud[last - 1] + 1])
    while begin < end and count + LEAF <= room:
        stop = min(search.run_end(targets, begin, LEAF * FAN_OUT), end)
        if begin % (LEAF * FAN_OUT) or _reaches(problem, work, begin, stop, first, last):
            stop = search.run_end(targets, begin, LEAF)
            if _reaches(problem, work, begin, stop, first, last):
                for position in range(begin, stop):
                    positions[count] = position
                    count += 1
        begin = stop
    return count, begin


def share_sources(problem: Problem, span: Span) -> Tensor:
    """Where each program's sources begin. A source's sum runs over its targets in order, however they are shared.

    Targets near a boundary are visited from both sides, so shares are large, and end with a cloud where they can.
    """
    sources, threads = problem.sources, torch.get_num_threads()
    # A chunk of the targets lies near the same part of the sources, if the two sides are alike.
    first, last = (bound * sources.count // problem.targets.count for bound in (span.begin, span.end))
    mean_cloud = sources.count // (sources.ptr.shape[0] - 1)
    enough = min(max(2 * mean_cloud, _LARGE_SHARE // 8), _LARGE_SHARE)
    for_each_thread = min(max((last - first) // (threads * enough), 1), _MOST_SHARES)
    shares = max(min(threads * for_each_thread, (last - first) // _SMALLEST_SHARE), 1)
    inner = [first + (last - first) * share // shares for share in range(1, shares)] if threads > 1 else []
    bounds = torch.tensor([0, *inner, sources.count], device="cpu")
    if inner and 8 * mean_cloud * shares <= last - first:
        nearest = sources.ptr[sources.cloud[bounds[1:-1]]]
        bounds[1:-1] = nearest.where(bounds[1:-1] - nearest <= 2 * mean_cloud, bounds[1:-1])
    return bounds
