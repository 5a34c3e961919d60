"""What lies above and below each point."""

from typing import NamedTuple

import numpy as np

from pcnn_triton.normals.neighbours import find_nearest

_NEIGHBOURS = 12  # seen from above
_STEEP = 2.0  # the slope beyond which a neighbour is in another layer
_CLEAR = 0.7
_CHUNK = 1 << 12


class Layers(NamedTuple):
    is_lowest: np.ndarray  # [N]
    above: np.ndarray  # [N]: a point of the next layer up, or -1
    clearance: np.ndarray  # [N]: how far a point's tangent plane lies over its neighbours, in units of their reach


def find_layers(points: np.ndarray, normals: np.ndarray, rows: np.ndarray) -> Layers:
    """For a cloud whose z is up. Only `rows` are looked at."""
    count = len(points)
    layers = Layers(np.zeros(count, bool), np.full(count, -1), np.zeros(count, np.float32))
    is_over = np.zeros(count, bool)
    from_above = points * [1, 1, 0]
    found = find_nearest(from_above, from_above[rows], _NEIGHBOURS + 1)
    for first in range(0, len(rows), _CHUNK):
        chunk, nearest = rows[first : first + _CHUNK], found[first : first + _CHUNK]
        offsets = points.take(nearest, 0) - points[chunk, None]
        distances = np.sqrt(np.square(offsets[..., 0]) + np.square(offsets[..., 1]))
        reach = distances[:, -1].clip(1e-12)
        rises = offsets[..., 2]
        is_above = rises > _STEEP * distances + reach[:, None]
        is_over[nearest[is_above]] = True  # a dense layer does not find a sparse one among its own neighbours
        closest = nearest[np.arange(len(chunk)), np.where(is_above, rises, np.inf).argmin(1)]
        layers.above[chunk] = np.where(is_above.any(1), closest, -1)
        upward = normals[chunk] * np.sign(normals[chunk, 2:])
        layers.clearance[chunk] = -np.vecdot(offsets, upward[:, None]).min(1) / reach
    layers.is_lowest[rows] = (layers.clearance[rows] < _CLEAR) & ~is_over[rows]
    return layers
