"""A round of refinement: a plane fit to the nearest neighbours, with learned weights."""

from typing import NamedTuple

from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled
from pcnn_triton_kernels.cpu.normals import constants
from pcnn_triton_kernels.cpu.normals.algebra import (
    Triple,
    add_scaled,
    dot3,
    get3,
    minus,
    put3,
    scaled,
    tangents,
    unit,
    zero3,
)
from pcnn_triton_kernels.cpu.normals.constants import NEIGHBOURS, PAIR_HIDDEN, STATE
from pcnn_triton_kernels.cpu.normals.lanes import (
    Dense,
    absolute,
    at,
    clear,
    copy,
    gather,
    get,
    linear,
    local,
    log,
    put,
    sigmoid,
    sign,
    silu,
    softmax,
    spread,
    tanh,
    tiled,
)
from pcnn_triton_kernels.cpu.normals.patches import Patches, gather3
from pcnn_triton_kernels.cpu.normals.readout import Estimate
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, fma, larger, square_root

# What is known of the neighbours: so many rows, each with one for every neighbour.
_X, _Y, _HEIGHT, _TILT_X, _TILT_Y, _TILT, _BEND, _BELIEF, _TRUST, _PULL, _KNOWN = range(0, 11 * NEIGHBOURS, NEIGHBOURS)


class Refinement(NamedTuple):
    pair: Dense
    context: Dense
    votes: Dense
    hidden: Dense
    update: Dense
    decide: Dense


def refine(layers: Refinement, estimate: Estimate, patches: Patches, links: Tensor) -> Estimate:
    """Changes the state in place, and fills `links`, `[tiles,LINKS,16]`."""
    answers = launch.buffer(estimate.answers.shape, estimate.answers.dtype)
    refine_kernel(estimate.tiles, layers, estimate, patches, answers, links)
    return estimate._replace(answers=answers)


@compiled
def _meet(
    known: Pointer, tile: int, estimate: Estimate, patches: Patches, frame: tuple[Triple, Triple, Triple]
) -> tuple[Lanes, Lanes]:
    """Put the neighbours in the point's own frame. Returns the roughness of their heights, and their mean tilt."""
    (first, second, normal), squares, tilts = frame, spread(0.0), spread(0.0)
    for rank in range(NEIGHBOURS):
        row = NEIGHBOURS * tile + rank
        offset, positions = get3(patches.offsets, 3 * row, 1), at(patches.neighbours, row)
        other = gather3(estimate.answers, estimate.tiles, positions)
        side = sign(dot3(other, normal))
        other, height = scaled(other, side), dot3(offset, normal)
        tilt_x, tilt_y = dot3(other, first), dot3(other, second)
        tilt = square_root(fma(tilt_x, tilt_x, tilt_y * tilt_y))
        put3(known, _X + rank, NEIGHBOURS, (dot3(offset, first), dot3(offset, second), height))
        put3(known, _TILT_X + rank, NEIGHBOURS, (tilt_x, tilt_y, tilt))
        put(known, _BEND + rank, height + dot3(offset, other))
        put(
            known,
            _BELIEF + rank,
            side * tanh(gather(at(estimate.answers, 3 * estimate.tiles), positions) / constants.SURE),
        )
        squares, tilts = fma(height, height, squares), tilts + tilt
    return square_root(
        squares / NEIGHBOURS + constants.LEAST_ROUGHNESS**2
    ), tilts / NEIGHBOURS + constants.LEAST_ROUGHNESS


@compiled
def _vote(
    known: Pointer,
    layers: Refinement,
    context: Pointer,
    roughness: Lanes,
    mean_tilt: Lanes,
    summary: Pointer,
    links: Pointer,
) -> None:
    """Weigh each neighbour, and straighten its height. `summary` gets the mean of the hidden layer."""
    pair, votes = layers.pair.weight, layers.votes.weight
    clear(summary, PAIR_HIDDEN)
    for rank in range(NEIGHBOURS):
        x, y, height = get3(known, _X + rank, NEIGHBOURS)
        tilt, bend, belief = get3(known, _TILT + rank, NEIGHBOURS)
        slopes = (
            constants.SLOPE_GAIN * height,
            constants.SLOPE_GAIN * bend,
            height / roughness,
            absolute(bend) / roughness,
            constants.SLOPE_GAIN * tilt,
        )
        inputs = slopes + (belief, 2.0 * fma(x, x, y * y) - 1.0, tilt / mean_tilt - 1.0, absolute(height / roughness))
        trust, straightness = spread(layers.votes.bias[0]), spread(layers.votes.bias[1])
        pull, link = spread(layers.votes.bias[2]), spread(layers.votes.bias[3])
        for channel in range(PAIR_HIDDEN):  # too narrow a layer to be worth a trip through memory
            value = get(context, channel)
            for index in range(constants.PAIR_INPUTS):
                value = fma(inputs[index], pair[constants.PAIR_INPUTS * channel + index], value)
            value, weights = larger(value, 0.0), votes + channel
            put(summary, channel, fma(value, 1 / NEIGHBOURS, get(summary, channel)))
            trust, straightness = fma(value, weights[0], trust), fma(value, weights[PAIR_HIDDEN], straightness)
            pull, link = fma(value, weights[2 * PAIR_HIDDEN], pull), fma(value, weights[3 * PAIR_HIDDEN], link)
        put(known, _HEIGHT + rank, fma(straightness, bend, height))
        put(known, _TRUST + rank, 2.0 * trust)
        put(known, _PULL + rank, pull / NEIGHBOURS)
        if rank < constants.LINKS:
            put(links, rank, constants.LINK_GAIN * link)
    softmax(at(known, _TRUST), NEIGHBOURS)


@compiled
def _turn(known: Pointer, centring: Lanes, stride: Lanes, damping: Lanes) -> tuple[Lanes, Lanes]:
    """The step along each tangent: towards the weighted plane fit, and towards the neighbours' normals."""
    centre, by_x, by_y, turn_x, turn_y = zero3(), zero3(), zero3(), spread(0.0), spread(0.0)
    for rank in range(NEIGHBOURS):
        centre = add_scaled(centre, get3(known, _X + rank, NEIGHBOURS), get(known, _TRUST + rank))
        turn_x = fma(get(known, _PULL + rank), get(known, _TILT_X + rank), turn_x)
        turn_y = fma(get(known, _PULL + rank), get(known, _TILT_Y + rank), turn_y)
    centre = scaled(centre, sigmoid(centring))
    for rank in range(NEIGHBOURS):
        place, weight = minus(get3(known, _X + rank, NEIGHBOURS), centre), get(known, _TRUST + rank)
        by_x, by_y = add_scaled(by_x, place, weight * place[0]), add_scaled(by_y, place, weight * place[1])
    ridge = constants.MOST_RIDGE * sigmoid(damping) + constants.LEAST_RIDGE
    xx, xy, yy = by_x[0] + ridge, by_x[1], by_y[1] + ridge
    step = constants.LONGEST_STEP * sigmoid(stride - 1.0) / (xx * yy - xy * xy)
    return turn_x - step * (yy * by_x[2] - xy * by_y[2]), turn_y - step * (xx * by_y[2] - xy * by_x[2])


@tiled
def refine_kernel(
    tile: int, layers: Refinement, estimate: Estimate, patches: Patches, answers: Pointer, links: Pointer
) -> None:
    known, context, inputs = local(_KNOWN), local(PAIR_HIDDEN), local(STATE + PAIR_HIDDEN + 2)
    hidden, change, decisions = local(STATE), local(STATE), local(constants.DECISIONS)
    state, outward = at(estimate.state, STATE * tile), get(estimate.answers, 3 * estimate.tiles + tile)
    normal = scaled(get3(estimate.answers, tile, estimate.tiles), sign(outward))
    first, second = tangents(normal)
    roughness, mean_tilt = _meet(known, tile, estimate, patches, (first, second, normal))
    linear(context, layers.context, state)
    _vote(known, layers, context, roughness, mean_tilt, at(inputs, STATE), at(links, constants.LINKS * tile))

    copy(inputs, state, STATE)
    put(inputs, STATE + PAIR_HIDDEN, tanh(absolute(outward) / constants.SURE))
    put(inputs, STATE + PAIR_HIDDEN + 1, log(roughness) / 2.0 + 1.0)
    linear(hidden, layers.hidden, inputs)
    silu(hidden, STATE)
    linear(change, layers.update, hidden)
    for channel in range(STATE):
        put(state, channel, get(state, channel) + get(change, channel))
    linear(decisions, layers.decide, state)

    turn_x, turn_y = _turn(known, get(decisions, 0), get(decisions, 1), get(decisions, 2))
    put3(answers, tile, estimate.tiles, unit(add_scaled(add_scaled(normal, first, turn_x), second, turn_y)))
    kept, added = get(decisions, 3), get(decisions, 4)
    put(answers, 3 * estimate.tiles + tile, absolute(outward) * sigmoid(kept + 2.0) + 2.0 * added)
