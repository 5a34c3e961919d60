"""Grouped convolution, against one ordinary convolution for each group."""

import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import convolution, error, evaluate, layer_inputs


def group_by_group(groups):
    def function(backend, features, weight, **inputs):
        pairs = zip(features.chunk(groups, -1), weight.chunk(groups, -1), strict=True)
        return torch.cat([convolution()(backend, features=part, weight=own, **inputs) for part, own in pairs], -1)

    return function


@pytest.mark.slow_interpreted
@pytest.mark.parametrize(("c_in", "c_out", "groups"), [(4, 6, 2), (6, 3, 3), (40, 40, 40), (3, 6, 3), (66, 68, 2)])
def test_the_output_and_every_gradient(any_backend, c_in, c_out, groups):
    inputs = layer_inputs(torch.rand(2, 20, 2), c_in, c_out, sigma=0.2)
    inputs |= {"weight": torch.randn(9, c_in // groups, c_out), "query": torch.rand(2, 7, 2)}
    actual = evaluate(convolution(groups=groups), inputs, any_backend, torch.float32)
    expected = evaluate(group_by_group(groups), inputs, "reference", torch.float64)
    assert all(error(actual[name], expected[name]) < (1e-4 if name == "sigma" else 1e-5) for name in expected)


def test_grouped_filters_compose_and_differentiate():
    cloud, features = pcnn.Cloud(torch.rand(50, 2).double(), 0.1), torch.randn(50, 4).double()
    first, second, grid = torch.randn(4, 2, 6).double(), torch.randn(4, 3, 2).double(), pcnn.Grid(2)
    field = pcnn.extend(features, cloud).convolve(first, grid, groups=2).convolve(second, grid, groups=2)
    halves = zip(features.chunk(2, 1), first.chunk(2, 2), second.chunk(2, 2), strict=True)
    alone = [pcnn.extend(part, cloud).convolve(one, grid).convolve(two, grid) for part, one, two in halves]
    assert error(pcnn.restrict(field.gradient()), torch.cat([pcnn.restrict(f.gradient()) for f in alone], 1)) < 1e-12


def test_a_depthwise_layer_keeps_the_scale_of_a_dense_one():
    cloud, features = pcnn.Cloud(torch.rand(500, 3), 0.05), torch.randn(500, 64)
    dense, depthwise = pcnn.nn.PCNNConv(64, 64), pcnn.nn.PCNNConv(64, 64, groups=64)
    assert depthwise.weight.shape == (27, 1, 64) and "groups=64" in repr(depthwise)
    assert 0.7 < depthwise(features, cloud).std() / dense(features, cloud).std() < 1.4


def test_groups_must_divide_both_sides():
    cloud, features = pcnn.Cloud(torch.rand(9, 3), 0.1), torch.randn(9, 4)
    with pytest.raises(ValueError, match="groups must divide out_channels, 6, but got 4"):
        pcnn.nn.PCNNConv(4, 6, groups=4)
    with pytest.raises(ValueError, match="groups must divide C_out, 5"):
        pcnn.conv(features, cloud, torch.randn(27, 2, 5), groups=2)
    with pytest.raises(ValueError, match=r"\[L, C_in/groups, C_out\] = \[27, 2, C_out\]"):
        pcnn.conv(features, cloud, torch.randn(27, 4, 6), groups=2)
    with pytest.raises(ValueError, match="groups must be at least 1"):
        pcnn.conv(features, cloud, torch.randn(27, 4, 6), groups=0)
