"""Links across the gaps that nearest neighbours do not span: between a lidar's rings, or a depth camera's terraces."""

import numpy as np
from scipy import sparse

from pcnn_triton.normals.neighbours import find_nearest

_STRIDES = (12, 96, 768)
_FEWEST = 128
_NEIGHBOURS = 8
_SURE = 2.0  # log-odds
_STRENGTH = 80.0  # a bridge stands for many pairs of points


def find_bridges(points: np.ndarray, normals: np.ndarray, outward: np.ndarray) -> sparse.csr_array:
    """`[N,N]` evidence that two points should have the same sign, for distinct points in spatial order.

    A bridge could join the two sides of a thin wall, so it counts only as far as the network is unsure of the side.
    """
    doubts = 1 / (1 + (outward / _SURE) ** 4)
    bridges = sparse.csr_array((len(points), len(points)), dtype=np.float32)
    for stride in _STRIDES:
        rows = np.arange(0, len(points), stride, dtype=bridges.indices.dtype)
        if len(rows) < _FEWEST:
            break
        lengths, nearest = (part[:, 1:] for part in find_nearest(points[rows], points[rows], 1 + _NEIGHBOURS))
        starts, ends = rows.repeat(_NEIGHBOURS), rows[nearest.ravel()]
        chords, here, there = (points[ends] - points[starts]) / lengths.reshape(-1, 1), normals[starts], normals[ends]
        side_by_side = 1 - np.abs(np.vecdot(here, chords) * np.vecdot(there, chords))
        evidence = np.vecdot(here, there) ** 3 * side_by_side * doubts[starts] * doubts[ends]
        bridges += sparse.csr_array((evidence.astype(np.float32), (starts, ends)), shape=bridges.shape)
    return bridges * np.float32(_STRENGTH * doubts.mean())
