"""The best fit, `extension="interpolate"`."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.ops import solve
from tests.support.compare import assert_matches_reference, error, shapes


def interpolation(**cloud_options):
    def function(backend, features, points, sigma):
        cloud = pcnn.Cloud(points, sigma, backend=backend, **cloud_options)
        return pcnn.restrict(pcnn.extend(features, cloud, "interpolate", ridge=0.01))

    return function


@pytest.mark.parametrize("direct_points", [512, 0], ids=["direct", "matrix-free"])
def test_interpolation_and_its_gradients(backend, monkeypatch, direct_points):
    monkeypatch.setattr(solve, "DIRECT_POINTS", direct_points)
    count = 14 if backend == "triton" else 300
    inputs = {"features": torch.randn(count, 2), "points": shapes(1, count)[0], "sigma": 0.8 * count**-0.5}
    function = interpolation(ptr=torch.tensor([0, 5, 5, count]))
    assert_matches_reference(function, inputs, backend, limit=1e-4)


def test_matrix_free_interpolation_in_float64():
    inputs = {"features": torch.randn(700, 1), "points": shapes(1, 700)[0], "sigma": 0.04}
    assert_matches_reference(interpolation(tolerance=0), inputs, "numba", torch.float64, limit=1e-9)


def test_interpolation_fits_a_large_cloud_better_than_density_weights():
    points = torch.nn.functional.normalize(torch.randn(20_000, 3), dim=1)
    values, cloud = torch.sin(5 * points), pcnn.Cloud(points, 0.02)
    fit, smoothed = (
        error(pcnn.restrict(pcnn.extend(values, cloud, name)), values) for name in ("interpolate", "density")
    )
    assert fit < 0.01 < smoothed


def test_interpolation_says_when_it_does_not_converge(monkeypatch):
    monkeypatch.setattr(solve, "MAX_STEPS", 10)
    with pytest.raises(RuntimeError, match=r"did not converge in 10 steps.*Raise ridge"):
        pcnn.extend(torch.randn(600, 1), pcnn.Cloud(torch.rand(600, 2), 0.05), "interpolate")
