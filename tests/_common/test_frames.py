"""Frames with one unit on all axes."""

import numpy as np
import pytest

from pcnn_triton._common.frames import choose_frame
from tests.support.surfaces import sphere


def test_a_lamp_post_is_not_taken_for_degrees():
    assert choose_frame(sphere(300) * [0.05, 0.05, 4] + [12, 5, 0]).scales == (1, 1, 1)


def test_normals_are_east_north_and_up_at_each_point():
    pytest.importorskip("pyproj")
    points = np.array([[-40, 10, 0], [0, 45, 0], [35, 80, 0]], float)
    frame = choose_frame(points, "degree")
    upward = frame.place(points + np.eye(3)[2]) - frame.place(points)
    np.testing.assert_allclose(frame.restore(upward, points), [[0, 0, 1]] * 3, atol=1e-6)
