"""Gaussian means over a level's cells, read at a tile of other points."""

import math
from typing import Any, NamedTuple

import torch

from pcnn_triton_kernels.cpu.functions import compiled
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.normals.algebra import Triple, add_scaled, dot3, get3, put3, scaled, zero3
from pcnn_triton_kernels.cpu.normals.constants import DERIVATIVE_GAIN, SIGMA, TOLERANCE
from pcnn_triton_kernels.cpu.normals.lanes import LANES, at, entry_of, get, local_integers, put, spread
from pcnn_triton_kernels.cpu.normals.patches import narrowed3
from pcnn_triton_kernels.cpu.normals.tree import STACK_ROWS, Tree, next_leaf, offset_to, start_walk
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, bits, exp2, fma, where

OFFSET, WEIGHT, WEIGHTED_OFFSET, PAIR_ROWS = 0, 3, 4, 7
_SQUARED_REACH = -2 * math.log(TOLERANCE) * SIGMA**2
_EXPONENT = -math.log2(math.e) / (2 * SIGMA**2)
_MOST_SOURCES = LANES * math.ceil(2 * _SQUARED_REACH**0.5 + 1) ** 3  # since each has a cell of the grid to itself


class Sources(NamedTuple):
    tree: Tree
    weights: Any  # [tiles,1,16]
    positions: Any  # room for a link's
    pairs: Any


class Link(NamedTuple):
    """The sources that any of a tile's targets reaches."""

    size: int
    positions: Any  # [size]
    pairs: Any  # [size,PAIR_ROWS,16]
    gain: Lanes  # turns a sum into a mean


def sources_for(tree: Tree, weights: torch.Tensor) -> Sources:
    most = min(tree.size, _MOST_SOURCES) + 1
    return Sources(tree, weights, Scratch(most, torch.int64), Scratch(most * PAIR_ROWS * LANES, torch.float32))


@compiled
def find_link(sources: Sources, targets: Triple, faint_mass: float) -> Link:
    size, mass, stack = 0, spread(faint_mass), local_integers(STACK_ROWS)
    start_walk(sources.tree, stack)
    while True:
        first, last = next_leaf(sources.tree, stack, targets, _SQUARED_REACH)
        if not last:
            break
        for position in range(first, last):
            offset = narrowed3(offset_to(sources.tree, position, targets), sources.pairs)
            put3(sources.pairs, PAIR_ROWS * size + OFFSET, 1, offset)
            sources.positions[size] = position
            size += 1 if bits(dot3(offset, offset) < _SQUARED_REACH) else 0
    for source in range(size):
        pair = at(sources.pairs, PAIR_ROWS * source)
        offset = get3(pair, OFFSET, 1)
        square = dot3(offset, offset)
        weight = where(square < _SQUARED_REACH, exp2(square * _EXPONENT), spread(0.0))
        weight = weight * sources.weights[sources.positions[source]]
        put(pair, WEIGHT, weight)
        put3(pair, WEIGHTED_OFFSET, 1, scaled(offset, weight))
        mass += weight
    return Link(size, sources.positions, sources.pairs, 1.0 / mass)


@compiled
def mean_matrix(out: Pointer, link: Link, values: Pointer, rows: int) -> None:
    """The mean of the first nine of each source's `rows` numbers."""
    for row in range(0, 9, 3):
        total = zero3()
        for source in range(link.size):
            own = at(entry_of(values, rows, link.positions[source]), row)
            weight = get(link.pairs, PAIR_ROWS * source + WEIGHT)
            total = add_scaled(total, (own[0], own[LANES], own[2 * LANES]), weight)
        put3(out, row, 1, scaled(total, link.gain))


@compiled
def receive(scalars: Pointer, vectors: Pointer, step: int, link: Link, sent: Pointer, width: int) -> None:
    """From `width` scalars and vectors: the scalars' means, then divergences; the vectors' means, then gradients."""
    for channel in range(width):
        mean, gradient, vector, flux = spread(0.0), zero3(), zero3(), zero3()
        for source in range(link.size):
            own, pair = (
                at(entry_of(sent, 4 * width, link.positions[source]), channel),
                at(link.pairs, PAIR_ROWS * source),
            )
            x, y, z = own[LANES * width], own[2 * LANES * width], own[3 * LANES * width]
            weight, offset = get(pair, WEIGHT), get3(pair, WEIGHTED_OFFSET, 1)
            mean, gradient = fma(weight, own[0], mean), add_scaled(gradient, offset, own[0])
            vector = add_scaled(vector, (x, y, z), weight)
            flux = fma(offset[0], x, flux[0]), fma(offset[1], y, flux[1]), fma(offset[2], z, flux[2])
        put(scalars, channel, mean * link.gain)
        put(scalars, width + channel, (flux[0] + flux[1] + flux[2]) * link.gain * DERIVATIVE_GAIN)
        put3(vectors, channel, step, scaled(vector, link.gain))
        put3(vectors, width + channel, step, scaled(gradient, link.gain * DERIVATIVE_GAIN))
