"""A noisy sheet has one side if it is an open surface, and two if it is a thin solid. Locally they look alike."""

import numpy as np

from pcnn_triton._common.groups import group_means
from pcnn_triton.backends.normal_kernels import Links, Verdicts
from pcnn_triton.normals.signs import connected_parts, neighbour_links

_SPARSER = 2.0  # a point with so many times its neighbour's spacing is a stray, and connects nothing
_FEW = 256  # points, below which a part follows the whole cloud
_SURE = 0.42  # the mean belief in a side is mostly above this on closed shapes, and below on open scans
_SURE_IN_SCAN = 0.55  # a depth camera's terraces reach the lower figure
_FAMILIAR_POINTS = 16384
_PER_DOUBLING = 0.08
_LOPSIDED = 0.2  # the length of the mean normal
_SMOOTH = 3.0  # log-odds
_WINDOW = 1024  # points in spatial order
_DISPUTED = 0.03  # the mean belief against the consistent side
_CERTAIN = 0.8  # the mean belief in either side
_AGREED = 1.0  # log-odds
_DOUBTED = 0.02  # of the links


def is_open(found: Verdicts) -> np.ndarray:
    """Whether each point's connected part has no clear outside. One larger than any in training needs more belief."""
    is_near = found.radii[:, None] < _SPARSER * found.radii.take(found.neighbours)
    parts = connected_parts(neighbour_links(found.neighbours, is_near), len(is_near))
    sizes, beliefs = np.bincount(parts), np.abs(np.tanh(found.outward / 2))
    part_beliefs, is_small = group_means(beliefs, parts), sizes < _FEW
    is_unsure = part_beliefs < _least_belief(sizes)
    if beliefs.mean() >= _least_belief(len(parts)):
        return (is_unsure & ~is_small)[parts]
    # In a scan the front of an object has a clear outside too, but only a solid's normals cancel.
    lopsidedness = np.linalg.norm(group_means(found.normals * np.sign(found.outward)[:, None], parts), axis=1)
    return (is_unsure | is_small | (part_beliefs < _SURE_IN_SCAN) | (lopsidedness > _LOPSIDED))[parts]


def _least_belief(size: np.ndarray | int) -> np.ndarray:
    return _SURE + _PER_DOUBLING * np.log2(size / _FAMILIAR_POINTS).clip(0)


def side_links(found: Verdicts, is_open: np.ndarray) -> Links:
    """The log-odds that neighbours' normals have the same sign. On an open part, parallel ones do."""
    odds = np.maximum(found.odds, _SMOOTH * np.square(found.cosines), out=found.odds.copy(), where=is_open[:, None])
    return neighbour_links(found.neighbours, odds * np.sign(found.cosines))


def is_overruled(found: Verdicts, signs: np.ndarray) -> np.ndarray:
    """Where the network's own sides replace consistent ones: on a thin solid, and where noise has fused two solids.

    One sheet stays as it is if the network only leans to taking its hills for outsides and its valleys not.
    """
    beliefs = np.tanh(found.outward * signs / 2)
    is_disputed = _window_means((-beliefs).clip(0)) > _DISPUTED
    is_layered = _window_means(found.odds < _AGREED) > _DOUBTED
    return is_disputed & (is_layered | (_window_means(np.abs(beliefs)) > _CERTAIN))


def _window_means(values: np.ndarray) -> np.ndarray:
    """`[N]`, over all the numbers in the rows around each."""
    size, width = min(_WINDOW, len(values)), values[0].size
    totals = np.r_[0, values.reshape(len(values), -1) @ np.ones(width, np.float32)].cumsum(dtype=float)
    return np.pad((totals[size:] - totals[:-size]) / (size * width), (size // 2, (size - 1) // 2), "edge")
