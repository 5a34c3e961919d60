"""`PyramidNetwork.forward` on the CPU's kernels, without gradients. Each layer is one pass over the points."""

from operator import attrgetter

import torch
from torch import Tensor, nn

from pcnn_triton.backends import normal_kernels as kernels
from pcnn_triton.backends.normal_kernels import constants, dense
from pcnn_triton.normals.blocks import Block, Message
from pcnn_triton.normals.levels import View
from pcnn_triton.normals.network import PyramidNetwork


def forward(network: PyramidNetwork, view: View) -> tuple[Tensor, Tensor]:
    """`[4,16·tiles]` normals with the log-odds that they point out, and the links' `[tiles,LINKS,16]` log-odds."""
    estimate = _first_estimate(network, view)
    links = kernels.tile_array(estimate.tiles, constants.LINKS)
    for refinement in network.rounds:
        layers = kernels.refine.Refinement(*_linears(refinement, kernels.refine.Refinement._fields))
        estimate = kernels.refine.refine(layers, estimate, view.patches, links)
    return estimate.answers, links


def _first_estimate(network: PyramidNetwork, view: View) -> kernels.readout.Estimate:
    embedding = kernels.blocks.Embedding(*_linears(network, ("scalars.0", "scalars.2", "vectors")))
    from_finer, before, from_coarser, *after = map(
        _block, (network.from_finer, network.before, network.from_coarser, *network.after)
    )
    readout = kernels.readout.Readout(
        _message(network.readout.message), *_linears(network.readout, kernels.readout.Readout._fields[1:])
    )
    levels, update = view.levels, kernels.blocks.update
    features = {number: kernels.blocks.embed(embedding, level) for number, level in levels.items()}
    for number, level in levels.items():
        if number - 1 in levels:
            update(from_finer, features[number], level, features[number - 1], levels[number - 1], 2.0)
        update(before, features[number], level, features[number], level, 1.0)

    estimate, planes = kernels.readout.empty_estimate(view.tree.tiles), levels[max(levels)].planes
    for number, level in reversed(levels.items()):
        if number + 1 in levels:
            update(from_coarser, features[number], level, features.pop(number + 1), levels[number + 1], 0.5)
        for block in after:
            update(block, features[number], level, features[number], level, 1.0)
        if number + 1 in levels:
            gate = dense(network.own_plane)
            planes = kernels.blocks.blend_planes(gate, features[number], level, planes, levels[number + 1])
        if (view.readers.levels == number).any():
            kernels.readout.read(readout, features[number], planes, level, number, view.readers, view.patches, estimate)
    return estimate


def _linears(module: nn.Module, names: tuple[str, ...]) -> list[kernels.Dense]:
    return [dense(attrgetter(name)(module)) for name in names]


def _message(message: Message) -> kernels.blocks.Message:
    if isinstance(message.vectors, nn.Linear):
        return kernels.blocks.Message(dense(message.scalars), dense(message.vectors))
    identity = torch.eye(constants.VECTOR_CHANNELS, dtype=torch.float32, device="cpu")
    return kernels.blocks.Message(
        dense(message.scalars), kernels.Dense(identity, identity.new_zeros(len(identity)), *identity.shape)
    )


def _block(block: Block) -> kernels.blocks.Block:
    norm = kernels.blocks.Norm(block.norm.weight, block.norm.bias, block.norm.eps)
    return kernels.blocks.Block(_message(block.message), norm, *_linears(block, kernels.blocks.Block._fields[2:]))
