"""Sharpen normals point by point: a plane fit to the nearest neighbours, with learned weights."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcnn_triton.backends.normal_kernels import constants
from pcnn_triton.normals.algebra import dot, tangents, unit
from pcnn_triton.normals.pyramid import Patches

_CHUNK = 4096  # points whose neighbours stay in the cache


class Estimate(NamedTuple):
    normals: Tensor  # [3,N]
    outward: Tensor  # [N]: the log-odds that a normal points out rather than in
    state: Tensor  # [STATE,N]
    links: Tensor | None = None  # [LINKS,N]: the log-odds that the true normals at a point and its neighbour agree

    @property
    def oriented(self) -> Tensor:
        return self.normals.where(self.outward >= 0, -self.normals)


def at_neighbours(values: Tensor, neighbours: Tensor) -> Tensor:
    """`[C,K,M]` from `[C,N]` values."""
    index = neighbours.flatten()
    return torch.stack([row.index_select(0, index) for row in values]).unflatten(1, neighbours.shape)


class Columns(nn.Linear):
    """A linear layer on `[C,...]`."""

    def forward(self, input: Tensor) -> Tensor:
        product = self.weight @ input.flatten(1)
        return (product if self.bias is None else product.add_(self.bias[:, None])).unflatten(1, input.shape[1:])


class Refinement(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pair = Columns(constants.PAIR_INPUTS, constants.PAIR_HIDDEN, bias=False)
        self.context = Columns(constants.STATE, constants.PAIR_HIDDEN)
        self.votes = Columns(constants.PAIR_HIDDEN, constants.VOTES)
        self.hidden = Columns(constants.STATE + constants.PAIR_HIDDEN + 2, constants.STATE)
        self.update = Columns(constants.STATE, constants.STATE)
        self.decide = Columns(constants.STATE, constants.DECISIONS)

    def forward(self, estimate: Estimate, patches: Patches) -> Estimate:
        # Each round is trained on its own loss, so no gradient needs to pass between points.
        normals, outward = estimate.oriented.detach(), estimate.outward.detach()
        beliefs = torch.cat([normals, (outward.abs() / constants.SURE).tanh()[None]])
        size = _CHUNK if normals.is_cpu else normals.shape[1]
        columns = (beliefs, estimate.outward.abs(), estimate.state, patches.offsets, patches.neighbours)
        parts = [
            self._refine(own, odds, state, offsets, at_neighbours(beliefs, neighbours))
            for own, odds, state, offsets, neighbours in zip(*(part.split(size, -1) for part in columns), strict=True)
        ]
        return Estimate(*(torch.cat(column, -1) for column in zip(*parts, strict=True)))

    def _refine(
        self, own: Tensor, outward: Tensor, state: Tensor, offsets: Tensor, others: Tensor
    ) -> tuple[Tensor, ...]:
        normal = own[:3]
        frame = (*tangents(normal), normal)
        x, y, height = (dot(offsets, axis[:, None]) for axis in frame)
        others = others * torch.ones_like(x).copysign(dot(others[:3], normal[:, None]))
        tilt_x, tilt_y = (dot(others[:3], axis[:, None]) for axis in frame[:2])
        # On a sphere a chord makes opposite angles with the normals at its ends, so `bend` is 0.
        bend = height + dot(offsets, others[:3])
        roughness = (height.square().mean(0) + constants.LEAST_ROUGHNESS**2).sqrt()
        tilt = (tilt_x.square() + tilt_y.square()).sqrt()
        inputs = [
            constants.SLOPE_GAIN * height,
            constants.SLOPE_GAIN * bend,
            height / roughness,
            bend.abs() / roughness,
            constants.SLOPE_GAIN * tilt,
            others[3],
        ]
        inputs += [
            2 * (x.square() + y.square()) - 1,
            tilt / (tilt.mean(0) + constants.LEAST_ROUGHNESS) - 1,
            height.abs() / roughness,
        ]
        pairs = (self.pair(torch.stack(inputs)) + self.context(state)[:, None]).relu_()
        trust, straightness, pull, links = self.votes(pairs)
        hidden = self.hidden(torch.cat([state, pairs.mean(1), own[3:], roughness.log()[None] / 2 + 1]))
        state = state + self.update(nn.functional.silu(hidden))
        centring, stride, damping, kept, added = self.decide(state)

        weights = (2 * trust).softmax(0)
        rise = height + straightness * bend
        x, y, rise = (values - centring.sigmoid() * dot(weights, values) for values in (x, y, rise))
        ridge, weighted_x, weighted_y = (
            constants.MOST_RIDGE * damping.sigmoid() + constants.LEAST_RIDGE,
            weights * x,
            weights * y,
        )
        xx, xy, yy = dot(weighted_x, x) + ridge, dot(weighted_x, y), dot(weighted_y, y) + ridge
        along_x, along_y = dot(weighted_x, rise), dot(weighted_y, rise)
        step = constants.LONGEST_STEP * (stride - 1).sigmoid() / (xx * yy - xy * xy)
        turn_x = (pull * tilt_x).mean(0) - step * (yy * along_x - xy * along_y)
        turn_y = (pull * tilt_y).mean(0) - step * (xx * along_y - xy * along_x)
        turned = unit(normal + turn_x * frame[0] + turn_y * frame[1])
        return turned, outward * (kept + 2).sigmoid() + 2 * added, state, constants.LINK_GAIN * links[: constants.LINKS]
