"""Choose the side that each normal faces, where no viewpoint says."""

import functools

import numpy as np

from pcnn_triton._common.groups import group_means, group_sums
from pcnn_triton.backends.normal_kernels import Verdicts
from pcnn_triton.normals import ground, sheets
from pcnn_triton.normals.bridges import find_bridges
from pcnn_triton.normals.rooms import inward_signs
from pcnn_triton.normals.signs import signed_regions

_FURNISHED = 0.01  # the share of a room's points that are objects on its floor
_USUAL_UPS = np.eye(3)[1:]
_ACROSS = 0.5  # a cosine
_SURE = 3.0  # mean log-odds
_CLOSED = 0.1  # the length of the mean normal, by area
_STRAY = 4.0  # times the median spacing, beyond which a point stands for no more area
_LOW_VOTES, _HIGH_VOTES = 5, 3  # of the lower and the upper half of the points, so that a floor outvotes its ceiling


def choose_signs(points: np.ndarray, found: Verdicts, up: np.ndarray | None, inside: bool) -> np.ndarray:
    """±1 for each normal, from the log-odds that it points out and those that two point to the same side."""
    normals, outward, is_open = found.normals, found.outward, sheets.is_open(found)
    links = sheets.side_links(found, is_open)
    signs, regions = signed_regions(links, outward, *find_bridges(points, normals, outward))
    if inside:
        signs *= inward_signs(points, normals * signs[:, None], regions)[regions]
    elif up is None:
        signs = np.where(group_sums(signs * outward, regions)[regions] < 0, -signs, signs)
    else:
        signs *= _upward_signs(points, found, signs, regions, up)[regions]

    def with_objects(signs: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, float]:
        objects = ground.object_signs(points, normals, outward, links, signs, up)
        return np.where(objects != 0, objects, signs), np.count_nonzero(objects) / len(objects)

    # Without `up`, or under an object or walls that outvoted it, a floor may face either way.
    floor = ground.find_floor(points, normals * signs[:, None], up)
    if floor and inside and up is None:  # it may be the ceiling or a wall; the true one has most objects on it
        ways = [floor.up, -floor.up, *(axis for axis in _USUAL_UPS if abs(axis @ floor.up) < _ACROSS)]
        return max((with_objects(signs, way) for way in ways), key=lambda result: result[1])[0]
    if floor and (up is None or floor.side < 0):
        turned, share = with_objects(floor.side * signs, floor.up)
        is_room = up is not None and floor.share > ground.FLOOR_SHARE and share > _FURNISHED
        if is_room or share > (1 - floor.share) / 2:  # else it is a closed shape's base
            return turned
    if up is not None:
        return with_objects(signs, up)[0]
    if inside or is_open.all():
        return signs
    return np.where(~is_open & sheets.is_overruled(found, signs), np.copysign(1, outward), signs)


def _upward_signs(
    points: np.ndarray, found: Verdicts, signs: np.ndarray, regions: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """±1 for each region of consistent normals. Up and the network both have a vote."""
    mean = functools.partial(group_means, groups=regions)
    heights, rises, outward = points @ up, signs * (found.normals @ up), signs * found.outward
    for_up = mean(np.where(heights < np.median(heights), _LOW_VOTES, _HIGH_VOTES) * rises)
    areas = np.square(found.radii.clip(max=_STRAY * np.median(found.radii)))
    is_closed = np.linalg.norm(mean(found.normals * (signs * areas)[:, None]), axis=1) < _CLOSED * mean(areas)
    # A room's corner looks like a box's, so on an open surface the network counts only as far as it is sure,
    # and not at all against a floor, which nobody scans from below.
    trust = np.where(
        mean(ground.on_floor(heights, rises)) > ground.FLOOR_SHARE, 0, np.square(mean(outward) / _SURE).clip(max=1)
    )
    votes = for_up + np.where(is_closed, 1, trust) * mean(np.tanh(outward / 2))
    return np.where(votes < 0, np.float32(-1), np.float32(1))
