"""The network on the kernels, against the network in torch."""

import numpy as np
import pytest
import torch

from pcnn_triton import estimate_normals
from pcnn_triton.normals import blocks, fused, prediction, weights
from pcnn_triton.normals.levels import build_view
from pcnn_triton.normals.pyramid import build_pyramid
from tests.support.subprocesses import run_python
from tests.support.surfaces import torus

CPU = torch.device("cpu")


def cloud(count):
    """Its parts read several levels."""
    points = torus(count)[0] + np.random.default_rng(0).normal(0, 0.01, (count, 3))
    return np.concatenate([points, points[: count // 3] / 12 + 1.5, points[: count // 9] * 4 + 6])


def restrict_within_reach(field, query):
    """The backends keep some pairs below the tolerance, and the estimator's own kernels keep none."""
    values, cloud, weights = field
    gaussians = (torch.cdist(query.points.double(), cloud.points.double()).square() / (-2 * cloud.sigma**2)).exp()
    return (gaussians.where(gaussians > cloud.tolerance, 0) * weights).to(values) @ values


@pytest.mark.parametrize("count", [9, 100, 3000])
def test_both_give_the_same_answers(count, monkeypatch):
    monkeypatch.setattr(blocks, "restrict", restrict_within_reach)
    monkeypatch.setattr(blocks, "extend", lambda *field: field)
    network, view = weights.shipped_network(CPU), build_view(cloud(count))
    (ours, links), (theirs, their_links) = fused.forward(network, view), prediction.forward_in_torch(network, view)
    assert (ours[:3] * ours[3] - theirs[:3] * theirs[3]).abs().quantile(0.99) < 1e-3
    assert (links - their_links).abs().quantile(0.99) < 1e-3


def test_a_batch_in_torch_is_separate_clouds():
    network, clouds = weights.shipped_network(CPU), [cloud(90), torus(900)[0]]
    together = network(build_pyramid(clouds, CPU))[-1].oriented
    apart = torch.cat([network(build_pyramid([points], CPU))[-1].oriented for points in clouds], 1)
    assert (together * apart).sum(0).quantile(0.02) > 0.9999


def test_the_threads_change_nothing():
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(estimate_normals(cloud(6000)))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*found)


@pytest.mark.exhaustive
def test_at_the_avx2_width(monkeypatch, tmp_path):
    from pcnn_triton_kernels.cpu.simd import HAS_AVX512

    monkeypatch.setenv("NUMBA_CPU_NAME", "haswell" if HAS_AVX512 else "generic")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx2,+fma" if HAS_AVX512 else "")
    np.save(tmp_path / "points.npy", cloud(900))
    code = "import sys, numpy, pcnn_triton as p; numpy.save(sys.argv[1], p.estimate_normals(numpy.load(sys.argv[1])))"
    run_python("-c", code, tmp_path / "points.npy")
    assert np.quantile(np.vecdot(np.load(tmp_path / "points.npy"), estimate_normals(cloud(900))), 0.02) > 0.9999
