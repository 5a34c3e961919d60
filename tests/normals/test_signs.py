"""Joining points into regions of one sign."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pcnn_triton.backends.normal_kernels import Links
from pcnn_triton.normals.signs import connected_parts, signed_regions


def links_from(rows):
    return Links(*map(np.array, zip(*rows, strict=True)))


def test_many_weak_links_outvote_one_strong_wrong_one():
    """Two chains of six points, with a rung between each pair."""
    chains = [(first, first + 1, 20.0) for first in (*range(5), *range(6, 11))]
    rungs = [(first, first + 6, -4.0) for first in range(5)]
    signs, regions = signed_regions(links_from([*chains, *rungs, (5, 11, 9.0)]), np.zeros(12))
    assert (signs * signs[0]).tolist() == [1] * 6 + [-1] * 6 and not regions.any()


def test_a_weak_link_does_not_turn_two_sure_points():
    links = links_from([(0, 1, -3.0)])
    assert signed_regions(links, np.array([6.0, 6.0]))[1].tolist() == [0, 1]
    assert signed_regions(links, np.array([6.0, 0.0]))[0].prod() == -1


def test_a_random_graph_s_parts_and_hidden_signs_are_found():
    random = np.random.default_rng(0)
    (starts, ends), hidden = random.integers(3000, size=(2, 2500)), random.choice([-1, 1], 3000)
    links = Links(starts, ends, hidden[starts] * hidden[ends] * random.uniform(2, 9, 2500))
    parts = connected_components(sparse.coo_array((np.ones(2500), (starts, ends)), (3000, 3000)), directed=False)[1]
    signs, regions = signed_regions(links, np.zeros(3000))
    np.testing.assert_array_equal(regions, parts)
    np.testing.assert_array_equal(connected_parts(links, 3000), parts)
    np.testing.assert_array_equal((signs * hidden)[starts], (signs * hidden)[ends])
