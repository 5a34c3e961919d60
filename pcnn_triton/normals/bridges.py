"""Links across the gaps that nearest neighbours do not span: between a lidar's rings, or a depth camera's terraces."""

from collections.abc import Iterator

import numpy as np

from pcnn_triton.backends.normal_kernels import Links
from pcnn_triton.normals.neighbours import find_nearest
from pcnn_triton.normals.signs import neighbour_links

_STRIDES = (12, 96, 768)
_FEWEST = 128
_NEIGHBOURS = 8
_CORNER = 0.5  # the weight of a shortest bridge round a corner, beside one along a face
_SURE = 2.0  # log-odds
_STRENGTH = 80.0  # a bridge stands for many pairs of points


def find_bridges(points: np.ndarray, normals: np.ndarray, outward: np.ndarray) -> Iterator[Links]:
    """Evidence that two points should have the same sign, at ever longer range, for distinct points in spatial order.

    A bridge could join the two sides of a thin wall, so it counts only as far as the network is unsure of the side.
    """
    doubts = 1 / (1 + np.square(np.square(outward / _SURE)))
    for stride in _STRIDES:
        places, here, doubt = (np.ascontiguousarray(rows[::stride]) for rows in (points, normals, doubts))
        if len(places) < _FEWEST:
            break
        nearest = find_nearest(places, places, 1 + _NEIGHBOURS)[:, 1:]
        chords, here, there = places.take(nearest, 0) - places[:, None], here[:, None], here.take(nearest, 0)
        cosines, rises = (
            np.vecdot(here, there),
            np.vecdot(here, chords) * np.vecdot(there, chords) / np.vecdot(chords, chords),
        )
        evidence = cosines * np.square(cosines) * (1 - np.abs(rises))
        if stride == _STRIDES[0]:  # round a corner, a chord runs before both faces or behind both
            evidence -= _CORNER * rises * (1 - np.square(cosines))
        evidence *= doubt[:, None] * doubt[nearest]
        starts, ends, odds = neighbour_links(nearest.astype(np.int32), evidence.astype(np.float32))
        yield Links(starts * stride, ends * stride, odds * (_STRENGTH * doubts.mean()))
