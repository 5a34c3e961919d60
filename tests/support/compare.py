"""Run one computation on a backend and on the float64 reference, and compare outputs and gradients."""

from pathlib import Path

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.training.synthetic.shapes import random_shapes

ROOT = Path(__file__).parents[2]
SCALARS = ("sigma", "kernel_scale")


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs third-party data at ../shared/data/{name}")
    return path


def error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = (tensor.detach().double().cpu() for tensor in (actual, expected))
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-300))


def shapes(clouds, points, seed=0):
    with torch.device("cpu"):
        generated = random_shapes(clouds, points, seed)[0]
    return generated.to(torch.get_default_device())


def sphere(count, dtype=torch.float32):
    """Evenly spread points on the unit sphere."""
    index = torch.arange(count, dtype=torch.float64)
    height, angle = 1 - (2 * index + 1) / count, index * torch.pi * (3 - 5**0.5)
    radius = (1 - height**2).sqrt()
    return torch.stack([radius * angle.cos(), radius * angle.sin(), height], 1).to(dtype)


def evaluate(function, inputs, backend, dtype):
    """The output of `function(backend=..., **inputs)`, and every input's gradient under a random cotangent."""
    leaves = {}
    for name, value in inputs.items():
        value = torch.as_tensor(value)
        leaves[name] = value.to(torch.promote_types(dtype, value.dtype), copy=True).requires_grad_()
    out = function(backend=backend, **leaves)
    cotangent = torch.randn(out.shape, generator=torch.Generator().manual_seed(1), device="cpu").add(0.5).to(out)
    return {"out": out, **dict(zip(leaves, torch.autograd.grad(out, list(leaves.values()), cotangent), strict=True))}


def assert_matches_reference(function, inputs, backend, dtype=torch.float32, limit=1e-5):
    actual, expected = (
        evaluate(function, inputs, backend, dtype),
        evaluate(function, inputs, "reference", torch.float64),
    )
    errors = {name: error(actual[name], expected[name]) for name in expected}
    assert all(value <= limit * (10 if name in SCALARS else 1) for name, value in errors.items()), errors


def convolution(cloud_options=None, **options):
    """`conv` as a function for `evaluate`, which differentiates whatever is passed to it rather than here."""

    def function(backend, features, points, sigma, weight, **inputs):
        cloud = pcnn.Cloud(points, sigma, backend=backend, **(cloud_options or {}))
        return pcnn.conv(features, cloud, weight, **options, **inputs)

    return function


def layer_inputs(points, c_in=3, c_out=5, sigma=0.1, taps=None):
    taps = taps or 3 ** points.shape[-1]
    features, weight = torch.randn(*points.shape[:-1], c_in), torch.randn(taps, c_in, c_out)
    return {"features": features, "points": points, "sigma": sigma, "weight": weight}


def conv_rows_in_float64(features, points, sigma, weight, rows):
    """Some rows of the default convolution of a large cloud, straight from the formula."""
    points, offsets = points.double(), pcnn.Grid().offsets(3, torch.float64, points.device)
    out = []
    for row in rows:
        distance = (points - points[row]).detach().norm(dim=1) / sigma
        index = (distance < 22).nonzero()[:, 0]
        around, is_near = (points[index] - points[row]) / sigma, distance[index] < 14
        near = around[is_near]
        squares = (
            part.square().sum(1)[:, None] + around.square().sum(1) - 2 * part @ around.T for part in near.split(512)
        )
        density = torch.cat([torch.exp(-square / 2).sum(1) for square in squares])
        phi = torch.exp(-(near + offsets[:, None]).square().sum(2) / 4)
        out.append(torch.einsum("li,ic,lcm->m", phi, features[index[is_near]] / density[:, None], weight.double()))
    return torch.stack(out)
