"""Reduce a cloud to its distinct points, and refuse one that has no surface."""

import numpy as np

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.errors import InputError
from pcnn_triton.normals.neighbours import build_tree, find_nearest, spacing

_SAMPLE = 256
_RANK = 16
_SAME = 5e-4  # of the typical spacing
_BULK = 0.75  # the share of the points that set the scale
_FARTHEST = 1e15  # in that scale
_STRAIGHT = 1e-6


def distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points, centred, rescaled and in spatial order; and the one that stands for each row, or -1.

    The result does not depend on the order of the rows.
    """
    is_finite, places = np.logical_and.reduce([np.isfinite(axis) for axis in points.T]), np.full(len(points), -1)
    points = points if is_finite.all() else points[is_finite]
    first, groups = group_rows(points)
    if len(first) < 3:
        raise InputError(f"normals need at least 3 distinct finite points, but there are {len(first)}")
    points = points.take(first, 0)
    # Hashes put the points in random order, so the first few are a fair sample.
    points -= np.median(points[:_SAMPLE], axis=0)
    reach = np.quantile(np.abs(points[:_SAMPLE]).max(1), _BULK)
    points = points.clip(-_FARTHEST * reach, _FARTHEST * reach) / reach
    sample = points[:_SAMPLE]
    rank = min(_RANK, len(sample) - 1)
    radii = np.linalg.norm(sample[find_nearest(sample, sample, rank + 1)[:, rank]] - sample, axis=1)
    typical = spacing(np.median(radii), rank * len(points) / len(sample))

    # Copies that differ only by rounding would fill each other's neighbourhoods.
    first, near_groups = group_rows(np.rint(points / (_SAME * typical)))
    points = points.take(first, 0)
    if _is_line(points[:_SAMPLE]) and _is_line(points):
        raise InputError("the points lie on one straight line, so they have no normals")
    order, positions = build_tree(points).order.numpy(), np.empty(len(points), np.intp)
    positions[order] = np.arange(len(order))
    places[is_finite] = positions[near_groups][groups]
    return points.take(order, 0), places


def _is_line(points: np.ndarray) -> bool:
    # Far outliers are drawn in, or everything else would look like one point beside them.
    offsets = points - points[np.abs(points).max(1).argmin()]
    offsets /= np.abs(offsets).max(1, keepdims=True).clip(1)
    _, middle, largest = np.linalg.eigvalsh(offsets.T @ offsets)
    return bool(middle <= _STRAIGHT**2 * largest)
