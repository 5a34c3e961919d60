"""Knowing a shape again, whatever its name, format, units, position, rounding and order of rows.

A fingerprint is the mean of sixteen waves over the points, and a tolerance. Two samples of N points from one surface
differ in each mean by about N^-1/2, and rounding moves it far less. Run folders store these, so they must not change.
"""

import numpy as np

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.datasets.strays import linked_groups

_WAVES = 16
WIDTH = _WAVES + 1
_TOLERANCE, _MOST_TOLERANCE = 0.05, 0.002  # the first is of N^-1/2
_CHUNK = 1 << 14


def _waves() -> tuple[np.ndarray, np.ndarray]:
    """Directions along a spiral over the sphere, at rising frequencies, and their phases."""
    steps = np.arange(_WAVES)
    heights, angles = 1 - (2 * steps + 1) / _WAVES, steps * np.pi * (3 - 5**0.5)
    across = np.sqrt(1 - heights**2)
    directions = np.stack([across * np.cos(angles), across * np.sin(angles), heights], 1)
    frequencies = 3 + (7 * steps % _WAVES) / 4
    return (directions * frequencies[:, None]).astype(np.float32), steps[:, None].astype(np.float32)


_VECTORS, _PHASES = _waves()


def fingerprint(points: np.ndarray) -> np.ndarray:
    """`[WIDTH]` float32, of `[N,3]` finite points."""
    axes = np.array(points.T, np.float64, order="C")
    axes -= axes.mean(1, keepdims=True)
    unit = (axes / (np.sqrt(np.vdot(axes, axes) / len(points)) or 1.0)).astype(np.float32)
    sums = np.zeros(_WAVES)
    for start in range(0, len(points), _CHUNK):
        sums += np.cos(_VECTORS @ unit[:, start : start + _CHUNK] + _PHASES).sum(1)
    return np.append(sums / len(points), min(_TOLERANCE * len(points) ** -0.5, _MOST_TOLERANCE)).astype(np.float32)


class Known:
    """`[B,WIDTH]` fingerprints, to look others up among."""

    def __init__(self, fingerprints: np.ndarray) -> None:
        from scipy.spatial import KDTree  # slow to import

        self.fingerprints, self._tree = fingerprints, KDTree(fingerprints[:, :-1])

    def has(self, fingerprints: np.ndarray) -> np.ndarray:
        """A boolean for each fingerprint."""
        gaps = self._tree.query(fingerprints[..., :-1], p=np.inf, distance_upper_bound=2 * _MOST_TOLERANCE)[0]
        return gaps <= fingerprints[..., -1]


def same_shapes(fingerprints: np.ndarray) -> np.ndarray:
    """A group number for each fingerprint, which the copies of one shape share."""
    from scipy.spatial import KDTree

    first, members = group_rows(fingerprints.astype(np.float64))
    means, tolerances = fingerprints[first, :-1], fingerprints[first, -1]
    matches = KDTree(means).query_ball_point(means, tolerances, p=np.inf)
    pairs = np.array([(index, other) for index, others in enumerate(matches) for other in others])
    return linked_groups(len(first), pairs)[members]
