"""Turns between axes."""

import numpy as np
import pytest

from pcnn_triton._common import axes


def test_turns_between_axes_are_rotations_that_take_one_to_the_other():
    vectors = dict(zip(axes.AXES, [*np.eye(3), *-np.eye(3)], strict=True))
    for start in vectors:
        for end in vectors:
            turn = axes.turn_between(start, end)
            assert (vectors[start] @ turn == vectors[end]).all() and np.linalg.det(turn) == pytest.approx(1)
