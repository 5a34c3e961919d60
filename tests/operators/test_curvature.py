"""`mean_curvature`."""

import math

import pytest
import torch

import pcnn_triton as pcnn
from bench.curved_shapes import curved
from pcnn_triton.operators import moments
from tests.support.compare import assert_matches_reference, error, evaluate, sphere


@pytest.mark.parametrize("radius", [0.5, 1.0, 3.0])
def test_curvature_of_spheres(radius):
    normals = sphere(20_000)
    cloud = pcnn.Cloud(radius * normals, 0.07 * radius)
    assert (pcnn.mean_curvature(cloud, normals) * radius - 1).abs().max() < 2e-3
    assert (pcnn.mean_curvature(cloud) * radius - 1).abs().max() < 2e-3
    assert (pcnn.mean_curvature(cloud, -normals) < 0).all()


def test_curvature_of_a_cylinder():
    angle, height = torch.cartesian_prod(torch.arange(120) * (2 * math.pi / 120), torch.linspace(-1, 1, 80)).T
    normals = torch.stack([angle.cos(), angle.sin(), 0 * angle], 1)
    points = 0.5 * normals + height[:, None] * torch.tensor([0.0, 0, 1])
    curvature = pcnn.mean_curvature(pcnn.Cloud(points, 0.04), normals)
    assert (curvature[height.abs() < 0.7] - 1).abs().max() < 5e-3


def test_curvature_of_a_torus():
    around, tube = (torch.cartesian_prod(torch.arange(400) / 400, torch.arange(120) / 120) * 2 * math.pi).T
    centre = torch.stack([around.cos(), around.sin(), 0 * around], 1)
    normals = centre * tube.cos()[:, None] + tube.sin()[:, None] * torch.tensor([0.0, 0, 1])
    exact = (1 / 0.4 + tube.cos() / (1 + 0.4 * tube.cos())) / 2
    assert (pcnn.mean_curvature(pcnn.Cloud(centre + 0.4 * normals, 0.03), normals) - exact).abs().max() < 0.01


@pytest.mark.parametrize("factor", [1, 2, 3])
@pytest.mark.parametrize(("name", "ratio"), [("sphere", 10), ("torus", 1), ("torus", 10), ("open hills", 1)])
def test_random_points_at_the_suggested_sigma(name, ratio, factor):
    points, normals, exact = (torch.tensor(part).float() for part in curved(name, 12_000).thinned(ratio))
    cloud = pcnn.Cloud(points, factor * pcnn.suggest_sigma(points))
    assert error(pcnn.mean_curvature(cloud, normals), exact.mean(1)) < 0.04
    assert error(pcnn.mean_curvature(cloud), exact.mean(1).abs()) < 0.04


def test_rough_normals_will_do():
    points = torch.nn.functional.normalize(torch.randn(3000, 3))
    rough = points + 0.15 * torch.randn(3000, 3)
    assert error(pcnn.mean_curvature(pcnn.Cloud(points, pcnn.suggest_sigma(points)), rough), torch.ones(3000)) < 0.01


def test_circles_in_a_batch_have_half_their_curvature():
    normals, radii = torch.nn.functional.normalize(torch.randn(2, 300, 2), dim=2), torch.tensor([[0.01], [40.0]])
    points = radii[..., None] * normals
    cloud = pcnn.Cloud(points, pcnn.suggest_sigma(points))
    for given in (normals, None):
        assert (pcnn.mean_curvature(cloud, given) * radii - 0.5).abs().max() < 5e-3


def test_flat_grids_lone_points_and_copies_give_zero_and_finite_gradients():
    grid = torch.cartesian_prod(torch.arange(9.0), torch.arange(9.0), torch.zeros(1))
    points = torch.cat([grid, torch.full((1, 3), 99.0), torch.full((600, 3), -99.0)])
    assert pcnn.mean_curvature(pcnn.Cloud(points, 0.5)).abs().max() < 1e-6
    pcnn.mean_curvature(pcnn.Cloud(points.requires_grad_(), 0.5)).sum().backward()
    assert points.grad.isfinite().all()


def curvature(backend, points, sigma, normals=None):
    return pcnn.mean_curvature(pcnn.Cloud(points, sigma, backend=backend), normals)


def egg(count):
    return {"points": sphere(count) * torch.tensor([1, 0.8, 1.2]), "sigma": 0.15}


@pytest.mark.slow_interpreted
@pytest.mark.parametrize("with_normals", [False, True])
def test_gradients_match_the_reference(backend, with_normals):
    assert_matches_reference(curvature, egg(60) | ({"normals": sphere(60)} if with_normals else {}), backend)


def test_gradients_match_finite_differences():
    leaves = [torch.as_tensor(value).double().requires_grad_() for value in egg(60).values()]
    assert torch.autograd.gradcheck(lambda *leaves: curvature("numba", *leaves), leaves, fast_mode=True)


def test_pieces_and_autocast_change_nothing(monkeypatch):
    given = egg(200) | {"normals": sphere(200)}
    whole = evaluate(curvature, given, "numba", torch.float32)
    monkeypatch.setitem(moments._PIECE_BYTES, "cpu", 1 << 18)
    with torch.autocast("cpu", torch.bfloat16):
        pieces = evaluate(curvature, given, "numba", torch.float32)
    assert all(error(pieces[name], whole[name]) < 1e-5 for name in whole)
