"""Turn what stands on the ground so that it faces out.

Where an object meets the ground two surfaces merge, and the links there may turn the whole object inside out. So the
ground is taken away, and each object's signs are settled on their own.
"""

import functools
from typing import NamedTuple

import numpy as np

from pcnn_triton._common.groups import group_bounds, group_means
from pcnn_triton.backends.normal_kernels import Links
from pcnn_triton.normals.layers import Layers, find_layers
from pcnn_triton.normals.neighbours import find_nearest
from pcnn_triton.normals.signs import signed_regions

_LEVEL = 0.9  # the least cosine between the ground's normal and up
_PARALLEL = 0.99  # a cosine
_STRAYS = 0.01  # the share of heights at either end that are ignored
_SMALLEST = 50  # points of an object
_FEW = 20  # points of ground
_MAJORITY = 0.5  # the mean cosine between an object's walls and the way to the ground beside them
_ONE_SIDED = 0.8  # the length of the mean direction from an object to its ground
_HOLLOW = 0.1  # the share of a solid's volume that may seem to lie over it
_LEAST_CLEARANCE = 0.05
_SAMPLE = 1024
_CANDIDATES = 128  # for the floor's normal
FLOOR_SHARE = 0.1  # of the points
_FLOOR_DEPTH = 0.1  # of the cloud's height


class Floor(NamedTuple):
    up: np.ndarray  # towards the rest of the cloud
    side: int  # 1 if its normals point that way, or else -1
    share: float  # of the points


def find_floor(points: np.ndarray, normals: np.ndarray, up: np.ndarray | None) -> Floor | None:
    """A large plane that has the whole cloud on one side of it: the side of `up`, if that is given."""
    points, normals = (rows[:: len(points) // _SAMPLE + 1] for rows in (points, normals))
    least = FLOOR_SHARE if up is None else _FEW / _SAMPLE
    if up is None:
        is_parallel = np.abs(normals[:: len(normals) // _CANDIDATES + 1] @ normals.T) > _PARALLEL
        parallel = normals[is_parallel[is_parallel.sum(1).argmax()]].astype(float)
        axis = np.linalg.eigh(parallel.T @ parallel).eigenvectors[:, -1]
        up = max(axis, -axis, key=lambda way: on_floor(points @ way, normals @ way).sum())
    is_floor = on_floor(points @ up, normals @ up)
    if is_floor.mean() < least:
        return None
    return Floor(up, 1 if (normals[is_floor] @ up).sum() > 0 else -1, is_floor.mean())


def on_floor(heights: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """Whether each point is among the lowest, and level. `rises` are the normals' parts along up."""
    low, high = np.quantile(heights, [_STRAYS, 1 - _STRAYS])
    return (np.abs(rises) > _LEVEL) & (heights - low < _FLOOR_DEPTH * (high - low))


def object_signs(
    points: np.ndarray, normals: np.ndarray, outward: np.ndarray, links: Links, signs: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """±1 for objects and what lies under them, and 0 for the rest. `signs` must turn the ground's normals up."""
    found = np.zeros(len(points), np.float32)
    if len(points) < _SMALLEST:
        return found
    axes = np.column_stack([*np.linalg.svd(up[None]).Vh[1:], up])  # from here on, z is up
    points, normals = points @ axes, normals @ axes.astype(np.float32)
    layers = find_layers(points, normals, np.flatnonzero(np.abs(normals[:, 2]) > _LEVEL))
    is_ground = layers.is_lowest & (signs * normals[:, 2] > 0)
    if not _FEW <= is_ground.sum() <= len(points) - _SMALLEST:
        return found

    is_cut = is_ground[links.starts] | is_ground[links.ends]
    found, regions = signed_regions(links._replace(odds=np.where(is_cut, 0, links.odds)), outward)
    found[is_ground], regions[is_ground] = 0, -1
    found *= _outer_sides(points, normals * found[:, None], regions, layers)[regions]
    return found + _rises_under_objects(layers, is_ground, found != 0) * np.sign(normals[:, 2])


def _outer_sides(points: np.ndarray, normals: np.ndarray, regions: np.ndarray, layers: Layers) -> np.ndarray:
    """For each region: 1 if it is an object whose normals point out, -1 if they point in, and 0 if it is no object."""
    count, rows = regions.max() + 1, np.flatnonzero(regions >= 0)
    own, positions = regions[rows], points[rows]

    mean = functools.partial(group_means, count=count)
    centres = mean(positions, own)
    offsets = positions - centres[own]
    sides = np.sign(mean(np.vecdot(offsets, normals[rows]), own))  # of the volume, by the divergence theorem
    # A bowl that is seen from above has its volume over it, not under it.
    heights = positions[:, 2] - group_bounds(positions[:, 2:], own)[0][own, 0]
    is_solid = sides * mean(heights * normals[rows, 2], own) > -_HOLLOW * mean(heights, own)

    ground, walls = _ground_and_walls(points, normals, regions, layers)
    owners = regions[walls]
    around = points[ground, :2] - centres[owners, :2]
    # Walls are no objects: a room's floor lies within them, and a street to one side.
    is_within = mean(np.vecdot(around, around), owners) > mean(np.vecdot(offsets[:, :2], offsets[:, :2]), own)
    is_amid = np.linalg.norm(mean(_unit(around), owners), axis=1) < _ONE_SIDED
    facing = np.vecdot(_unit(points[ground, :2] - points[walls, :2]), _unit(normals[walls, :2]))
    faces_ground = sides * mean(facing, owners, zeros=_FEW) > _MAJORITY
    return np.where(is_solid & is_within & is_amid & faces_ground, sides, 0)


def _ground_and_walls(
    points: np.ndarray, normals: np.ndarray, regions: np.ndarray, layers: Layers
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a point of the ground and the nearest steep point of a region that it lies beside."""
    ground = np.flatnonzero(regions < 0)
    is_large = np.bincount(regions[regions >= 0]) >= _SMALLEST
    walls = np.flatnonzero((regions >= 0) & is_large[regions] & (np.abs(normals[:, 2]) < _LEVEL))
    if not len(walls):
        return walls, walls
    walls = walls[find_nearest(points[walls], points[ground], 1)[:, 0]]
    above = layers.above[ground]
    is_under = (above >= 0) & (regions[above] == regions[walls])
    is_beside = ~is_under & (points[ground, 2] < points[walls, 2])
    return ground[is_beside], walls[is_beside]


def _rises_under_objects(layers: Layers, is_ground: np.ndarray, is_object: np.ndarray) -> np.ndarray:
    """Under an object, 1 for the ground, and -1 for an underside that is clear of it by twice its noise. Else 0."""
    is_covered = (layers.above >= 0) & is_object[layers.above]
    noise = layers.clearance[is_ground & ~is_covered]
    least = max(2 * np.quantile(noise, 1 - _STRAYS), _LEAST_CLEARANCE) if len(noise) else np.inf
    return np.where(layers.is_lowest & is_covered & ~is_object, np.where(layers.clearance > least, -1, 1), 0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
