"""The network behind `estimate_normals`: a U-net whose levels share their weights, then rounds of refinement."""

import torch
from torch import Tensor, nn

from pcnn_triton.backends.normal_kernels import constants
from pcnn_triton.normals.algebra import dot, main_axis, outer
from pcnn_triton.normals.blocks import Block, Features, Link, Message
from pcnn_triton.normals.pyramid import Level, Pyramid
from pcnn_triton.normals.refine import Columns, Estimate, Refinement

_ROUNDS = 3


class PyramidNetwork(nn.Module):
    """Takes a `Pyramid`, and gives an estimate for each round. The last is the best."""

    def __init__(self) -> None:
        super().__init__()
        self.scalars = nn.Sequential(
            nn.Linear(constants.CELL_SCALARS, constants.SCALAR_CHANNELS),
            nn.SiLU(),
            nn.Linear(constants.SCALAR_CHANNELS, constants.SCALAR_CHANNELS),
        )
        self.vectors = nn.Linear(constants.CELL_VECTORS, constants.VECTOR_CHANNELS, bias=False)
        self.from_finer, self.before, self.from_coarser = Block(), Block(), Block()
        self.after = nn.ModuleList([Block(), Block()])
        self.own_plane = nn.Linear(constants.SCALAR_CHANNELS, 1)
        self.readout = Readout()
        self.rounds = nn.ModuleList(Refinement() for _ in range(_ROUNDS))

    def forward(self, view: Pyramid) -> list[Estimate]:
        levels = view.levels
        links = [Link(level) for level in levels]
        encoded: list[Features] = []
        for number, level in enumerate(levels):
            features = Features(self.scalars(level.scalars), self.vectors(level.vectors))
            if number:
                features = self.from_finer(features, level, encoded[-1], Link(levels[number - 1], level.cloud, 2.0))
            encoded.append(self.before(features, level, features, links[number]))

        readings, planes = [], levels[-1].planes
        for number, level in reversed(list(enumerate(levels))):
            coarser, features = features, encoded.pop()
            if level is not levels[-1]:
                link = Link(levels[number + 1], level.cloud, 0.5)
                features, planes = self.from_coarser(features, level, coarser, link), link.mean([planes])
            for block in self.after:
                features = block(features, level, features, links[number])
            # A line of points or thick noise has no plane of its own, and keeps a coarser level's.
            planes = planes.lerp(level.planes, self.own_plane(features.scalars).sigmoid())
            if len(level.readers):
                readings.append(self.readout(features, planes, level, view))

        order = torch.cat([level.readers for level in reversed(levels)]).argsort()
        normals, outward, state = (torch.cat(column, -1)[..., order] for column in zip(*readings, strict=True))
        estimates = [Estimate(normals, outward, state)]
        for refinement in self.rounds:
            estimates.append(refinement(estimates[-1], view.patches))
        return estimates


class Readout(nn.Module):
    """A first estimate for the points that read a level."""

    def __init__(self) -> None:
        super().__init__()
        self.message = Message(constants.READ_CHANNELS)
        self.guesses = nn.Linear(2 * constants.READ_CHANNELS, constants.GUESSES, bias=False)
        self.hidden = Columns(constants.READOUT_INPUTS, constants.READOUT_HIDDEN)
        self.shares = Columns(constants.READOUT_HIDDEN, constants.SHARES)
        self.state = Columns(constants.READOUT_HIDDEN, constants.STATE)

    def forward(self, features: Features, planes: Tensor, level: Level, view: Pyramid) -> tuple[Tensor, ...]:
        link, readers = Link(level, level.reader_cloud), level.readers
        scalars, vectors = self.message(features, link)
        guesses = self.guesses(torch.cat(vectors, 2)).mT.contiguous()
        inner, whole = view.patches.planes[..., readers]
        wide, hints = link.mean([planes]).T.contiguous().unflatten(0, (3, 3)), view.patches.vectors[..., readers]
        agreements = [(a * b).sum((0, 1))[None] for a, b in ((wide, inner), (wide, whole), (inner, whole))]
        products = [dot(guesses, guesses[:, :1]), dot(guesses, hints), dot(guesses, hints[:, 2:3])]
        own = [view.patches.scalars[:, readers], view.fineness[None, readers]]
        hidden = nn.functional.silu(
            self.hidden(torch.cat([*(part.T for part in scalars), *own, *agreements, *products]))
        )
        mixture, for_axis, for_side = self.shares(hidden).split(
            [constants.PLANES, constants.GUESSES, constants.GUESSES + constants.PATCH_VECTORS]
        )
        blend = dot(mixture.softmax(0)[:, None, None], torch.stack([wide, inner, whole]))
        normals = main_axis(blend + outer((guesses * for_axis).sum(1)))
        side = guesses[:, 0] + (torch.cat([guesses, hints], 1) * for_side).sum(1)
        return normals, 2 * dot(side, normals.detach()), self.state(hidden)
