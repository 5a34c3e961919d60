"""Reduce a cloud to its distinct points, and refuse one that has no surface."""

import numpy as np
from scipy.spatial import KDTree

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.errors import InputError

_SAMPLE = 256
_RANK = 16
_SAME = 1e-3  # of the typical spacing
_FARTHEST = 1e15  # in typical spacings
_STRAIGHT = 1e-6


def distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points, centred, rescaled and in spatial order; and the one that stands for each row.

    The result does not depend on the order of the rows.
    """
    first, groups = group_rows(points + 0.0)  # -0 becomes 0
    if len(first) < 3:
        raise InputError(f"normals need at least 3 distinct finite points, but there are {len(first)}")
    points = points[first]
    # Hashes put the points in random order, so the first few are a fair sample.
    points -= np.median(points[:_SAMPLE], axis=0)
    reach = np.quantile(np.abs(points[:_SAMPLE]).max(1), 0.75)
    points = points.clip(-_FARTHEST * reach, _FARTHEST * reach) / reach
    sample = points[:_SAMPLE]
    rank = min(_RANK, len(sample) - 1)
    spacing = np.median(KDTree(sample).query(sample, [rank + 1])[0]) * (len(sample) / len(points) / rank) ** 0.5

    # Copies that differ only by rounding would fill each other's neighbourhoods.
    first, near_groups = group_rows(np.rint(points / (_SAME * spacing)) + 0.0)
    points = points[first]
    _refuse_line(points)
    order = KDTree(points, balanced_tree=False, compact_nodes=False).indices
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return points[order], places[near_groups[groups]]


def _refuse_line(points: np.ndarray) -> None:
    # Far outliers are drawn in, or everything else would look like one point beside them.
    offsets = points - points[np.abs(points).max(1).argmin()]
    offsets /= np.abs(offsets).max(1, keepdims=True).clip(1)
    _, middle, largest = np.linalg.eigvalsh(offsets.T @ offsets)
    if middle <= _STRAIGHT**2 * largest:
        raise InputError("the points lie on one straight line, so they have no normals")
