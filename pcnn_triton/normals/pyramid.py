"""The views of a batch of clouds as plain tensors on any device, for the network in torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcnn_triton.backends.arrays import unsort
from pcnn_triton.backends.normal_kernels import constants, untiled
from pcnn_triton.normals.levels import CELL, View, build_view
from pcnn_triton.operators.cloud import Cloud

_FLOAT32_REACH = 8192.0  # in cells


class Patches(NamedTuple):
    """The last axis counts points. Lengths are in units of each patch's radius."""

    neighbours: Tensor  # [K,N], nearest first
    offsets: Tensor  # [3,K,N]
    scalars: Tensor  # [PATCH_SCALARS,N]
    vectors: Tensor  # [3,PATCH_VECTORS,N]
    planes: Tensor  # [2,3,3,N]: n nᵀ of the inner neighbours, and of all


class Level(NamedTuple):
    """M occupied cells."""

    cloud: Cloud  # their centroids
    weights: Tensor  # [M]
    normals: Tensor  # [3,M], of plane fits, with either sign
    planes: Tensor  # [M,9]: n nᵀ
    scalars: Tensor  # [M,CELL_SCALARS]
    vectors: Tensor  # [3,M,CELL_VECTORS]
    readers: Tensor  # the points that take their answer from this level
    reader_cloud: Cloud


class Pyramid(NamedTuple):
    patches: Patches
    levels: list[Level]  # finest first
    fineness: Tensor  # [N]: log2 of a point's spacing, in cells of the level it reads


def build_pyramid(clouds: Sequence[np.ndarray], device: torch.device, cell: float = CELL) -> Pyramid:
    """For `[N,3]` float64 clouds in any units. The result joins them, in their own order."""
    return join_views([build_view(points, cell) for points in clouds], device)


def join_views(views: Sequence[View], device: torch.device) -> Pyramid:
    sizes = [view.tree.size for view in views]
    rows = (_point_rows(view, sum(sizes[:index])) for index, view in enumerate(views))
    coords, reads_at, fineness, neighbours, offsets, described, planes = (
        torch.cat(column).to(device) for column in zip(*rows, strict=True)
    )
    scalars, vectors = described.T.contiguous().split([constants.PATCH_SCALARS, 3 * constants.PATCH_VECTORS])
    offsets = offsets.unflatten(1, (-1, 3)).permute(2, 1, 0).contiguous()
    patches = Patches(
        neighbours.T.contiguous(),
        offsets,
        scalars,
        vectors.unflatten(0, (3, -1)),
        planes.T.unflatten(0, (2, 3, 3)).contiguous(),
    )
    owners, levels = _owners(sizes, device), []
    for number in sorted({number for view in views for number in view.levels}):
        readers = (reads_at == number).nonzero()[:, 0]
        reader_cloud = _cloud(coords[readers] / 2.0**number, owners[readers], len(views))
        levels.append(_level(views, number, readers, reader_cloud))
    return Pyramid(patches, levels, fineness)


def _point_rows(view: View, first: int) -> list[Tensor]:
    size, order, readers, patches = view.tree.size, view.tree.order, view.readers, view.patches
    rows = [readers.coords.T[:size], readers.levels[:size], readers.fineness[:size]]
    rows += [first + order[untiled(patches.neighbours, size)]]
    rows += [untiled(tiles, size) for tiles in (patches.offsets, patches.described, patches.planes)]
    places = unsort(torch.arange(size, device="cpu"), order)
    return [part[places] for part in rows]


def _level(views: Sequence[View], number: int, readers: Tensor, reader_cloud: Cloud) -> Level:
    rows = [
        [tree.coords.T[: tree.size], *(untiled(tiles, tree.size) for tiles in arrays)]
        for tree, *arrays in (view.levels[number] for view in views if number in view.levels)
    ]
    centroids, weights, normals, planes, inputs = (
        torch.cat(column).to(readers.device) for column in zip(*rows, strict=True)
    )
    sizes = [view.levels[number].tree.size if number in view.levels else 0 for view in views]
    cloud = _cloud(centroids, _owners(sizes, readers.device), len(views))
    scalars, vectors = inputs.split([constants.CELL_SCALARS, 3 * constants.CELL_VECTORS], 1)
    vectors = vectors.unflatten(1, (3, -1)).transpose(0, 1).contiguous()
    return Level(cloud, weights[:, 0], normals.T.contiguous(), planes, scalars, vectors, readers, reader_cloud)


def _owners(sizes: list[int], device: torch.device) -> Tensor:
    return torch.repeat_interleave(torch.tensor(sizes, device="cpu")).to(device)


def _cloud(positions: Tensor, owners: Tensor, clouds: int) -> Cloud:
    if not len(positions) or positions.abs().max() < _FLOAT32_REACH:
        positions = positions.float()
    return Cloud(
        positions, constants.SIGMA, batch=owners, batch_size=clouds, tolerance=constants.TOLERANCE, check=False
    )
