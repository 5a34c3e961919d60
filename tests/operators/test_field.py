"""Extension, the operators on fields, restriction, and curvature."""

import math

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.ops import solve
from tests.support.compare import assert_matches_reference, error, layer_inputs, shapes, sphere

OPERATORS = {
    "identity": lambda field, weight: field,
    "gradient": lambda field, weight: field.gradient(),
    "laplacian": lambda field, weight: field.laplacian(),
    "hessian": lambda field, weight: field.gradient().gradient(),
    "gradient of convolution": lambda field, weight: field.convolve(weight).gradient(),
    "two convolutions": lambda field, weight: field.convolve(weight).convolve(weight.mT, kernel_scale=0.5),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_match_the_reference(backend, name):
    def function(backend, features, points, sigma, weight, query):
        cloud = pcnn.Cloud(points, sigma, batch=torch.arange(70) % 2, backend=backend)
        field = OPERATORS[name](pcnn.extend(features, cloud), weight)
        return pcnn.restrict(field, query, query_batch=torch.arange(20) % 2) + 0 * weight.sum()

    inputs = layer_inputs(torch.rand(70, 2), 3, 2, torch.tensor([0.05, 0.1]))
    assert_matches_reference(function, inputs | {"query": torch.rand(20, 2)}, backend)


@pytest.mark.parametrize("is_convolved", [False, True])
def test_derivatives_are_those_of_the_values(is_convolved):
    cloud = pcnn.Cloud(torch.rand(20, 3).double(), 0.3, backend="reference")
    field = pcnn.extend(torch.randn(20, 2).double(), cloud)
    field = field.convolve(torch.randn(27, 2, 4).double(), kernel_scale=1.5) if is_convolved else field
    query = torch.rand(5, 3).double()

    def slope(of):
        return torch.autograd.functional.jacobian(lambda y: pcnn.restrict(of, y).sum(0), query).movedim(-2, 0)

    hessian = slope(field.gradient())
    assert error(pcnn.restrict(field.gradient(), query), slope(field)) < 1e-12
    assert error(pcnn.restrict(field.gradient().gradient(), query), hessian) < 1e-12
    assert error(pcnn.restrict(field.laplacian(), query), hessian.diagonal(dim1=2, dim2=3).sum(2)) < 1e-12
    assert error(pcnn.restrict(field.laplacian().gradient(), query), slope(field.laplacian())) < 1e-12


def test_operators_commute_and_conv_is_their_composition(any_backend):
    inputs = layer_inputs(shapes(2, 50))
    cloud, weight = pcnn.Cloud(inputs["points"], 0.2, backend=any_backend), inputs["weight"]
    field = pcnn.extend(inputs["features"], cloud)
    assert torch.equal(pcnn.restrict(field.convolve(weight), cloud), pcnn.conv(inputs["features"], cloud, weight))
    gradient = pcnn.restrict(field.gradient().convolve(weight))
    assert gradient.shape == (2, 50, 5, 3)
    assert torch.equal(gradient, pcnn.restrict(field.convolve(weight).gradient()))


def test_convolving_twice_adds_offsets_and_variances():
    cloud = pcnn.Cloud(torch.rand(20, 2), 0.2)
    features, first, second = torch.randn(20, 2), torch.randn(2, 2, 3), torch.randn(3, 3, 4)
    near, far = torch.randn(2, 2), torch.randn(3, 2)
    twice = pcnn.restrict(pcnn.extend(features, cloud).convolve(first, near, 0.6).convolve(second, far, 0.8))
    parts = [pcnn.conv(features, cloud, first @ second[j], near + far[j], kernel_scale=1.0) for j in range(3)]
    assert error(twice, sum(parts)) < 1e-5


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
