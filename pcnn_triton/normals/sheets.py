"""Find thin sheets whose two faces noise has run together. Consistent signs would turn one face inward."""

import numpy as np
from scipy.ndimage import uniform_filter1d

_WINDOW = 1024  # points in spatial order
_MIXED = 0.06
_SURE = 0.45  # the mean confidence on closed shapes is mostly above this, and on open scans below
_CAUTION = 4.0


def is_two_faced(outward: np.ndarray) -> np.ndarray:
    """Where the network is sure of both sides at once. `outward` are log-odds for normals with consistent signs.

    Rough ground looks a little like that too, so a cloud with no clear outside needs stronger evidence.
    """
    beliefs = np.tanh(outward / 2)
    confidence = np.abs(beliefs)
    mixed = uniform_filter1d(confidence, _WINDOW) - np.abs(uniform_filter1d(beliefs, _WINDOW))
    return mixed > _MIXED + _CAUTION * max(_SURE - confidence.mean(), 0)
