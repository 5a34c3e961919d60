"""The nearest-neighbour kernel."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from pcnn_triton.normals.neighbours import find_nearest


@pytest.mark.parametrize(("size", "count"), [(1, 1), (15, 15), (16, 3), (17, 17), (256, 1), (5000, 17)])
@pytest.mark.parametrize("kind", ["uneven", "lattice"])
def test_the_distances_are_scipy_s(size, count, kind):
    random = np.random.default_rng(0)
    points = random.standard_cauchy((size, 3)) + 5e6 if kind == "uneven" else random.integers(9, size=(size, 3)) * 1.0
    queries = np.concatenate([points, points[:37] + 0.3])
    nearest = find_nearest(points, queries, count)
    distances = np.linalg.norm(points[nearest] - queries[:, None], axis=2)
    np.testing.assert_allclose(distances, KDTree(points).query(queries, range(1, count + 1))[0], rtol=2e-6)
    assert (np.diff(np.sort(nearest, 1)) > 0).all()
