"""`Cloud` as a snapshot."""

import contextlib
import copy
import pickle

import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import ROOT, convolution, error, evaluate, layer_inputs


@pytest.mark.parametrize("first_use", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_a_cloud_keeps_its_points_and_gradients_however_it_is_reused(any_backend, first_use):
    inputs = layer_inputs(torch.rand(40, 3), sigma=torch.tensor(0.2), taps=2) | {"offsets": torch.randn(2, 3)}
    points, sigma = (inputs[name].clone().requires_grad_() for name in ("points", "sigma"))
    cloud, offsets = pcnn.Cloud(points, sigma, backend=any_backend), inputs["offsets"] + 5
    with first_use():
        pcnn.conv(inputs["features"], cloud, inputs["weight"], offsets)
    with torch.no_grad():
        points += torch.rand(40, 3)
        sigma *= 2
        offsets.copy_(inputs["offsets"])

    def summed(*arguments, **options):
        return convolution()(*arguments, **options).sum() * torch.ones(())

    expected = evaluate(summed, inputs, "reference", torch.float64)
    factor = torch.randn((), generator=torch.Generator().manual_seed(1), device="cpu").item() + 0.5
    for _ in range(2):
        out = pcnn.conv(inputs["features"], cloud, inputs["weight"], offsets).sum()
        grad_points, grad_sigma = torch.autograd.grad(factor * out, (points, sigma))
        assert error(out, expected["out"]) < 1e-5
        assert error(grad_points, expected["points"]) < 1e-5
        assert error(grad_sigma, expected["sigma"]) < 1e-4


def test_a_cloud_built_in_inference_mode_can_be_trained_on(backend):
    with torch.inference_mode():
        cloud = pcnn.Cloud(torch.rand(30, 3), 0.2, batch=torch.arange(30) % 2, backend=backend)
        coarse = pcnn.pool(torch.rand(30, 2), cloud, 5)[1]
        pcnn.extend(torch.rand(10, 2), coarse)
    features = torch.rand(10, 2, requires_grad=True)
    pcnn.restrict(pcnn.extend(features, coarse).gradient(), cloud).square().sum().backward()
    assert features.grad.all()


def test_later_changes_to_the_batch_do_not_reach_it():
    batch = torch.tensor([0, 0, 1])
    cloud = pcnn.Cloud(torch.rand(3, 3), 0.1, batch=batch)
    batch.zero_()
    assert cloud.batch.tolist() == [0, 0, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda cloud: pickle.loads(pickle.dumps(cloud))])
def test_clouds_pickle_and_copy(any_backend, duplicate):
    cloud = pcnn.Cloud(torch.rand(2, 20, 3, requires_grad=True), 0.2, backend=any_backend)
    layer, features = pcnn.nn.PCNNConv(2, 3), torch.rand(2, 20, 2)
    expected = layer(features, cloud)
    assert torch.equal(layer(features, duplicate(cloud)), expected)


def test_what_a_cloud_hands_out_is_a_copy():
    cloud, features = pcnn.Cloud(torch.rand(30, 3), 0.2, batch=torch.arange(30) % 2), torch.rand(30, 2)
    expected = pcnn.upsample(features, cloud, cloud)
    cloud.sigma.mul_(2), cloud.points.zero_(), cloud.batch.zero_()
    assert torch.equal(pcnn.upsample(features, cloud, cloud), expected) and cloud.sigma == 0.2


def test_later_changes_to_ptr_do_not_reach_it():
    ptr = torch.tensor([0, 2, 3])
    cloud = pcnn.Cloud(torch.rand(3, 3), 0.1, ptr=ptr)
    ptr[1] = 1
    assert pcnn.pool(torch.rand(3, 1), cloud, 2)[1].batch.tolist() == [0, 0, 1]


@pytest.mark.parametrize("layout", ["dense", "packed"])
def test_clouds_and_modules_that_version_0_2_pickled(layout):
    stored = torch.load(ROOT / "tests" / "runs" / "clouds-0.2.pt", weights_only=False)
    cloud = stored[layout]
    pooled, coarse = stored["pool"](stored["features"].view(*cloud.points.shape[:-1], 2), cloud)
    assert error(pcnn.upsample(pooled, coarse, cloud), stored["expected"][layout]) < 1e-6
