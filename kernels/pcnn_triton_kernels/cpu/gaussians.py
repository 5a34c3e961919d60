"""Φ for a piece of neighbours, with a lane for each."""

from typing import NamedTuple

import torch

from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.search import EXP2_UNIT, ROW, Problem, Work
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, exp2, fma, full, lanes, larger, load, smaller, store
from pcnn_triton_kernels.taps import Taps

_LARGEST_STEP = 1.5  # in the exponent's units; beyond it a tap could matter where the centre's Gaussian underflows
_FARTHEST = 12.0  # and beyond this, no power may overflow
_BOUND = 1e6  # keeps 0·distance finite


def suits_three_a_side(taps: Taps, width: float) -> bool:
    """A grid is centred, so its last offset is a step along every axis."""
    is_three = set(taps.grid) == {3} and not taps.has_derivatives and taps.offsets.dtype == torch.float32
    return is_three and abs(taps.offsets[-1, 0].item()) * EXP2_UNIT <= _LARGEST_STEP * width


class _Ratios(NamedTuple):
    """The Gaussians of the taps on either side of the centre, over the centre's own."""

    before: Lanes
    after: Lanes


@inlined
def _ratios(gap: Lanes, step: float, drop: Lanes) -> _Ratios:
    power = exp2(smaller(larger(gap, -_FARTHEST), _FARTHEST) * (2 * step))
    return _Ratios(drop / power, drop * power)


@inlined
def _store_three(out: Pointer, centre: Lanes, ratios: _Ratios) -> None:
    store(out, centre * ratios.before)
    store(out + ROW, centre)
    store(out + 2 * ROW, centre * ratios.after)


@inlined
def _store_nine(out: Pointer, centre: Lanes, slow: _Ratios, fast: _Ratios) -> None:
    _store_three(out, centre * slow.before, fast)
    _store_three(out + 3 * ROW, centre, fast)
    _store_three(out + 6 * ROW, centre * slow.after, fast)


@inlined
def three_a_side(problem: Problem, work: Work, count: int) -> None:
    """`exp2(-(g ± t)²) = exp2(-g²)·exp2(-t²)·exp2(∓2gt)`, so four exponentials give 27 taps."""
    width, step = lanes(work.phi), work.shifts[3 * problem.offset_count - 3]
    drop = exp2(full(work.phi, -step * step))
    for first in range(0, count, width):
        gaps, out = work.gaps + first, work.phi + first
        x, y, z = load(gaps, width), load(gaps + ROW, width), load(gaps + 2 * ROW, width)
        centre = exp2(0.0 - fma(x, x, fma(y, y, z * z)))
        along_x, along_y = _ratios(x, step, drop), _ratios(y, step, drop)
        if problem.dims == 2:
            _store_nine(out, centre, along_x, along_y)
        else:
            along_z = _ratios(z, step, drop)
            _store_nine(out, centre * along_x.before, along_y, along_z)
            _store_nine(out + 9 * ROW, centre, along_y, along_z)
            _store_nine(out + 18 * ROW, centre * along_x.after, along_y, along_z)


@inlined
def shifted(work: Work, first: int, offset: int, axis: int) -> Lanes:
    """z, in `Φ = exp2(-|z|²)`."""
    z = load(work.gaps + (axis * ROW + first), lanes(work.gaps)) - work.shifts[3 * offset + axis]
    return smaller(larger(z, -_BOUND), _BOUND)


@inlined
def _differentiate(term: Lanes, z: Lanes, order: int) -> Lanes:
    """Multiply by a Hermite polynomial."""
    previous = term
    for degree in range(order):
        previous, term = term, z * (-1 / EXP2_UNIT) * term - previous * degree
    return term


@compiled
def each_tap(work: Work, offsets: int, orders: Pointer, derivatives: int, count: int) -> None:
    is_plain = derivatives == 1 and orders[0] + orders[1] + orders[2] == 0
    for first in range(0, count, lanes(work.phi)):
        for offset in range(offsets):
            x, y, z = shifted(work, first, offset, 0), shifted(work, first, offset, 1), shifted(work, first, offset, 2)
            plain, out = exp2(0.0 - fma(x, x, fma(y, y, z * z))), work.phi + (offset * derivatives * ROW + first)
            if is_plain:
                store(out, plain)
                continue
            for index in range(derivatives):
                order = orders + 3 * index
                term = _differentiate(_differentiate(plain, x, order[0]), y, order[1])
                store(out + index * ROW, _differentiate(term, z, order[2]))


@inlined
def evaluate(problem: Problem, work: Work, count: int) -> None:
    if problem.is_three_a_side:
        three_a_side(problem, work, count)
    else:
        each_tap(work, problem.offset_count, problem.orders, problem.derivatives, count)
