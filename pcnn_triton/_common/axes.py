"""Axes by name."""

import numpy as np

from pcnn_triton._common import checks

AXES = ("x", "y", "z", "-x", "-y", "-z")


def axis_vector(name: str) -> np.ndarray:
    checks.choice("up", name, AXES)
    return np.concatenate([np.eye(3), -np.eye(3)])[AXES.index(name)]


def turn_between(start: str, end: str) -> np.ndarray:
    """The least rotation, as a matrix on the right of rows, that takes one axis to another."""
    a, b = axis_vector(start), axis_vector(end)
    if a @ b < 0:
        return 2 * np.diag(np.abs(np.roll(a, 1))) - np.eye(3)
    skew = np.outer(a, b) - np.outer(b, a)
    return np.eye(3) + skew + skew @ skew
