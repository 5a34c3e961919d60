"""Each point's first estimate, from the level that it reads."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled
from pcnn_triton_kernels.cpu.normals import constants
from pcnn_triton_kernels.cpu.normals.algebra import (
    add_outer,
    add_scaled,
    dot3,
    either,
    get3,
    inner,
    main_axis,
    put3,
    scaled,
    zero3,
)
from pcnn_triton_kernels.cpu.normals.blocks import Message, send
from pcnn_triton_kernels.cpu.normals.cells import Level
from pcnn_triton_kernels.cpu.normals.constants import GUESSES, PATCH_SCALARS, READ_CHANNELS, STATE
from pcnn_triton_kernels.cpu.normals.lanes import (
    LANES,
    Dense,
    at,
    copy,
    get,
    linear,
    linear_vectors,
    local,
    put,
    silu,
    softmax,
    tile_array,
    tiled,
)
from pcnn_triton_kernels.cpu.normals.links import Sources, find_link, mean_matrix, receive, sources_for
from pcnn_triton_kernels.cpu.normals.patches import DESCRIBED, Patches
from pcnn_triton_kernels.cpu.simd import Pointer, bits, where

_NOWHERE = 1e30


class Readout(NamedTuple):
    message: Message
    guesses: Dense
    hidden: Dense
    shares: Dense
    state: Dense


class Readers(NamedTuple):
    """All the points, with as much padding as their tree has."""

    rows: int
    coords: Any  # [3,16·rows] float64, in cells of level 0
    levels: Any  # [16·rows] float64: the number of the level that each reads
    fineness: Any  # [16·rows]: log2 of its spacing, in cells of that level


class Estimate(NamedTuple):
    answers: Any  # [4,16·tiles]: a normal, and the log-odds that it points out
    state: Any  # [tiles,STATE,16]
    tiles: int


def empty_estimate(tiles: int) -> Estimate:
    return Estimate(launch.buffer((4, LANES * tiles), torch.float32), tile_array(tiles, STATE), tiles)


def read(
    layers: Readout,
    features: Tensor,
    planes: Tensor,
    level: Level,
    number: int,
    readers: Readers,
    patches: Patches,
    out: Estimate,
) -> None:
    sources, sent = sources_for(level.tree, level.weights), send(layers.message, features)
    readout_kernel(out.tiles, layers, (sources, sent, planes), number, readers, patches, out)


@compiled
def _compare(inputs: Pointer, guesses: Pointer, hints: Pointer, wide: Pointer, own: Pointer) -> None:
    """How well the planes agree with each other, and the guesses with each other and with the patch's vectors."""
    put3(inputs, 0, 1, (inner(wide, own), inner(wide, at(own, 9)), inner(own, at(own, 9))))
    for index in range(GUESSES):
        guess, first = get3(guesses, index, GUESSES), get3(guesses, 0, GUESSES)
        hint, height = get3(hints, index, constants.PATCH_VECTORS), get3(hints, 2, constants.PATCH_VECTORS)
        put3(inputs, constants.PLANES + index, GUESSES, (dot3(guess, first), dot3(guess, hint), dot3(guess, height)))


@tiled
def readout_kernel(
    tile: int,
    layers: Readout,
    level: tuple[Sources, Pointer, Pointer],
    number: int,
    readers: Readers,
    patches: Patches,
    out: Estimate,
) -> None:
    is_reader = get(readers.levels, tile) == number
    if not bits(is_reader):
        return
    inputs, vectors, guesses = local(constants.READOUT_INPUTS), local(6 * READ_CHANNELS), local(3 * GUESSES)
    blend, hidden, shares, state = local(9), local(constants.READOUT_HIDDEN), local(constants.SHARES), local(STATE)
    described, own = at(patches.described, DESCRIBED * tile), at(patches.planes, 2 * 9 * tile)
    hints = at(described, PATCH_SCALARS)

    sources, sent, planes = level
    x, y, z = scaled(get3(readers.coords, tile, readers.rows), 2.0**-number)
    link = find_link(sources, (where(is_reader, x, x * 0.0 + _NOWHERE), y, z), constants.FAINT_MASS)
    receive(inputs, vectors, 2 * READ_CHANNELS, link, sent, READ_CHANNELS)
    mean_matrix(blend, link, planes, 9)
    linear_vectors(guesses, layers.guesses, vectors)
    copy(at(inputs, 2 * READ_CHANNELS), described, PATCH_SCALARS)
    put(inputs, 2 * READ_CHANNELS + PATCH_SCALARS, get(readers.fineness, tile))
    _compare(at(inputs, 2 * READ_CHANNELS + PATCH_SCALARS + 1), guesses, hints, blend, own)
    linear(hidden, layers.hidden, inputs)
    silu(hidden, constants.READOUT_HIDDEN)
    linear(shares, layers.shares, hidden)
    linear(state, layers.state, hidden)

    softmax(shares, constants.PLANES)
    for entry in range(9):
        put(blend, entry, dot3(get3(shares, 0, 1), (get(blend, entry), get(own, entry), get(own, 9 + entry))))
    axis, side = zero3(), get3(guesses, 0, GUESSES)
    for index in range(GUESSES):
        for_axis, for_side, for_hint = get3(shares, constants.PLANES + index, GUESSES)
        axis = add_scaled(axis, get3(guesses, index, GUESSES), for_axis)
        side = add_scaled(side, get3(guesses, index, GUESSES), for_side)
        side = add_scaled(side, get3(hints, index, constants.PATCH_VECTORS), for_hint)
    add_outer(blend, axis, axis)
    normal = main_axis(blend)

    put3(out.answers, tile, out.tiles, either(is_reader, normal, get3(out.answers, tile, out.tiles)))
    row = 3 * out.tiles + tile
    put(out.answers, row, where(is_reader, 2.0 * dot3(side, normal), get(out.answers, row)))
    for row in range(STATE * tile, STATE * (tile + 1)):
        put(out.state, row, where(is_reader, get(state, row - STATE * tile), get(out.state, row)))
