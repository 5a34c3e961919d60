"""Normals from a mesh's faces."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from pcnn_triton import estimate_normals, io
from tests.support.surfaces import sphere


def grid_faces(rows, columns, wraps=False):
    """Triangles over row-major vertices, wound from the first axis to the second."""
    index = np.pad(np.arange(rows * columns).reshape(rows, columns), (0, int(wraps)), "wrap")
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]))
    return np.concatenate([np.stack([a, b, c], 1), np.stack([a, c, d], 1)])


def pipe():
    """A watertight pipe 100 long, of radius 10, whose wall is 0.1 thick."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring, lengths = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1), np.linspace(0, 100, 5)
    radii, heights = np.repeat([10, 9.9], 5), np.concatenate([lengths, lengths[::-1]])
    points = ring[:, None] * radii[:, None] + np.outer(heights, [0, 0, 1])
    truth = ring[:, None] * np.repeat([1, -1], 5)[:, None]
    return points.reshape(-1, 3), grid_faces(24, 10, wraps=True), truth.reshape(-1, 3)


def plate():
    points = np.array([[x, y, z] for x in (0, 100) for y in (0, 100) for z in (0, 1)], float)
    return points, ConvexHull(points).simplices, np.outer(2 * points[:, 2] - 1, [0, 0, 1])


@pytest.mark.parametrize("shape", [pipe, plate])
@pytest.mark.parametrize("winding", ["given", "reversed", "mixed", "both ways"])
def test_a_thin_mesh_s_normals_come_from_its_faces(shape, winding):
    points, faces, truth = shape()
    mixed = np.random.default_rng(0).permuted(faces, axis=1)
    both = np.concatenate([mixed, mixed[:, ::-1]])
    faces = {"given": faces, "reversed": faces[:, ::-1], "mixed": mixed, "both ways": both}[winding]
    assert np.vecdot(estimate_normals(io.PointFile(points + 4e6, faces=faces)), truth).min() > 0.999


def test_separate_triangles_face_out_and_a_cavity_faces_in():
    points = sphere(200)
    corners = points[ConvexHull(points).simplices]
    corners = np.where(np.linalg.det(corners)[:, None, None] > 0, corners, corners[:, ::-1])
    inward = corners[:, ::-1]
    soup = np.concatenate([corners, inward / 2, inward + 3]).reshape(-1, 3)
    normals = estimate_normals(io.PointFile(soup, faces=np.arange(len(soup)).reshape(-1, 3)))
    assert np.vecdot(normals, np.concatenate([corners, -inward, inward]).reshape(-1, 3)).min() > 0.9


def test_inside_turns_a_room_but_not_what_is_in_it():
    ball = sphere(200)
    faces = ConvexHull(ball).simplices
    mesh = io.PointFile(np.concatenate([ball, ball / 4 + 0.3]), faces=np.concatenate([faces, faces + 200]))
    normals, confidence = estimate_normals(mesh, inside=True, return_confidence=True)
    assert np.vecdot(normals, np.concatenate([-ball, ball])).min() > 0.9 and confidence.min() == 1


def test_an_open_mesh_keeps_its_winding_unless_asked():
    points = np.array([[x, y, 0] for x in range(4) for y in range(4)], float)
    mesh = io.PointFile(points, faces=grid_faces(4, 4)[:, ::-1])
    for options, side in (({}, -1), ({"up": "z"}, 1), ({"viewpoint": (0, 0, 5)}, 1)):
        np.testing.assert_array_equal(estimate_normals(mesh, **options), [[0, 0, side]] * 16)
