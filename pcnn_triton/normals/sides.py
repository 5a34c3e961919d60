"""Choose the side that each normal faces, where no viewpoint says."""

import functools

import numpy as np
from scipy import sparse

from pcnn_triton._common.groups import group_means
from pcnn_triton.normals import ground, sheets
from pcnn_triton.normals.bridges import find_bridges
from pcnn_triton.normals.signs import consistent_signs, signed_regions

_SURE = 3.0  # mean log-odds
_CLOSED = 0.1  # the length of the mean normal
_LOW_VOTES, _HIGH_VOTES = 5, 3  # of the lower and the upper half of the points, so that a floor outvotes its ceiling


def choose_signs(
    points: np.ndarray,
    normals: np.ndarray,
    outward: np.ndarray,
    links: sparse.csr_array,
    is_layered: np.ndarray,
    up: np.ndarray | None,
) -> np.ndarray:
    """±1 for each normal, from the log-odds that it points out and those that two point to the same side."""
    bridges = find_bridges(points, normals, outward)
    if up is None:
        signs = consistent_signs(links, bridges, outward)
    else:
        signs, regions = signed_regions(links, outward, bridges)
        signs *= _upward_signs(points @ up, normals * signs[:, None], outward * signs, regions, up)

    # Without `up`, or under an object that outvoted it, a floor may face either way.
    floor = ground.find_floor(points, normals * signs[:, None], up)
    if floor and (up is None or floor.side < 0):
        objects = ground.object_signs(points, normals, outward, links, floor.side * signs, floor.up)
        if (objects != 0).mean() > (1 - floor.share) / 2:  # else it is a closed shape's base
            return np.where(objects != 0, objects, floor.side * signs)
    if up is not None:
        objects = ground.object_signs(points, normals, outward, links, signs, up)
        return np.where(objects != 0, objects, signs)
    if sheets.is_open(outward):
        return signs
    return np.where(is_layered & sheets.is_two_faced(outward * signs), np.copysign(1, outward), signs)


def _upward_signs(
    heights: np.ndarray, normals: np.ndarray, outward: np.ndarray, regions: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """±1 for each point, the same throughout a region of consistent normals. Up and the network both have a vote."""
    mean = functools.partial(group_means, groups=regions)
    for_up = mean(np.where(heights < np.median(heights), _LOW_VOTES, _HIGH_VOTES) * (normals @ up))
    # A room's corner looks a little like a box's, so on an open surface the network counts only as far as it is sure.
    is_closed = np.linalg.norm(mean(normals), axis=1) < _CLOSED
    trust = np.where(is_closed, 1, np.square(mean(outward) / _SURE).clip(max=1))
    return np.where(for_up + trust * mean(np.tanh(outward / 2)) < 0, np.float32(-1), np.float32(1))[regions]
