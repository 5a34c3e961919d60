"""Generated surfaces and their normals."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from pcnn_triton.training.synthetic import surfaces, variants
from pcnn_triton_cli.normals import SHAPES
from tests.support.surfaces import cosines, torus


@pytest.mark.parametrize("kind", surfaces.CLOSED_KINDS)
def test_generated_shapes_are_closed_and_the_network_finds_their_outside(kind):
    points, truth, _ = surfaces.random_surface(SHAPES, 4096, kind)
    # By the divergence theorem the mean normal vanishes, and the mean of x·n is three volumes over the area.
    assert np.linalg.norm(truth.mean(0)) < 0.06 and np.vecdot(points, truth).mean() > 0
    assert cosines(points, truth).mean() > 0.85


@pytest.mark.parametrize("vary", [variants.blade, variants.piece])
@pytest.mark.parametrize("seed", range(3))
def test_variants_keep_their_normals_upright(vary, seed):
    points, normals = vary(np.random.default_rng(seed), *torus(40_000))
    lengths, nearest = KDTree(points).query(points, [2])
    slopes = np.vecdot(points[nearest[:, 0]] - points, normals) / lengths[:, 0]
    assert np.median(np.abs(slopes)) < 0.02
