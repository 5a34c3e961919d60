"""What makes the operator PCNN, and randomly drawn problems against the reference."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pcnn_triton as pcnn
from tests.support.compare import convolution, error, evaluate, layer_inputs, shapes

seeds = st.integers(0, 2**31)
few = settings(max_examples=4)


def draw_layer(seed):
    torch.manual_seed(seed)
    c_in, c_out = torch.randint(1, 9, (2,)).tolist()
    return layer_inputs(shapes(1, 80, seed)[0], c_in, c_out)


@few
@given(seed=seeds, a=st.floats(0.25, 4), b=st.floats(-4, -0.25))
@pytest.mark.slow_interpreted
def test_linear_in_features_and_weight(backend, seed, a, b):
    inputs = draw_layer(seed)
    first = convolution()(backend, **inputs)
    for name in ("features", "weight"):
        other = torch.randn_like(inputs[name])
        second, mixed = (convolution()(backend, **inputs | {name: v}) for v in (other, a * inputs[name] + b * other))
        assert error(mixed, a * first + b * second) < 1e-5


@few
@given(seed=seeds, distance=st.floats(-1e3, 1e3))
@pytest.mark.slow_interpreted
def test_equivariant_to_translation_and_order(backend, seed, distance):
    inputs, order = draw_layer(seed), torch.randperm(80)
    moved = {
        "points": inputs["points"][order].double() + distance * torch.rand(3),
        "features": inputs["features"][order],
    }
    assert error(convolution()(backend, **inputs | moved), convolution()(backend, **inputs)[order]) < 1e-5


@few
@given(seed=seeds)
@pytest.mark.slow_interpreted
def test_local(backend, seed):
    inputs = draw_layer(seed) | {"sigma": 0.04}
    is_far = (inputs["points"] - inputs["points"][0]).norm(dim=1) > 24 * 0.04
    changed = {
        "features": inputs["features"] + torch.where(is_far[:, None], 100, 0),
        "points": inputs["points"] + (inputs["points"] - inputs["points"][0]).where(is_far[:, None], 0),
    }
    before, after = convolution()(backend, **inputs), convolution()(backend, **inputs | changed)
    assert error(after[0], before[0]) < 1e-6
    assert error(after, before) > 1


def ring(count, unevenness, phase=0.0):
    """Points on the unit circle, whose density varies smoothly."""
    angle = (torch.arange(count) + 0.5) * (2 * math.pi / count)
    angle = angle + unevenness * torch.sin(angle + phase)
    return torch.stack([angle.cos(), angle.sin()], 1)


def wave(points):
    return 2 + points[:, :1] * points[:, 1:]


@few
@given(seed=seeds)
def test_settles_as_points_are_added(seed):
    torch.manual_seed(seed)
    weight, query = torch.rand(9, 1, 2), ring(50, 0)

    def result(count):
        points = torch.nn.functional.normalize(torch.randn(count, 2), dim=1)
        return pcnn.conv(wave(points), pcnn.Cloud(points, 0.05), weight, query=query)

    even = ring(4000, 0)
    limit = pcnn.conv(wave(even), pcnn.Cloud(even, 0.05), weight, query=query)
    coarse, medium, fine = (error(result(count), limit) for count in (60, 600, 6000))
    assert fine < medium / 2 < coarse / 4
    assert fine < 0.01


@few
@given(unevenness=st.floats(0.4, 0.7), phase=st.floats(0, 6))
def test_density_weights_cancel_uneven_sampling_and_uniform_ones_do_not(unevenness, phase):
    weight, query = torch.rand(9, 1, 1), ring(50, 0)

    def distortion(sigma, extension):
        clouds = [pcnn.Cloud(ring(4000, amount, phase), sigma) for amount in (unevenness, 0)]
        return error(*(pcnn.conv(wave(c.points), c, weight, query=query, extension=extension) for c in clouds))

    density, uniform = ([distortion(sigma, name) for sigma in (0.1, 0.04, 0.015)] for name in ("density", "uniform"))
    assert density[2] < density[1] / 2 < density[0] / 4
    assert uniform[2] > 0.95 * uniform[0] > 0.2


@few
@given(seed=seeds, scale=st.floats(0.5, 2))
def test_closed_form_is_the_convolution_integral(any_backend, seed, scale):
    torch.manual_seed(seed)
    sigma, step, offsets = 0.2, 0.05, torch.randn(3, 2).double()
    points, query, features, weight = (torch.rand(size).double() for size in [(8, 2), (5, 2), (8, 2), (3, 2, 2)])
    space = torch.cartesian_prod(*[torch.arange(-2, 3, step, dtype=torch.float64)] * 2)
    extended = torch.exp(-torch.cdist(space, points).square() / (2 * sigma**2)) @ features
    gaps = query[:, None, None] - space - sigma * offsets[:, None]
    taps = torch.exp(-gaps.square().sum(3) / (2 * (scale * sigma) ** 2))
    integral = torch.einsum("qlz,zc,lcm->qm", taps, extended, weight) * step**2

    cloud = pcnn.Cloud(points, sigma, backend=any_backend, tolerance=0)
    out = pcnn.conv(features, cloud, weight, offsets, kernel_scale=scale, query=query, extension="uniform")
    assert error(out * 2 * math.pi * sigma**2 * scale**2 / (1 + scale**2), integral) < 1e-9


def test_on_a_pixel_grid_it_is_an_image_convolution(any_backend):
    image, weight = torch.randn(3, 9, 11), torch.randn(9, 3, 4)
    cloud = pcnn.Cloud(torch.cartesian_prod(torch.arange(9.0), torch.arange(11.0)), 0.1, backend=any_backend)
    out = pcnn.conv(image.flatten(1).T, cloud, weight, pcnn.Grid(3, spacing=10.0))
    flipped = weight.permute(2, 1, 0).unflatten(2, (3, 3)).flip(2, 3)  # conv2d is a correlation
    assert error(out, torch.nn.functional.conv2d(image.double(), flipped.double(), padding=1).flatten(1).T) < 1e-5


def test_with_one_offset_and_a_tiny_sigma_it_is_a_shared_linear_layer(any_backend):
    features, weight = torch.randn(2, 100, 6), torch.randn(1, 6, 9)
    out = pcnn.conv(features, pcnn.Cloud(shapes(2, 100), 1e-5, backend=any_backend), weight, pcnn.Grid(1))
    assert error(out, features @ weight[0]) < 1e-6


GEOMETRIES = {
    "volume": lambda x: x,
    "line": lambda x: x[..., :1].expand_as(x),
    "plane": lambda x: torch.cat([x[..., 1:], torch.zeros_like(x[..., :1])], -1),
    "lattice": lambda x: (4 * x).round() / 4,
    "clusters": lambda x: x / 8 + 1000 * (x[..., :1] > 0.5),
}


def strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


@pytest.mark.filterwarnings("ignore:.*rounding step")
@pytest.mark.slow_interpreted
def test_drawn_problems_match_the_reference(backend):
    @settings(max_examples=10 if backend == "triton" else 120)
    @given(
        seed=seeds,
        sizes=st.lists(st.integers(0, 70), min_size=1, max_size=4).filter(lambda sizes: sum(sizes) > 5),
        layout=st.sampled_from(["single", "dense", "ptr", "batch"]),
        dims=st.sampled_from([2, 3]),
        channels=st.tuples(*[st.sampled_from([1, 2, 4, 5, 16, 19])] * 2),
        geometry=st.sampled_from(list(GEOMETRIES)),
        scale=st.sampled_from([1e-6, 1.0, 1e6]),
        is_free=st.booleans(),
    )
    def check(seed, sizes, layout, dims, channels, geometry, scale, is_free):
        torch.manual_seed(seed)
        counts, total = torch.tensor(sizes), sum(sizes)
        options = {
            "ptr": {"ptr": torch.nn.functional.pad(counts.cumsum(0), (1, 0))},
            "batch": {"batch": torch.repeat_interleave(counts)[torch.randperm(total)]},
        }.get(layout, {})
        shape = (len(sizes), max(sizes)) if layout == "dense" else (total,)
        points = GEOMETRIES[geometry](torch.rand(*shape, dims)) * scale
        inputs = layer_inputs(points, *channels, sigma=0.15 * scale, taps=5 if is_free else None)
        inputs |= {"offsets": 2 * torch.randn(5, dims)} if is_free else {}
        sigma = torch.tensor(inputs.pop("sigma"))

        def function(backend, **leaves):
            return convolution(options)(backend, sigma=sigma, **{name: strided(v) for name, v in leaves.items()})

        actual = evaluate(function, inputs, backend, torch.float32)
        expected = evaluate(function, inputs, "reference", torch.float64)
        assert all(error(actual[name], expected[name]) < 1e-5 for name in expected)

    check()
