"""Values recorded from the authors' implementation; see golden/README.md."""

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import ROOT, error


def load(name, dtype=torch.float32):
    arrays = np.load(ROOT / "tests" / "golden" / f"{name}.npz")
    return {
        key: torch.as_tensor(value, dtype=dtype if value.dtype.kind == "f" else None) for key, value in arrays.items()
    }


def errors(case, out, leaves):
    gradients = torch.autograd.grad(out, [case[name] for name in leaves], case["grad_out"])
    return [
        error(out, case["out"]),
        *(error(g, case[f"grad_{name}"]) for name, g in zip(leaves, gradients, strict=True)),
    ]


def convolve(case, backend, tolerance=1e-6, **options):
    leaves = ["features", "weight", "points", "offsets"]
    features, weight, points, offsets = (case[name].requires_grad_() for name in leaves)
    cloud = pcnn.Cloud(points, case["sigma"], backend=backend, tolerance=tolerance)
    scale = case["kernel_sigma"] / case["sigma"]
    return errors(
        case, pcnn.conv(features, cloud, weight, offsets / case["sigma"], kernel_scale=scale, **options), leaves
    )


def row_major(weight, offsets):
    return weight[torch.as_tensor(np.lexsort(offsets.cpu().numpy().T[::-1]))]


@pytest.mark.parametrize("name", ["conv_density", "conv_wide_kernel", "conv_free_offsets"])
def test_convolution(any_backend, name):
    assert max(convolve(load(name), any_backend)) < 1e-5


@pytest.mark.parametrize("name", ["conv_density", "conv_wide_kernel"])
def test_convolution_on_a_grid(any_backend, name):
    case = load(name)
    cloud, grid = (
        pcnn.Cloud(case["points"], case["sigma"], backend=any_backend),
        pcnn.Grid(3, float(case["offsets"].max() / case["sigma"])),
    )
    weight = row_major(case["weight"], case["offsets"])
    out = pcnn.conv(case["features"], cloud, weight, grid, kernel_scale=case["kernel_sigma_factor"])
    assert error(out, case["out"]) < 1e-5


@pytest.mark.parametrize(("dtype", "tolerance", "limit"), [(torch.float32, 1e-6, 1e-3), (torch.float64, 0, 1e-9)])
def test_interpolation(any_backend, dtype, tolerance, limit):
    case = load("conv_interpolation", dtype)
    ridge = float(case["l2_regularizer"])
    assert max(convolve(case, any_backend, tolerance, extension="interpolate", ridge=ridge)) < limit


@pytest.mark.parametrize("name", ["pool_nonnegative", "pool_signed"])
def test_pooling(any_backend, name):
    case = load(name, torch.float64)
    cloud, start = pcnn.Cloud(case["points"], 0.1, backend=any_backend), int(case["start"])
    assert torch.equal(pcnn.farthest_points(cloud, 50, start), case["indices"].long())
    pooled, coarse = pcnn.pool(case["features"], cloud, 50, start)
    assert torch.equal(coarse.points, case["pooled_points"])
    assert torch.equal(pooled, case["numpy_true_max"])
    assert torch.equal(pooled.clamp_min(0), case["pooled_features"])


def test_upsampling(any_backend):
    case, leaves = load("upsample"), ["features", "points", "query"]
    features, points, query = (case[name].requires_grad_() for name in leaves)
    out = pcnn.upsample(features, pcnn.Cloud(points, case["sigma"], backend=any_backend), query)
    assert max(errors(case, out, leaves)) < 1e-5


def norm_state(case, layer, prefix):
    """The recorded layers have a bias before their norm, which is the same as a shifted running mean."""
    return {
        f"{prefix}.weight": case[f"{layer}.bn_scale"],
        f"{prefix}.bias": case[f"{layer}.bn_shift"],
        f"{prefix}.running_mean": case[f"{layer}.bn_running_mean"] - case[f"{layer}.bias"],
        f"{prefix}.running_var": case[f"{layer}.bn_running_var"],
    }


def block_state(case, layer, prefix):
    weight = row_major(case[f"{layer}.weight"], case[f"{layer}.offsets"])
    return {f"{prefix}.conv.weight": weight, **norm_state(case, layer, f"{prefix}.norm")}


def test_classifier(any_backend):
    case = load("classifier_small")
    options = {"levels": case["level_sizes"][1:3].tolist(), "widths": case["channels"].tolist()}
    model = pcnn.models.Classifier(40, head_widths=(16, 12), normalize=False, backend=any_backend, **options)
    state = {"head.weight": case["fc3.weight"].T, "head.bias": case["fc3.bias"]}
    for level in range(3):
        state |= block_state(case, f"conv{level}", f"encoder.blocks.{level}")
    for index, layer in enumerate(["fc1", "fc2"]):
        state |= {f"hidden.{index}.0.weight": case[f"{layer}.weight"].T, **norm_state(case, layer, f"hidden.{index}.1")}
    model.load_state_dict(state)
    assert error(model.eval()(case["points"], start=0), case["out"]) < 1e-4
    assert error(model(case["points_unordered"], start=0), case["out_unordered_fps"]) < 1e-4


def test_segmenter(any_backend):
    case = load("segmenter_small")
    options = {"levels": case["level_sizes"][1:].tolist(), "widths": case["channels"].tolist()}
    model = pcnn.models.Segmenter(7, 4, normalize=False, backend=any_backend, **options)
    state = {"head.weight": row_major(case["head.weight"], case["head.offsets"]), "head.bias": case["head.bias"]}
    for level in range(3):
        state |= block_state(case, f"enc{level}", f"encoder.blocks.{level}")
        state |= block_state(case, f"dec{level}", f"decoder.{level}")
    model.load_state_dict(state)
    assert error(model.eval()(case["points"], category=case["category"], start=0), case["out"]) < 1e-4
