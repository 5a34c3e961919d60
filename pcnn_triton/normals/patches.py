"""Each point's nearest neighbours, and what plane fits say about them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcnn_triton.normals.neighbours import find_nearest, spacing
from pcnn_triton.normals.planes import dot, fit_plane

NEIGHBOURS = 16
PATCH_SCALARS = 14
PATCH_VECTORS = 4
CHUNK = 4096  # points whose neighbours stay in the cache
_INNER = 6


class Patches(NamedTuple):
    """The last axis counts points. Lengths are in units of each patch's radius."""

    neighbours: Tensor  # [K,N], nearest first
    offsets: Tensor  # [3,K,N]
    spacing: Tensor  # [N], in the cloud's units
    scalars: Tensor  # [PATCH_SCALARS,N]
    vectors: Tensor  # [3,PATCH_VECTORS,N]
    planes: Tensor  # [2,3,3,N]: n nᵀ of the inner neighbours, and of all

    def to(self, device: torch.device) -> "Patches":
        return Patches(*(part.to(device) for part in self))


def find_patches(clouds: Sequence[np.ndarray]) -> Patches:
    """For `[N,3]` float64 clouds of two points or more. The result joins them, and no patch spans two."""
    parts, first = [], 0
    for points in clouds:
        count = min(NEIGHBOURS, len(points) - 1)
        distances, found = find_nearest(points, points, count + 1)
        ranks = 1 + np.arange(NEIGHBOURS) * count // NEIGHBOURS  # a tiny cloud repeats its neighbours
        reach = _positive(distances[:, -1])
        coordinates, radii, spacings = map(torch.from_numpy, (points.T.copy(), reach, spacing(reach, count)))
        for begin in range(0, len(points), CHUNK):
            rows = slice(begin, begin + CHUNK)
            neighbours = torch.from_numpy(found[rows].T[ranks])
            offsets = (at_neighbours(coordinates, neighbours) - coordinates[:, None, rows]).div_(radii[rows]).float()
            parts.append((neighbours + first, offsets, spacings[rows], *_describe(offsets)))
        first += len(points)
    return Patches(*(torch.cat(column, -1) for column in zip(*parts, strict=True)))


def _positive(radii: np.ndarray) -> np.ndarray:
    """A pile of duplicates has no radius of its own."""
    return np.where(radii > 0, radii, np.median(radii[radii > 0]) if radii.any() else 1.0)


def at_neighbours(values: Tensor, neighbours: Tensor) -> Tensor:
    """`[C,K,M]` from `[C,N]` values."""
    index = neighbours.flatten()
    return torch.stack([row.index_select(0, index) for row in values]).unflatten(1, neighbours.shape)


def _describe(offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The heights' third and fourth moments tell a thin wall's two sides from noise."""
    scalars, vectors, planes = [], [], []
    for count in (_INNER, NEIGHBOURS):
        members = torch.nn.functional.pad(offsets[:, :count], (0, 0, 1, 0))
        centre = members.mean(1)
        members = members - centre[:, None]
        covariance = torch.stack([(members * axis).mean(1) for axis in members])
        normal, plane, measures = fit_plane(covariance)
        heights = dot(members, normal[:, None])
        heights = heights * (heights.square().mean(0) + 1e-5).rsqrt()
        squares = heights.square()
        scalars += [*measures, heights[0].abs(), squares.square().mean(0) / 3, 2 * dot(centre, centre).sqrt()]
        vectors += [normal * heights[0], normal * (squares * heights).mean(0)]
        planes.append(plane)
    return torch.stack(scalars), torch.stack(vectors, 1), torch.stack(planes)
