"""The network's view of a cloud: ever coarser levels of cells, which each point joins at the level of its own spacing.

A level is measured in its own cell size, so all levels look alike and can share one set of weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.normals.patches import PATCH_SCALARS, PATCH_VECTORS, Patches, find_patches
from pcnn_triton.normals.planes import dot, fit_plane, outer, trace
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.restriction import restrict
from pcnn_triton.ops.segments import segment_sum

CELL_SCALARS = PATCH_SCALARS + 9
CELL_VECTORS = PATCH_VECTORS + 2
CELL = 2.0  # in point spacings

_SIGMA = 0.7  # in cells
_TOLERANCE = 1e-2
_FINEST = -6
_LARGEST_GAP = 4096.0  # in cells
_FLOAT32_REACH = 8192.0  # in cells
_BULK = 0.97  # the share of the points that lie within two cells of the centre, on the top level
_SHIFT = 0.37  # in cells: keeps a plane through the median, and a pixel grid, off the cells' walls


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
    levels: list[Level]  # finest first; each has cells twice as large as the one before
    fineness: Tensor  # [N]: log2 of a point's spacing, in cells of the level it reads


class _Cells(NamedTuple):
    keys: np.ndarray  # [M,4]: the cloud, and the place along each axis
    moments: Tensor  # [M,13] float64: sums of 1, x and x xᵀ over the points


def build_pyramid(clouds: Sequence[np.ndarray], device: torch.device, cell: float = CELL) -> Pyramid:
    """For `[N,3]` float64 clouds in any units."""
    patches = find_patches(clouds)
    sizes = [len(points) for points in clouds]
    placed = [
        _placed(points, spacing.numpy(), cell)
        for points, spacing in zip(clouds, patches.spacing.split(sizes), strict=True)
    ]
    positions, octaves, tops = (np.concatenate(column) for column in zip(*placed, strict=True))
    owners = np.repeat(np.arange(len(clouds)), sizes)
    reads_at = np.clip(np.trunc(octaves), _FINEST, tops).astype(np.int64)
    joins_at = _with_margin(reads_at, patches.neighbours.numpy())
    described = torch.cat([patches.scalars.new_ones(1, len(owners)), patches.scalars, patches.vectors.flatten(0, 1)]).T

    levels, cells = [], _Cells(np.zeros((0, 4), np.int64), described.new_zeros(0, 13, dtype=torch.float64))
    top_of_cloud = tops[np.cumsum(sizes) - 1]
    for number in range(joins_at.min(), tops.max() + 1):
        joiners, readers = np.flatnonzero(joins_at == number), np.flatnonzero(reads_at == number)
        cells, homes = _merged(cells, top_of_cloud >= number, positions[joiners] / 2.0**number, owners[joiners])
        inputs = segment_sum(described[joiners], homes, len(cells.keys))
        reader_cloud = _cloud(
            torch.from_numpy(positions[readers] / 2.0**number).to(device), owners[readers], len(sizes)
        )
        levels.append(_level(cells, inputs.to(device), torch.from_numpy(readers).to(device), reader_cloud))
    fineness = torch.from_numpy(np.clip(octaves - reads_at, -2, 2) - np.log2(cell / CELL)).float()
    return Pyramid(patches.to(device), levels, fineness.to(device))


def _placed(points: np.ndarray, spacing: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point: its position in cells of level 0, log2 of its spacing over the median, and the top level."""
    typical = np.median(spacing)
    positions = (points - np.median(points, axis=0)) / (cell * typical)
    if np.abs(positions).max() > _LARGEST_GAP:
        positions = np.stack([_without_gaps(axis) for axis in positions.T], 1)
    radius = np.quantile(np.linalg.norm(positions, axis=1), _BULK)
    return positions + _SHIFT, np.log2(spacing / typical), np.full(len(points), int(np.log2(max(radius, 2))))


def _without_gaps(values: np.ndarray) -> np.ndarray:
    """Shorten huge empty stretches, across which sums of squared coordinates would lose their precision."""
    order, closed = np.argsort(values), np.empty_like(values)
    closed[order] = np.diff(values[order], prepend=values.min()).clip(max=_LARGEST_GAP).cumsum()
    return closed - np.median(closed)


def _with_margin(reads_at: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """A point's neighbours must be present on the level that it reads."""
    joins_at = reads_at.copy()
    for number in range(reads_at.max() - 1, reads_at.min() - 1, -1):
        around = neighbours[:, reads_at == number]
        joins_at[around] = np.minimum(joins_at[around], number)
    return joins_at


def _merged(finer: _Cells, goes_on: np.ndarray, positions: np.ndarray, owners: np.ndarray) -> tuple[_Cells, Tensor]:
    """The next level's cells, from those of the clouds that go on and from new points; and each new point's cell."""
    kept = goes_on[finer.keys[:, 0]]
    keys = np.concatenate(
        [finer.keys[kept] >> [0, 1, 1, 1], np.column_stack([owners, np.floor(positions).astype(np.int64)])]
    )
    x = torch.from_numpy(positions)
    fresh = torch.cat([torch.ones_like(x[:, :1]), x, (x[:, :, None] * x[:, None]).flatten(1)], 1)
    halved = finer.moments[kept] * x.new_tensor([1] + [1 / 2] * 3 + [1 / 4] * 9)
    first, groups = group_rows(keys)
    # Cells take the order of their points, so that neighbours in space stay neighbours in memory.
    first, homes = np.sort(first), torch.from_numpy(first.argsort().argsort()[groups])
    return _Cells(keys[first], segment_sum(torch.cat([halved, fresh]), homes, len(first))), homes[len(halved) :]


def _cloud(positions: Tensor, owners: np.ndarray, clouds: int) -> Cloud:
    if not len(positions) or positions.abs().max() < _FLOAT32_REACH:
        positions = positions.float()
    batch = torch.from_numpy(owners.copy()).to(positions.device)
    return Cloud(positions, _SIGMA, batch=batch, batch_size=clouds, tolerance=_TOLERANCE, check=False)


def _level(cells: _Cells, inputs: Tensor, readers: Tensor, reader_cloud: Cloud) -> Level:
    moments = cells.moments.to(inputs.device)
    counts, means = moments[:, 0], moments / moments[:, :1]
    cloud = _cloud(means[:, 1:4], cells.keys[:, 0], reader_cloud.batch_size)
    # Between counting points, which follows the density, and counting cells, which favours stray points.
    weights = counts.sqrt()
    around = restrict(extend(means, cloud, weights)).T.contiguous()
    mass, own = around[0], means.T.contiguous()
    around = around / mass
    normals, planes, measures = fit_plane(_covariance(around))
    rise = (own[1:4] - around[1:4]).float()
    in_cell = _covariance(own).float()
    depth = dot(dot(in_cell, normals[:, None]), normals)
    joined, described = inputs[:, 0], inputs[:, 1:] / inputs[:, :1].clamp_min(1)
    extras = [(weights / mass).log() + 1.5, 3 * trace(in_cell).relu().sqrt(), 6 * depth.relu().sqrt()]
    extras += [joined / counts, counts.clamp_max(8).log() - 1]
    scalars, vectors = described.split([PATCH_SCALARS, 3 * PATCH_VECTORS], 1)
    rises = torch.stack([3 * rise, 6 * normals * dot(normals, rise)], 2)
    return Level(
        cloud,
        (weights / mass.mul(weights).sqrt()).float(),
        normals,
        planes.flatten(0, 1).T.contiguous(),
        torch.cat([scalars, measures.T, torch.stack([extra.float() for extra in extras], 1)], 1),
        torch.cat([vectors.unflatten(1, (3, -1)).transpose(0, 1), rises], 2),
        readers,
        reader_cloud,
    )


def _covariance(means: Tensor) -> Tensor:
    return means[4:].unflatten(0, (3, 3)) - outer(means[1:4])
