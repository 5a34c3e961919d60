"""Autocast, half precision and float64."""

import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import convolution, error, evaluate, layer_inputs, shapes
from tests.support.networks import EVERY_NETWORK, MODELS, RESIDUAL_MODELS, network

each_network = pytest.mark.parametrize("name", EVERY_NETWORK)
each_half = pytest.mark.parametrize(("dtype", "limit"), [(torch.bfloat16, 2e-2), (torch.float16, 3e-3)])


def gradients(model, out):
    return torch.cat([g.flatten() for g in torch.autograd.grad(out.float().sin().sum(), list(model.parameters()))])


@each_half
@pytest.mark.parametrize(("c_in", "c_out"), [(3, 20), (20, 20), (20, 17)])
def test_autocast_narrows_the_products_but_not_the_geometry(any_backend, dtype, limit, c_in, c_out):
    points = torch.cat([torch.tensor([[100.0, 0, 0], [100.2, 0, 0], [400, 0, 0]]), 100 + torch.rand(60, 3)])
    inputs = layer_inputs(points, c_in, c_out)
    inputs["features"] += 1

    def function(backend, **leaves):
        with torch.autocast(points.device.type, dtype):
            return convolution()(backend, **leaves)

    actual, expected = (
        evaluate(function, inputs, any_backend, torch.float32),
        evaluate(function, inputs, "reference", torch.float64),
    )
    assert (actual["out"].dtype, actual["weight"].dtype, expected["out"].dtype) == (dtype, torch.float32, torch.float64)
    assert all(error(actual[name], expected[name]) < limit for name in ("out", "features", "weight", "points"))


@each_half
@each_network
@pytest.mark.parametrize("training", [True, False])
def test_networks_under_autocast(name, training, dtype, limit):
    model, points = network(name).train(training), shapes(6, 60)
    expected = model(points, start=0)
    with torch.autocast("cpu", dtype):
        out = model(points, start=0)
        assert gradients(model, out).isfinite().all()
    assert error(out, expected) < 5 * limit


@each_half
@pytest.mark.parametrize("name", [*MODELS, *RESIDUAL_MODELS])
def test_half_precision_models_keep_accurate_geometry(name, dtype, limit):
    model, points = network(name).eval(), shapes(2, 60) + 100
    expected = model(points)
    assert error(model.to(dtype)(points), expected) < 5 * limit


@each_half
def test_a_layers_geometry_is_never_narrowed(dtype, limit):
    offsets = torch.tensor([[10.03, 0, 0], [0, 0.123, 0]])
    for learned in (False, True):
        layer = pcnn.nn.PCNNConv(2, 2, offsets, kernel_scale=1.001, learn_offsets=learned, learn_kernel_scale=True)
        cloud, features = pcnn.Cloud(100 + torch.rand(200, 3), 0.05), torch.rand(200, 2)
        expected = layer(features, cloud)
        expected.sum().backward()
        layer.to(dtype)
        assert layer.weight.dtype == dtype and torch.equal(layer.offsets, offsets)
        assert layer.kernel_scale.dtype == layer.kernel_scale.grad.dtype == torch.float32
        assert error(layer(features.to(dtype), cloud), expected) < limit
        assert layer.double().offsets.dtype == torch.float64


@each_network
def test_float64_throughout(name):
    options = {} if name == "layers" else {"tolerance": 0}
    model, twin = network(name, **options).double(), network(name, backend="reference").double()
    twin.load_state_dict(model.state_dict())
    out, expected = model(shapes(3, 40).double(), start=0), twin(shapes(3, 40).double(), start=0)
    assert out.dtype == torch.float64 and error(out, expected) < (1e-6 if name == "layers" else 1e-10)


def test_interpolation_keeps_its_accuracy_under_autocast():
    inputs, function = layer_inputs(shapes(1, 400), sigma=0.2), convolution(extension="interpolate")
    with torch.autocast("cpu", torch.bfloat16):
        out = function("auto", **inputs)
    assert out.dtype == torch.bfloat16 and error(out, function("auto", **inputs)) < 4e-3


def test_float16_products_on_the_torch_backend(monkeypatch):
    """As on a GPU: the CPU would widen them."""
    monkeypatch.setattr("pcnn_triton.operators.restriction._gains_from", lambda *_: True)
    inputs = layer_inputs(shapes(1, 400), 4, 8, sigma=0.05)
    with torch.autocast("cpu", torch.float16):
        out = convolution()("torch", **inputs)
    assert error(out, convolution()("torch", **inputs)) < 3e-3
