"""The kernels' patches and cells, against their definitions."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from pcnn_triton.backends.normal_kernels import constants, untiled
from pcnn_triton.normals.levels import build_view
from pcnn_triton.normals.pyramid import build_pyramid
from tests.support.surfaces import torus

POINTS = torus(1000)[0] + np.random.default_rng(0).normal(0, 0.01, (1000, 3))


def test_patches_match_an_eigensolver():
    patches = build_pyramid([POINTS], torch.device("cpu")).patches
    distances, nearest = KDTree(POINTS).query(POINTS, 17)
    offsets = (POINTS[nearest] - POINTS[:, None]) / distances[:, -1:, None]
    np.testing.assert_array_equal(patches.neighbours.T, nearest[:, 1:])
    np.testing.assert_allclose(patches.offsets.permute(2, 1, 0), offsets[:, 1:], atol=1e-6)
    centred = offsets - offsets.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(centred.mT @ centred)
    np.testing.assert_allclose(patches.scalars[7], 3 * np.sqrt(values[:, 0] / values.sum(1)), atol=2e-3)
    heights = np.vecdot(centred, vectors[:, None, :, 0])
    own = vectors[..., 0] * heights[:, :1] / heights.std(1, keepdims=True)
    np.testing.assert_allclose(patches.vectors[:, 2].T, own, atol=1e-2)


def test_the_top_level_holds_the_plane_of_the_points_around_each_cell():
    view = build_view(POINTS)
    number, level = max(view.levels.items(), key=lambda item: item[0])
    positions, size = view.readers.coords[:, :1000].T.numpy() / 2**number, level.tree.size
    _, homes, counts = np.unique(np.floor(positions), axis=0, return_inverse=True, return_counts=True)
    centroids = np.stack([positions[homes == cell].mean(0) for cell in range(len(counts))])
    own = level.tree.coords[:, :size].T.numpy()
    assert size == len(counts) and KDTree(centroids).query(own)[0].max() < 1e-6
    for centre, normal in zip(own, untiled(level.normals, size).numpy(), strict=True):
        gaussians = np.exp(-np.square(centroids - centre).sum(1) / (2 * constants.SIGMA**2))
        weights = np.where(gaussians > constants.TOLERANCE, gaussians / np.sqrt(counts), 0)
        axis = np.linalg.eigh(np.cov(positions.T, aweights=weights[homes])).eigenvectors[:, 0]
        assert abs(axis @ normal) == pytest.approx(1, abs=1e-3)


def test_piles_of_duplicates_and_lone_cells_stay_finite():
    points = np.concatenate([POINTS, POINTS[:1].repeat(40, 0), POINTS[:300] / 50, 30 * POINTS[:9]])
    assert all(level.inputs.isfinite().all() for level in build_view(points).levels.values())
