"""One layer beside its peers, neighbour search included. Nothing is timed until its result is right."""

import importlib.util
import random

import pytest
import torch

import pcnn_triton as pcnn
from bench import inputs, peers
from pcnn_triton.backends import products

PAPER = [(32, 1024, 4, 64), (32, 256, 64, 256), (32, 64, 256, 1024), (4, 2048, 128, 50), (1, 30_000, 32, 32)]


def _drawn():
    """Each of the layers above with every size scaled at random. BENCH_SEED draws others."""
    generator = random.Random(inputs.SEED)
    return [tuple(max(round(size * 2 ** generator.uniform(-0.7, 0.5)), 1) for size in layer) for layer in PAPER]


def label(layer):
    return "{}×{:,}, {}→{}".format(*layer)


def _clouds(count, size, seed):
    return inputs.sphere(size, seed) if count == 1 and size > 4096 else inputs.clouds(count, size, seed)


def _skip_if_hopeless(method, count, size):
    if method == "KeOps" and not importlib.util.find_spec("pykeops"):
        pytest.skip("pykeops is not installed")
    is_dense = method != "ours" and "table" not in method
    if is_dense and count * size**2 > (1e8 if method != "KeOps" or inputs.DEVICE.type == "cpu" else 4e9):
        pytest.skip("too many pairs for a dense method")


def _time(measure, table, layer, method, backward):
    count, size, c_in, c_out = layer
    _skip_if_hopeless(method, count, size)
    cases, sigma = [_clouds(count, size, seed) for seed in range(3)], size**-0.5
    features, weight, cotangent = inputs.layer_tensors(cases[0], c_in, c_out)

    def run(points, function=peers.LAYERS[method]):
        with torch.set_grad_enabled(backward):
            out = function(points, sigma, features, weight)
        return (out, *torch.autograd.grad(out, (features, weight), cotangent)) if backward else (out,)

    def exact(points, sigma, features, weight):
        return pcnn.conv(
            features.double(), pcnn.Cloud(points.double(), sigma, backend="torch"), weight.double()
        ).float()

    limit = 3e-3 if "TF32" in table else 1e-5 if method == "ours" else 1e-4
    for actual, expected in zip(run(cases[0]), run(cases[0], exact), strict=True):
        assert (actual - expected).norm() <= limit * expected.norm()
    measure(table, label(layer), method, run, cases)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("method", peers.LAYERS)
@pytest.mark.parametrize("layer", PAPER)
def test_forward_and_backward(measure, layer, method):
    _time(measure, "layers", layer, method, backward=True)


@pytest.mark.parametrize("method", peers.LAYERS)
@pytest.mark.parametrize("layer", PAPER)
def test_forward(measure, layer, method):
    _time(measure, "forward", layer, method, backward=False)


@pytest.mark.parametrize("method", [name for name in peers.LAYERS if name != "KeOps"])
@pytest.mark.parametrize("layer", _drawn())
def test_drawn_sizes(measure, layer, method):
    _time(measure, "drawn", layer, method, backward=True)


@pytest.mark.skipif(inputs.DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("method", ["ours", "dense", "separable table"])
@pytest.mark.parametrize("layer", PAPER)
def test_tf32(measure, tf32, layer, method):
    _time(measure, "layers, TF32", layer, method, backward=True)


@pytest.mark.parametrize("layer", PAPER)
def test_floor(measure, layer):
    """The three weight products alone, by the fastest route, on rows that are already in cache."""
    count, size, c_in, c_out = layer
    narrow, wide = sorted([c_in, c_out])
    rows = min(count * size, 1024 if inputs.DEVICE.type == "cpu" else 1 << 20)
    sums, other, weight = (
        torch.randn(shape, device=inputs.DEVICE) for shape in [(rows, 27 * narrow), (rows, wide), (27 * narrow, wide)]
    )

    def run(_):
        total = None
        for begin in range(0, count * size, rows):
            part = slice(min(rows, count * size - begin))
            products.matmul(sums[part], weight)
            products.matmul(other[part], weight.T)
            total = products.add_outer_products(total, sums[part], other[part], torch.float32)

    measure("layers", label(layer), "floor", run)
