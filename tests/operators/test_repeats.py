"""Identical points give the same results, at the cost of the distinct ones."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.operators import repeats
from pcnn_triton.ops.geometry import Geometry
from tests.support.compare import assert_matches_reference, convolution, error, evaluate, layer_inputs, shapes


def padded(distinct, copies):
    return torch.cat([shapes(1, distinct)[0], torch.zeros(copies, 3)])[torch.randperm(distinct + copies)]


@pytest.fixture
def summed_sizes(monkeypatch):
    """The most targets or sources of each sum."""
    sizes, pairs = [], Geometry.pairs

    def recorded(geometry, **options):
        sizes.append(max(len(geometry.targets), len(geometry.sources)))
        return pairs(geometry, **options)

    monkeypatch.setattr(Geometry, "pairs", recorded)
    return sizes


@pytest.mark.parametrize("moving", [(), ("sigma",), ("points",), ("query",)])
def test_values_and_gradients_are_those_of_every_copy(backend, monkeypatch, summed_sizes, moving):
    monkeypatch.setattr(repeats, "FEWEST_POINTS_TO_MERGE", 0)
    inputs = layer_inputs(torch.stack([padded(20, 100), padded(30, 90)]), 3, 2, torch.tensor([0.1, 0.2]))
    inputs["query"] = torch.stack([padded(5, 60)] * 2)
    fixed = {name: inputs.pop(name) for name in ("points", "query", "sigma") if name not in moving}

    def function(backend, **leaves):
        return convolution()(backend, **{key: value.to(leaves["weight"]) for key, value in fixed.items()}, **leaves)

    assert_matches_reference(function, inputs, backend)
    assert max(summed_sizes) == {"points": 240, "query": 130}.get(*moving or [""], 52)


@pytest.mark.parametrize(
    ("points", "distinct"),
    [
        (lambda: padded(40_000, 40_000), 40_001),
        (lambda: padded(60_000, 1500), 60_001),
        (lambda: shapes(1, 5000)[0].repeat(8, 1), 5000),
    ],
)
def test_only_distinct_points_are_summed(summed_sizes, points, distinct):
    cloud = pcnn.Cloud(points(), 0.005)
    features = torch.ones(*cloud.layout.shape, 4, requires_grad=True)
    pcnn.nn.PCNNConv(4, 8)(features, cloud).sum().backward()
    pcnn.restrict(pcnn.extend(features, cloud).gradient())
    assert set(summed_sizes) == {distinct}


def test_forty_thousand_equal_values_add_up_accurately():
    inputs = {"features": torch.full((40_100, 2), 0.3), "weight": torch.rand(27, 2, 2)}
    points = padded(100, 40_000)

    def function(backend, features, weight):
        return convolution()(backend, features, points.to(weight.dtype), 0.1, weight)

    actual, expected = (evaluate(function, inputs, "auto", dtype) for dtype in (torch.float32, torch.float64))
    assert all(error(actual[name], expected[name]) < 1e-5 for name in expected)


def test_a_cloud_without_copies_is_left_alone():
    assert pcnn.Cloud(torch.cat([shapes(1, 20_000)[0], torch.zeros(5, 3)]), 0.01).distinct() is None
