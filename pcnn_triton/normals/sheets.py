"""A noisy sheet has one side if it is an open surface, and two if it is a thin solid. Locally they look alike."""

import numpy as np
from scipy.ndimage import uniform_filter1d

_SURE = 0.42  # the mean confidence on closed shapes is mostly above this, and on open scans below
_FAMILIAR_POINTS = 16384
_PER_DOUBLING = 0.08
_SMOOTH = 3.0  # log-odds
_WINDOW = 1024  # points in spatial order
_MIXED = 0.06
_AGREED = 1.0  # log-odds
_DOUBTED = 0.02  # of the links


def is_open(outward: np.ndarray) -> bool:
    """Whether the cloud has no clear outside. One larger than any in training needs more confidence."""
    doublings = max(np.log2(len(outward) / _FAMILIAR_POINTS), 0)
    return bool(np.abs(np.tanh(outward / 2)).mean() < _SURE + _PER_DOUBLING * doublings)


def one_sided(odds: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """The log-odds that neighbours' true normals agree, raised where they are parallel."""
    return np.maximum(odds, _SMOOTH * np.square(cosines))


def is_layered(odds: np.ndarray) -> np.ndarray:
    """Where some neighbours may be on another face, from the `[N,K]` log-odds that their true normals agree.

    Elsewhere there is one sheet, even if the network takes its hills for outsides and its valleys for insides.
    """
    return uniform_filter1d((odds < _AGREED).mean(1), _WINDOW) > _DOUBTED


def is_two_faced(outward: np.ndarray) -> np.ndarray:
    """Where the network is sure of both sides at once. `outward` are log-odds for normals with consistent signs."""
    beliefs = np.tanh(outward / 2)
    return uniform_filter1d(np.abs(beliefs), _WINDOW) - np.abs(uniform_filter1d(beliefs, _WINDOW)) > _MIXED
