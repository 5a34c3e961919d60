"""The U-net's layers, each fused from the search to the new features. A cell's are its scalars, then its vectors."""

from typing import Any, NamedTuple

from torch import Tensor

from pcnn_triton_kernels.cpu.functions import compiled
from pcnn_triton_kernels.cpu.normals import constants
from pcnn_triton_kernels.cpu.normals.algebra import add_scaled, dot3, get3, put3, scaled
from pcnn_triton_kernels.cpu.normals.cells import INPUTS, Level
from pcnn_triton_kernels.cpu.normals.lanes import (
    Dense,
    at,
    copy,
    get,
    linear,
    linear_vectors,
    local,
    put,
    sigmoid,
    silu,
    spread,
    tile_array,
    tiled,
)
from pcnn_triton_kernels.cpu.normals.links import Sources, find_link, mean_matrix, receive, sources_for
from pcnn_triton_kernels.cpu.simd import Pointer, fma, square_root

_S, _V = constants.SCALAR_CHANNELS, constants.VECTOR_CHANNELS
_FEATURES = _S + 3 * _V


class Embedding(NamedTuple):
    first: Dense
    second: Dense
    vectors: Dense


class Message(NamedTuple):
    scalars: Dense
    vectors: Dense


class Norm(NamedTuple):
    weight: Any
    bias: Any
    eps: float


class Block(NamedTuple):
    message: Message
    norm: Norm
    left: Dense
    right: Dense
    hidden: Dense
    update: Dense
    gates: Dense


def embed(layers: Embedding, level: Level) -> Tensor:
    features = tile_array(level.tree.tiles, _FEATURES)
    embed_kernel(level.tree.tiles, layers, level.inputs, features)
    return features


@tiled
def embed_kernel(tile: int, layers: Embedding, inputs: Pointer, features: Pointer) -> None:
    inputs, features, hidden = at(inputs, INPUTS * tile), at(features, _FEATURES * tile), local(_S)
    linear(hidden, layers.first, inputs)
    silu(hidden, _S)
    linear(features, layers.second, hidden)
    linear_vectors(at(features, _S), layers.vectors, at(inputs, constants.CELL_SCALARS))


def send(message: Message, features: Tensor) -> Tensor:
    sent = tile_array(features.shape[0], 4 * message.scalars.outputs)
    send_kernel(features.shape[0], message, features, sent)
    return sent


@tiled
def send_kernel(tile: int, message: Message, features: Pointer, sent: Pointer) -> None:
    features, sent = at(features, _FEATURES * tile), at(sent, 4 * message.scalars.outputs * tile)
    linear(sent, message.scalars, features)
    linear_vectors(at(sent, message.scalars.outputs), message.vectors, at(features, _S))


def update(block: Block, features: Tensor, level: Level, source_features: Tensor, source: Level, scale: float) -> None:
    """Change a level's features in place, by a message from a level whose cells are `1/scale` times as large."""
    sent, sources = send(block.message, source_features), sources_for(source.tree, source.weights)
    block_kernel(level.tree.tiles, block, features, level, sources, sent, scale)


@compiled
def _normalise(scalars: Pointer, change: Pointer, norm: Norm) -> None:
    mean, variance = spread(0.0), spread(norm.eps)
    for channel in range(_S):
        put(scalars, channel, get(scalars, channel) + get(change, channel))
        mean = fma(get(scalars, channel), 1 / _S, mean)
    for channel in range(_S):
        put(scalars, channel, get(scalars, channel) - mean)
        variance = fma(get(scalars, channel) * (1 / _S), get(scalars, channel), variance)
    scale = 1.0 / square_root(variance)
    for channel in range(_S):
        put(scalars, channel, fma(get(scalars, channel) * scale, norm.weight[channel], norm.bias[channel]))


@tiled
def block_kernel(
    tile: int, block: Block, features: Pointer, level: Level, sources: Sources, sent: Pointer, scale: float
) -> None:
    scalars, vectors = at(features, _FEATURES * tile), at(features, _FEATURES * tile + _S)
    inputs, joined, left, right = local(_S + 4 * _V), local(9 * _V), local(3 * _V), local(3 * _V)
    hidden, change, gates = local(constants.BLOCK_HIDDEN), local(_S), local(2 * _V)
    link = find_link(sources, scaled(get3(level.tree.coords, tile, level.tree.rows), scale), constants.FAINT_MASS)
    receive(at(inputs, _S), at(joined, _V), 3 * _V, link, sent, _V)
    copy(inputs, scalars, _S)
    for channel in range(_V):
        put3(joined, channel, 3 * _V, get3(vectors, channel, _V))
    linear_vectors(left, block.left, joined)
    linear_vectors(right, block.right, joined)

    normal = get3(level.normals, 3 * tile, 1)
    for channel in range(_V):
        a, b = get3(left, channel, _V), get3(right, channel, _V)
        put(inputs, _S + 2 * _V + channel, dot3(a, b))
        put(inputs, _S + 3 * _V + channel, dot3(a, normal) * dot3(b, normal))
    linear(hidden, block.hidden, inputs)
    silu(hidden, constants.BLOCK_HIDDEN)
    linear(change, block.update, hidden)
    linear(gates, block.gates, hidden)
    _normalise(scalars, change, block.norm)

    squares = spread(constants.SHORT_VECTOR)
    for channel in range(_V):
        moved = add_scaled(get3(vectors, channel, _V), get3(left, channel, _V), get(gates, channel))
        moved = add_scaled(moved, normal, get(gates, _V + channel) * dot3(get3(right, channel, _V), normal))
        put3(vectors, channel, _V, moved)
        squares = fma(dot3(moved, moved), 1 / _V, squares)
    size = constants.VECTOR_LENGTH / square_root(squares)
    for row in range(3 * _V):
        put(vectors, row, get(vectors, row) * size)


def blend_planes(gate: Dense, features: Tensor, level: Level, coarser_planes: Tensor, coarser: Level) -> Tensor:
    """Between the level's own planes and the coarser level's."""
    planes = tile_array(level.tree.tiles, 9)
    sources = sources_for(coarser.tree, coarser.weights)
    planes_kernel(level.tree.tiles, gate, features, level, sources, coarser_planes, planes)
    return planes


@tiled
def planes_kernel(
    tile: int, gate: Dense, features: Pointer, level: Level, sources: Sources, coarser: Pointer, out: Pointer
) -> None:
    out, own, odds = at(out, 9 * tile), at(level.planes, 9 * tile), local(1)
    link = find_link(sources, scaled(get3(level.tree.coords, tile, level.tree.rows), 0.5), constants.FAINT_MASS)
    mean_matrix(out, link, coarser, 9)
    linear(odds, gate, at(features, _FEATURES * tile))
    share = sigmoid(get(odds, 0))
    for entry in range(9):
        put(out, entry, fma(get(own, entry) - get(out, entry), share, get(out, entry)))
