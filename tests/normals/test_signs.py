"""Joining points into regions of one sign."""

import numpy as np
from scipy import sparse

from pcnn_triton.normals import signs


def test_many_weak_links_outvote_one_strong_wrong_one():
    """Two chains of six points, with a rung between each pair."""
    links = sparse.lil_array((12, 12), dtype=np.float32)
    for first in range(5):
        links[first, first + 1] = links[first + 6, first + 7] = 20
        links[first, first + 6] = -4
    links[5, 11] = 9
    found = signs.consistent_signs(links.tocsr(), sparse.csr_array((12, 12)), np.eye(12)[0])
    assert found.tolist() == [1] * 6 + [-1] * 6
