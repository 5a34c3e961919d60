"""The operators on fields."""

import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import assert_matches_reference, error, layer_inputs, shapes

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
