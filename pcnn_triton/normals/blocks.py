"""Layers on scalars and vectors. Vectors are only scaled, added and dotted, so they turn with the cloud."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcnn_triton.backends.normal_kernels import constants
from pcnn_triton.normals.algebra import dot
from pcnn_triton.normals.pyramid import Level
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.restriction import restrict

_S, _V = constants.SCALAR_CHANNELS, constants.VECTOR_CHANNELS


class Features(NamedTuple):
    scalars: Tensor  # [M,S]
    vectors: Tensor  # [3,M,V]


class Link:
    """Gaussian means from a level's cells to other points, given in cells of `scale` times the size."""

    def __init__(self, source: Level, query: Cloud | None = None, scale: float = 1.0) -> None:
        self._source, cloud = source, source.cloud
        self._query = cloud if query is None else query
        if scale != 1:
            self._query = cloud.derive(self._query.points * scale, cloud.sigma, self._query.layout)
        self.dtype = torch.promote_types(cloud.points.dtype, self._query.points.dtype)
        self.sources, self.targets = (
            part.points.T.to(self.dtype).contiguous()[:, :, None] for part in (cloud, self._query)
        )

    def mean(self, columns: list[Tensor]) -> Tensor:
        """`[Q,C]` means of the joined `[M,_]` columns. They fade to zero where no cell is near."""
        values = torch.cat([*columns, torch.ones_like(columns[0][:, :1])], 1)
        field = extend(values, self._source.cloud, self._source.weights)
        sums, mass = restrict(field, self._query).split([values.shape[1] - 1, 1], 1)
        return sums * (mass.detach() + constants.FAINT_MASS).reciprocal()


class Message(nn.Module):
    """Reads the features' means, the scalars' gradients and the vectors' divergences at a link's targets."""

    def __init__(self, width: int = _V) -> None:
        super().__init__()
        self.scalars = nn.Linear(_S, width)
        self.vectors = nn.Linear(_V, width, bias=False) if width != _V else nn.Identity()

    def forward(self, features: Features, link: Link) -> tuple[list[Tensor], list[Tensor]]:
        scalars, vectors = self.scalars(features.scalars).to(link.dtype), self.vectors(features.vectors).to(link.dtype)
        # A Gaussian's gradient is G·(x - y), so one plain sum of f and f·x gives values and derivatives alike.
        sent = [scalars, dot(vectors, link.sources), *vectors, *(scalars * link.sources)]
        received = link.mean(sent).unflatten(1, (8, -1)).transpose(0, 1).contiguous()
        (scalars,), (flux,), vectors, moment = received.split([1, 1, 3, 3])
        divergence, gradient = flux - dot(vectors, link.targets), moment - scalars * link.targets
        return [scalars.float(), constants.DERIVATIVE_GAIN * divergence.float()], [
            vectors.float(),
            constants.DERIVATIVE_GAIN * gradient.float(),
        ]


class Block(nn.Module):
    """Updates a level's features with a message from itself or from the next level."""

    def __init__(self) -> None:
        super().__init__()
        self.message = Message()
        self.left, self.right = (nn.Linear(3 * _V, _V, bias=False) for _ in range(2))
        self.hidden = nn.Linear(_S + 4 * _V, constants.BLOCK_HIDDEN)
        self.update = nn.Linear(constants.BLOCK_HIDDEN, _S)
        self.gates = nn.Linear(constants.BLOCK_HIDDEN, 2 * _V)
        self.norm = nn.LayerNorm(_S)
        nn.init.constant_(self.gates.bias, 0.5)

    def forward(self, features: Features, level: Level, source: Features, link: Link) -> Features:
        scalars, vectors = self.message(source, link)
        joined, normals = torch.cat([features.vectors, *vectors], 2), level.normals[:, :, None]
        left, right = self.left(joined), self.right(joined)
        height = dot(right, normals)
        products = [dot(left, right), dot(left, normals) * height]
        hidden = nn.functional.silu(self.hidden(torch.cat([features.scalars, *scalars, *products], 1)))
        free, upright = self.gates(hidden).chunk(2, 1)
        moved = features.vectors.addcmul(left, free).addcmul(normals, upright * height)
        size = (dot(moved, moved).mean(1, keepdim=True) + constants.SHORT_VECTOR).rsqrt()
        return Features(self.norm(features.scalars + self.update(hidden)), moved * (constants.VECTOR_LENGTH * size))
