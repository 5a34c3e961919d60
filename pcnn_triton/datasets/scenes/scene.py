"""A survey's points in columns of a grid on the ground, so that any area is quick to cut out."""

import dataclasses
import hashlib
from typing import NamedTuple

import numpy as np
import torch

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.io.failures import FormatError

COLUMN = 16
"""A column's side in voxels. It is a cell of the network's coarsest level, so cuts along columns split no cell."""

# Files round their coordinates. Without this shift many points would lie on a voxel's face, and fall to either side.
_SHIFT = 0.0137  # voxels
_CROWDED = 64 * COLUMN**2  # points
_FARTHEST_COLUMN = 2**30
_CHUNK = 1 << 18


class Piece(NamedTuple):
    rows: np.ndarray  # [P]: of the scene
    points: np.ndarray  # [P,3] float32, in metres from a corner of the grid
    features: np.ndarray  # [P,F] float32


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """Rows are in order of column. The grid has its corner at the origin, whatever the file's extent."""

    side: float  # of a column, in metres
    places: np.ndarray  # [M,2] int64: each occupied column's place in the grid
    ptr: np.ndarray  # [M+1]: each column's first row
    points: np.ndarray  # [N,3] float32: x and y from the column's corner, and z from a whole number of sides
    features: np.ndarray  # [N,F] float16

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ptr)

    @property
    def density(self) -> float:
        """Points in a square metre of ground, around the median point."""
        sizes = np.sort(self.sizes)
        return float(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)] / self.side**2)

    @property
    def fingerprint(self) -> str:
        """Knows the points again under any name, and in any order or format."""
        return hashlib.sha256(np.column_stack([self.places, self.sizes]).astype("<i8").tobytes()).hexdigest()[:16]

    def columns_in(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The columns whose places are from `low` up to, but not including, `high`."""
        first, last = np.searchsorted(self.places[:, 0], [low[0], high[0]])
        across = self.places[first:last, 1]
        return first + np.flatnonzero((across >= low[1]) & (across < high[1]))

    def cut(self, columns: np.ndarray, corner: np.ndarray) -> Piece:
        """These columns' points, measured from the corner of the column whose place is `corner`."""
        sizes = self.ptr[columns + 1] - self.ptr[columns]
        rows = np.repeat(self.ptr[columns] - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
        shifts = np.pad((self.places[columns] - corner) * self.side, ((0, 0), (0, 1))).astype(np.float32)
        points = self.points.take(rows, 0) + np.repeat(shifts, sizes, 0)
        return Piece(rows, points, self.features.take(rows, 0).astype(np.float32))


class Arrangement(NamedTuple):
    scene: Scene  # without features
    sources: np.ndarray  # [N]: the point that each of the scene's rows is
    dropped: np.ndarray  # the points that crowded columns left out
    stand_ins: np.ndarray  # and the scene's row that stands for each


def arrange(points: np.ndarray, voxel_size: float) -> Arrangement:
    """Sort finite `[N,3]` points, in metres, into columns."""
    side, shift = COLUMN * voxel_size, _SHIFT * voxel_size
    if (farthest := max(-points.min(), points.max())) > _FARTHEST_COLUMN * side:
        raise FormatError(f"has a coordinate of {farthest:.3g}, which is too far out for voxels of {voxel_size:g}")
    keys = np.empty(len(points), np.int64)
    for part in chunks(len(points)):
        keys[part] = place_keys(np.floor((points[part].T[:2] + shift) / side).astype(np.int64).T)
    sorted_keys, order = (each.numpy() for each in torch.from_numpy(keys).sort(stable=True))
    ptr = np.flatnonzero(np.r_[True, sorted_keys[1:] != sorted_keys[:-1], True])
    del keys, sorted_keys
    places = np.floor((points[order[ptr[:-1]], :2] + shift) / side).astype(np.int64)

    level = np.floor(np.median(points[:: len(points) // 1024 + 1, 2]) / side)
    corners = np.column_stack([places, np.full(len(places), level)]) * side - shift
    offsets = np.empty(points.shape, np.float32)
    for part in chunks(len(points)):
        offsets[part] = points.take(order[part], 0) - np.repeat(corners, np.diff(ptr.clip(part.start, part.stop)), 0)
    return _thinned(Scene(side, places, ptr, offsets, np.empty((len(points), 0), np.float16)), order)


def place_keys(places: np.ndarray) -> np.ndarray:
    """One number for each `[2]` place, in the places' own order."""
    return (places[:, 0] << 32) + places[:, 1]


def chunks(count: int) -> list[slice]:
    return [slice(first, first + _CHUNK) for first in range(0, count, _CHUNK)]


def _thinned(scene: Scene, order: np.ndarray) -> Arrangement:
    """A crowded column, as beside a scanner, keeps one point in each quarter of a voxel. That bounds any cut's size."""
    crowded = np.flatnonzero(scene.sizes > _CROWDED)
    if not len(crowded):
        return Arrangement(scene, order, order[:0], order[:0])
    stand_ins = np.arange(len(order))
    for first, last in zip(scene.ptr[crowded], scene.ptr[crowded + 1], strict=True):
        kept, groups = group_rows(np.floor(scene.points[first:last] / (scene.side / COLUMN / 4)).astype(np.int64))
        stand_ins[first:last] = first + kept[groups]
    is_kept = stand_ins == np.arange(len(order))
    before = np.r_[0, is_kept.cumsum()]
    thin = Scene(scene.side, scene.places, before[scene.ptr], scene.points[is_kept], scene.features[is_kept])
    return Arrangement(thin, order[is_kept], order[~is_kept], before[stand_ins[~is_kept]])
