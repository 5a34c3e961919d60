"""The network behind `estimate_normals`: a U-net whose levels share their weights, then rounds of refinement."""

import torch
from torch import Tensor, nn

from pcnn_triton.normals.blocks import SCALAR_CHANNELS, VECTOR_CHANNELS, Block, Features, Link, Message
from pcnn_triton.normals.patches import PATCH_SCALARS, PATCH_VECTORS
from pcnn_triton.normals.planes import dot, main_axis, outer
from pcnn_triton.normals.pyramid import CELL_SCALARS, CELL_VECTORS, Level, Pyramid
from pcnn_triton.normals.refine import STATE, Columns, Estimate, Refinement

_ROUNDS = 3
_READ = 8
_GUESSES = 4
_HIDDEN = 64


class PyramidNetwork(nn.Module):
    """Takes a `Pyramid`, and gives an estimate for each round. The last is the best."""

    def __init__(self) -> None:
        super().__init__()
        self.scalars = nn.Sequential(
            nn.Linear(CELL_SCALARS, SCALAR_CHANNELS), nn.SiLU(), nn.Linear(SCALAR_CHANNELS, SCALAR_CHANNELS)
        )
        self.vectors = nn.Linear(CELL_VECTORS, VECTOR_CHANNELS, bias=False)
        self.from_finer, self.before, self.from_coarser = Block(), Block(), Block()
        self.after = nn.ModuleList([Block(), Block()])
        self.own_plane = nn.Linear(SCALAR_CHANNELS, 1)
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
        self.message = Message(_READ)
        self.guesses = nn.Linear(2 * _READ, _GUESSES, bias=False)
        inputs = 2 * _READ + PATCH_SCALARS + 3 * _GUESSES + 4
        self.hidden = Columns(inputs, _HIDDEN)
        self.shares = Columns(_HIDDEN, 3 + 2 * _GUESSES + PATCH_VECTORS)
        self.state = Columns(_HIDDEN, STATE)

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
        mixture, for_axis, for_side = self.shares(hidden).split([3, _GUESSES, _GUESSES + PATCH_VECTORS])
        blend = dot(mixture.softmax(0)[:, None, None], torch.stack([wide, inner, whole]))
        normals = main_axis(blend + outer((guesses * for_axis).sum(1)))
        side = guesses[:, 0] + (torch.cat([guesses, hints], 1) * for_side).sum(1)
        return normals, 2 * dot(side, normals.detach()), self.state(hidden)
