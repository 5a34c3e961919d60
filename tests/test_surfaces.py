"""`curvatures` and `denoise` as users call them. `operators/test_surface_fit.py` tests the fit itself."""

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from bench.curved_shapes import curved
from tests.support.compare import sphere


@pytest.mark.parametrize(("noise", "limit"), [(0, 0.03), (0.005, 0.12)])
def test_a_torus_with_nothing_set(noise, limit):
    torus = curved("torus")
    assert torus.curvature_error(pcnn.curvatures(torus.noisy(noise))) < limit
    assert torus.height(pcnn.denoise(torus.noisy(noise))) <= 0.3 * noise + 1e-6


def test_normals_choose_the_sign():
    ball = sphere(2000)
    assert torch.allclose(pcnn.curvatures(2 * ball, -ball), torch.tensor(-0.5), atol=2e-3)


def test_a_thin_shape_keeps_its_thickness():
    random = np.random.default_rng(0)
    directions = sphere(12_000, torch.float64).numpy()
    disc = directions / np.hypot(*directions.T[:2])[:, None] * np.sqrt(random.random((12_000, 1)))
    disc[:, 2] = 0.015 * np.sign(directions[:, 2]) * np.sqrt(1 - disc[:, 0] ** 2 - disc[:, 1] ** 2)
    smooth = pcnn.denoise(disc + random.normal(0, 0.003, disc.shape))
    assert np.abs(smooth[:, 2]).mean() == pytest.approx(np.abs(disc[:, 2]).mean(), rel=0.03)
    assert (smooth[:, 2] - disc[:, 2]).std() < 0.7 * 0.003


@pytest.mark.parametrize("function", [pcnn.curvatures, pcnn.denoise])
def test_results_come_back_as_the_points_came(function):
    ball = sphere(300)
    expected = function(ball.double().numpy(), normals=ball)
    assert isinstance(expected, np.ndarray) and expected.dtype == np.float64
    assert function(ball.numpy(), normals=ball).dtype == np.float32
    assert np.array_equal(function(ball.tolist(), normals=ball.tolist()), expected)
    out = function(ball.clone().requires_grad_(), normals=ball)
    assert out.dtype == torch.float32 and not out.requires_grad and np.allclose(out, expected)
    batch = function(torch.stack([ball, ball]), normals=torch.stack([ball, ball]))
    assert torch.equal(batch, torch.stack([out, out]))


def test_torchs_defaults_do_not_matter():
    noisy = curved("sphere", 2000).noisy(0.01)
    expected = pcnn.denoise(noisy)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
            assert np.array_equal(pcnn.denoise(noisy), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_scale_may_be_a_tensor_and_removes_detail():
    points = torch.tensor(curved("bumpy ball", 5000).points)
    moved = pcnn.denoise(points, 12 * pcnn.suggest_sigma(points)) - points
    assert moved.norm(dim=1).mean() > 1e-3 > (pcnn.denoise(points) - points).norm(dim=1).max()


@pytest.mark.parametrize("function", [pcnn.curvatures, pcnn.denoise])
@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"points": np.zeros((9, 2))}, ValueError, r"points must have shape \[N,3\] or \[B,N,3\], but got \[9, 2\]"),
        ({"points": "scan.ply"}, TypeError, "points must be an array or tensor of real numbers"),
        ({"points": np.zeros((9, 3))}, pcnn.errors.InputError, "at least 3 distinct finite points"),
        ({"normals": np.zeros((8, 3))}, ValueError, "normals must have the points' shape"),
        ({"normals": np.zeros((9, 3))}, ValueError, "normals are all 0 or NaN"),
        ({"points": sphere(9).double() * torch.tensor([1e-3, 1e-3, 20]) + 48}, pcnn.errors.InputError, "longitude"),
        ({"scale": 0}, ValueError, "scale must be finite and above 0"),
        ({"scale": "big"}, TypeError, "scale must be a number"),
    ],
)
def test_errors(function, changes, kind, message):
    with pytest.raises(kind, match=message):
        function(**{"points": sphere(9)} | changes)


@pytest.mark.parametrize("source", ["scan.ply", pcnn.io.PointFile(np.eye(3))])
def test_a_file_in_place_of_points_is_told_how_to_read_them(source):
    with pytest.raises(TypeError, match=r"io\.read\(path\)\.points"):
        pcnn.denoise(source)
