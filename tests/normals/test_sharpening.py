"""Exact normals on a mesh's faces, and close ones on a smooth surface."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from pcnn_triton import estimate_normals, io
from pcnn_triton.normals import sharpening
from pcnn_triton.training.tasks.normals import errors
from tests.support.surfaces import cosines, sphere, torus


def test_points_from_a_mesh_get_their_faces_normals():
    hull = ConvexHull(sphere(14))
    points = io.PointFile(hull.points, faces=hull.simplices).cloud(4000)
    faces = (points @ hull.equations[:, :3].T + hull.equations[:, 3]).argmax(1)
    found = cosines(points.astype(np.float32), hull.equations[faces, :3])
    assert (found > 0.99999).mean() > 0.97 and found.min() > 0


@pytest.mark.parametrize(("noise", "degrees"), [(0, 0.06), (0.004, 1.0)])
def test_a_dense_smooth_surface_is_fitted(noise, degrees):
    points, truth = torus(12_000)
    assert errors(cosines(points + np.random.default_rng(0).normal(0, noise, points.shape), truth))[1] < degrees


def rays():
    """A scanner's noise lies along its rays, so each fan of them stays an exact plane."""
    random = np.random.default_rng(0)
    slopes = np.stack([np.linspace(-0.5, 0.5, 30).repeat(150), random.uniform(-0.5, 0.5, 4500), np.ones(4500)], 1)
    return slopes * random.normal(1, 0.001, (4500, 1))


def terraces():
    x, y = np.mgrid[:60, :60].reshape(2, -1)
    return np.stack([x, y, np.rint(0.5 * x + 0.2 * y) / 5], 1)


@pytest.mark.parametrize("scan", [rays, terraces])
def test_a_scan_s_own_planes_are_not_taken_for_faces(scan, monkeypatch):
    found = estimate_normals(scan())
    monkeypatch.setattr(sharpening, "_on_true_facets", lambda normals, _: np.zeros(len(normals), bool))
    np.testing.assert_array_equal(found, estimate_normals(scan()))
    monkeypatch.setattr(sharpening, "_on_true_facets", lambda _, facets: facets.normals.any(1))
    assert (np.vecdot(found, estimate_normals(scan())) < 0.999).mean() > 0.1
