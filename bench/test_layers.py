"""One layer beside its peers, neighbour search included. Nothing is timed until its result is right."""

import importlib.util
import random

import pytest
import torch

import pcnn_triton as pcnn
from bench import graphs, inputs, peers

PAPER = inputs.PAPER_LAYERS
NARROW = [(10_000, 8), (10_000, 32), (60_000, 24), (200_000, 16), (1_000_000, 8)]
THINNED = [
    ("kitti_000001.bin", 0.1, 16),
    ("room_scan1.pcd", 0.05, 32),
    ("lone-star.laz", 0.08, 8),
    ("lone-star.laz", 0.2, 24),
]


def _drawn():
    """Each of the layers above with every size scaled at random. BENCH_SEED draws others."""
    generator = random.Random(inputs.SEED)
    return [tuple(max(round(size * 2 ** generator.uniform(-0.7, 0.5)), 1) for size in layer) for layer in PAPER]


def _clouds(count, size, seed):
    return inputs.sphere(size, seed) if count == 1 and size > 4096 else inputs.clouds(count, size, seed)


def _skip_if_hopeless(method, count, size):
    if method == "KeOps" and not importlib.util.find_spec("pykeops"):
        pytest.skip("pykeops is not installed")
    is_dense = method != "ours" and "table" not in method
    most_pairs = 1e7 if inputs.DEVICE.type == "cpu" else 4e9 if method == "KeOps" else 1e8
    if is_dense and count * size**2 > most_pairs:
        pytest.skip("too many pairs for a dense method")


def _time(measure, table, layer, method, backward):
    count, size, c_in, c_out = layer
    _skip_if_hopeless(method, count, size)
    cases = [_clouds(count, size, seed) for seed in range(3)]
    _time_on(measure, table, inputs.label(layer), cases, size**-0.5, (c_in, c_out), method, backward)


def _time_on(measure, table, row, cases, sigma, channels, method, backward=True):
    features, weight, cotangent = inputs.layer_tensors(cases[0], *channels)

    def run(points, function=peers.LAYERS[method]):
        with torch.set_grad_enabled(backward):
            out = function(points, sigma, features, weight)
        return (out, *torch.autograd.grad(out, (features, weight), cotangent)) if backward else (out,)

    def exact(points, sigma, features, weight):
        return pcnn.conv(features.double(), pcnn.Cloud(points.double(), sigma, backend="auto"), weight.double()).float()

    timed = graphs.captured(run, cases[0]) if "graphs" in table else run
    limit = 3e-3 if "TF32" in table else 1e-5 if method == "ours" else 1e-4
    for actual, expected in zip(timed(cases[-1]), run(cases[-1], exact), strict=True):
        assert (actual - expected).norm() <= limit * expected.norm()
    measure(table, row, method, timed, cases, is_warm=True)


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
@pytest.mark.parametrize("method", ["ours", "dense", "dense compiled", "separable table", "KeOps"])
@pytest.mark.parametrize("layer", PAPER)
def test_tf32(measure, tf32, layer, method):
    _time(measure, "layers, TF32", layer, method, backward=True)


@pytest.mark.skipif(inputs.DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("method", ["ours", "dense", "dense compiled"])
@pytest.mark.parametrize("layer", PAPER[:-1])
def test_in_cuda_graphs(measure, layer, method):
    """Tables and KeOps wait for the device, so they cannot be captured."""
    _time(measure, "layers, in graphs", layer, method, backward=True)


@pytest.mark.parametrize("method", ["ours", "neighbour table", "separable table"])
@pytest.mark.parametrize(("size", "channels"), NARROW)
def test_narrow_layers_on_shapes(measure, size, channels, method):
    draw = _clouds if size > 200_000 else inputs.clouds  # a sphere, whose tables are the smallest
    cases = [draw(1, size, inputs.SEED + seed) for seed in range(1 if size > 100_000 else 3)]
    _time_on(measure, "narrow", inputs.label((1, size, channels, channels)), cases, size**-0.5, [channels] * 2, method)


@pytest.mark.parametrize("method", ["ours", "neighbour table", "separable table"])
@pytest.mark.parametrize(("name", "cell", "channels"), THINNED)
def test_narrow_layers_on_thinned_scans(measure, name, cell, channels, method):
    points = inputs.scan(name).cpu()
    points = (points - points.mean(0)).float()
    points = pcnn.voxel_pool(None, pcnn.Cloud(points, cell), cell)[1].points.to(inputs.DEVICE)
    row = f"{name} in {len(points):,} cells, {channels}→{channels}"
    _time_on(measure, "narrow", row, [points[None]], cell / 2, [channels] * 2, method)


@pytest.mark.parametrize("layer", PAPER)
def test_floor(measure, layer):
    """The three weight products alone, by torch, on rows that are already in cache."""
    count, size, c_in, c_out = layer
    narrow, wide = sorted([c_in, c_out])
    rows = min(count * size, 1024 if inputs.DEVICE.type == "cpu" else 1 << 20)
    sums, other, weight = (
        torch.randn(shape, device=inputs.DEVICE) for shape in [(rows, 27 * narrow), (rows, wide), (27 * narrow, wide)]
    )
    out, spread, total = (torch.zeros_like(like) for like in (other, sums, weight))

    def run(_):
        for begin in range(0, count * size, rows):
            part = slice(min(rows, count * size - begin))
            torch.mm(sums[part], weight, out=out[part])
            torch.mm(other[part], weight.T, out=spread[part])
            total.addmm_(sums[part].T, other[part])

    measure("layers", inputs.label(layer), "floor", run)


@pytest.mark.parametrize("size", [100_000, 1_000_000])
def test_scaling(measure, size):
    _time(measure, "scaling", (1, size, 32, 32), "ours", backward=True)
