"""Real shapes, a whole lidar sweep, and a million points."""

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import (
    assert_matches_reference,
    conv_rows_in_float64,
    convolution,
    error,
    evaluate,
    layer_inputs,
    shared_data,
)


def modelnet(count):
    with pytest.importorskip("h5py").File(shared_data("modelnet40") / "ply_data_train0.h5") as file:
        return torch.as_tensor(file["data"][:count], dtype=torch.float32)


def kitti():
    return torch.as_tensor(np.fromfile(shared_data("scans/kitti_000001.bin"), np.float32).reshape(-1, 4)[:, :3])


def skip_if_slow(backend):
    if backend != "numba" and torch.get_default_device().type == "cpu":
        pytest.skip("too large for the interpreter, and for the fallback on a CPU")


@pytest.mark.slow_interpreted
def test_modelnet_shapes_match_the_reference(backend):
    assert_matches_reference(convolution(), layer_inputs(modelnet(1), 4, 16, 1 / 32), backend)


def test_a_batch_of_modelnet_shapes_matches_float64(backend):
    skip_if_slow(backend)
    inputs = layer_inputs(modelnet(32), 4, 64, 1 / 32)
    actual = evaluate(convolution(), inputs, backend, torch.float32)
    expected = evaluate(convolution({"tolerance": 1e-12}), inputs, "auto", torch.float64)
    assert all(error(actual[name], expected[name]) < (1e-4 if name == "sigma" else 1e-5) for name in expected)


@pytest.mark.parametrize(("c_in", "c_out"), [(4, 16), (24, 16)])
def test_parts_of_the_kitti_sweep_as_a_packed_batch(backend, c_in, c_out):
    skip_if_slow(backend)
    points = kitti()
    ahead = [
        (points - points[row]).norm(dim=1).argsort()[:size] for row, size in [(9000, 1300), (60_000, 900), (10**5, 400)]
    ]
    inputs = layer_inputs(points[torch.cat(ahead)], c_in, c_out, torch.tensor([0.06, 0.03, 0.02]))
    options = {"ptr": torch.tensor([0, 1300, 2200, 2600], device="cpu")}
    actual = evaluate(convolution(options), inputs, backend, torch.float32)
    on_cpu = {name: value.cpu() for name, value in inputs.items()}
    with torch.device("cpu"):
        expected = evaluate(convolution(options | {"tolerance": 1e-14}), on_cpu, "torch", torch.float64)
    errors = {name: error(actual[name], expected[name]) for name in expected}
    assert all(value < (1e-4 if name == "sigma" else 1e-5) for name, value in errors.items()), errors


def spot_check(points, sigma, backend):
    """The whole cloud goes forward and backward. The cotangent is zero except on the rows that are checked."""
    inputs, rows = layer_inputs(points, 4, 8), torch.randperm(len(points))[:12]
    leaves = features, weight, points = [inputs[name].requires_grad_() for name in ("features", "weight", "points")]
    actual = pcnn.conv(features, pcnn.Cloud(points, sigma, backend=backend), weight)[rows]
    expected = conv_rows_in_float64(features, points, sigma, weight, rows)
    cotangent = torch.randn(12, 8)
    results = [(out, *torch.autograd.grad(out, leaves, cotangent.to(out.dtype))) for out in (actual, expected)]
    assert max(map(error, *results)) < 1e-5


def test_the_kitti_sweep(backend):
    skip_if_slow(backend)
    points = kitti()
    spot_check(points, float(pcnn.suggest_sigma(points)), backend)


@pytest.mark.exhaustive
def test_a_million_points_in_survey_coordinates(backend):
    skip_if_slow(backend)
    points = torch.nn.functional.normalize(torch.randn(1_000_000, 3, dtype=torch.float64), dim=1)
    spot_check(points + torch.tensor([5e5, 4.5e6, 0]), 0.001, backend)
