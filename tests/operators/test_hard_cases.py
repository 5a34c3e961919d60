"""Small inputs that break point-cloud libraries, on every backend."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.backends import search
from tests.support.compare import (
    assert_matches_reference,
    conv_rows_in_float64,
    convolution,
    error,
    evaluate,
    layer_inputs,
    shapes,
)

both_directions = pytest.mark.parametrize(("c_in", "c_out"), [(3, 6), (6, 5)])


@both_directions
def test_queries_in_an_empty_cloud_get_zeros_and_overlapping_clouds_stay_apart(any_backend, c_in, c_out):
    inputs, query = layer_inputs(torch.rand(5, 3) / 10, c_in, c_out), torch.rand(6, 3) / 10
    function = convolution({"ptr": torch.tensor([0, 3, 3, 5])}, query=query, query_ptr=torch.tensor([0, 2, 4, 6]))
    out = function(any_backend, **inputs)
    assert not out[2:4].any()
    for rows, sources in [(slice(0, 2), slice(0, 3)), (slice(4, 6), slice(3, 5))]:
        alone = inputs | {"points": inputs["points"][sources], "features": inputs["features"][sources]}
        assert error(out[rows], convolution(query=query[rows])("reference", **alone)) < 1e-5


@both_directions
@pytest.mark.parametrize(
    ("points", "queries"), [((0,), (0,)), ((0,), (4,)), ((4,), (0,)), ((2, 0), (2, 0)), ((0, 4), (0, 4))]
)
def test_no_points(any_backend, points, queries, c_in, c_out):
    inputs = layer_inputs(torch.rand(*points, 3), c_in, c_out) | {"query": torch.rand(*queries, 3)}
    results = evaluate(convolution(), inputs, any_backend, torch.float32)
    assert results["out"].shape == (*queries, c_out)
    assert results["weight"].shape == (27, c_in, c_out)
    assert not any(value.any() for value in results.values())


def test_an_empty_packed_batch(any_backend):
    cloud = pcnn.Cloud(torch.rand(0, 3), 0.1, batch=torch.zeros(0, dtype=torch.int64), backend=any_backend)
    field = pcnn.extend(torch.rand(0, 2), cloud, "interpolate")
    assert pcnn.restrict(field.gradient()).shape == (0, 2, 3)


@pytest.mark.parametrize(("c_in", "c_out", "taps"), [(1, 1, 1), (3, 33, 125), (513, 3, 2), (513, 513, 1)])
@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.slow_interpreted
def test_odd_sizes(backend, count, c_in, c_out, taps):
    inputs = layer_inputs(torch.rand(count, 3) / 4, c_in, c_out, taps=taps)
    inputs |= {"offsets": torch.randn(taps, 3), "query": torch.rand(count, 3) / 4}
    assert_matches_reference(convolution(), inputs, backend)


def test_an_unsorted_batch_comes_back_in_input_order(any_backend):
    inputs = layer_inputs(torch.rand(2, 2, 3) / 10)
    interleaved = inputs | {name: inputs[name].transpose(0, 1).flatten(0, 1) for name in ("points", "features")}
    out = convolution({"batch": torch.tensor([0, 1, 0, 1])})(any_backend, **interleaved)
    assert error(out, convolution()("reference", **inputs).transpose(0, 1).flatten(0, 1)) < 1e-5


@pytest.mark.parametrize("sparse", [0, 3000])
@pytest.mark.slow_interpreted
def test_five_thousand_points_within_one_sigma_all_count(backend, sparse):
    cluster = 5000 if backend != "triton" or torch.cuda.is_available() else 1200  # the interpreter is slow
    points = torch.cat([torch.rand(cluster, 3) / 200, 10 * torch.rand(sparse, 3)])
    features, weight, order = torch.rand(len(points), 2), torch.rand(27, 2, 3), torch.randperm(len(points))
    rows = torch.tensor([0, 17, len(points) - 1])
    expected = conv_rows_in_float64(features, points, 0.01, weight, rows)
    for arranged in (slice(None), order):
        cloud = pcnn.Cloud(points[arranged], 0.01, backend=backend)
        assert error(pcnn.conv(features[arranged], cloud, weight, query=points[rows]), expected) < 1e-5


@both_directions
def test_a_distant_query_gets_zeros_and_finite_gradients(any_backend, c_in, c_out):
    inputs = layer_inputs(torch.rand(20, 3), c_in, c_out) | {"query": torch.tensor([[0.5] * 3, [1e3] * 3, [-1e15] * 3])}
    results = evaluate(convolution({"check": False}), inputs, any_backend, torch.float32)
    assert results["out"][0].all() and not results["out"][1:].any()
    assert all(value.isfinite().all() for value in results.values())


@pytest.mark.filterwarnings("ignore:.*rounding step")
@pytest.mark.parametrize(
    ("near", "far", "sigma"), [((512695, 0, 0), (512804, 0, 0), 1.0), ((0, 0, 0), (1e4, 1e4, 1e4), 1e-3)]
)
def test_far_points_do_not_interact(any_backend, near, far, sigma):
    inputs = layer_inputs(torch.tensor([near, far], dtype=torch.float32), 6, 6, sigma)
    taps = torch.exp(-pcnn.Grid().offsets(3).square().sum(1) / 4)
    alone = inputs["features"] @ torch.einsum("l,lcm->cm", taps, inputs["weight"])
    assert error(convolution()(any_backend, **inputs), alone) < 1e-6


@both_directions
def test_survey_coordinates_with_float32_features(any_backend, c_in, c_out):
    patches = torch.rand(2, 60, 3).double() / 100 + torch.tensor([0.0, 3000.0]).view(2, 1, 1)  # one origin is too few
    inputs = layer_inputs(patches.flatten(0, 1) + torch.tensor([5e5, 4.5e6, 0]), c_in, c_out, sigma=0.001)
    assert_matches_reference(convolution(), inputs, any_backend)
    unshifted = convolution()("reference", **inputs | {"points": patches.flatten(0, 1)})
    out = convolution()(any_backend, **inputs)
    assert out.dtype == torch.float32 and error(out, unshifted) < 1e-5


def test_coarsely_rounded_points_warn():
    with pytest.warns(UserWarning, match="float32 and so far from the origin.*float64") as caught:
        pcnn.Cloud(torch.rand(50, 3) + 4.5e6, 0.5)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_one_outlier_neither_warns_nor_widens_the_search():
    def evaluated_pairs(points):
        """Between each leaf's box and the points within its reach."""
        tiling, leaves = pcnn.Cloud(points, 0.007).tiling, len(points) // 16 + 1
        low, negated_high = tiling.boxes[:, :leaves].chunk(2)
        bounds = torch.zeros(leaves, dtype=torch.int64), torch.full((leaves,), len(points))
        probes = search.Probes(low, -negated_high, torch.full((leaves,), 0.04**2), *bounds)
        return sum(len(found.positions) for found in search.search(tiling, probes))

    points = shapes(1, 20_000)[0]
    assert evaluated_pairs(torch.cat([points, torch.full((1, 3), 1e12)])) < 1.25 * evaluated_pairs(points)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.slow_interpreted
def test_unchecked_bad_input_stays_in_bounds(backend, bad):
    points = torch.rand(100, 3)
    points[[0, 40, 41, 99], [0, 1, 2, 0]] = bad
    for layout in ({}, {"batch": torch.randint(-3, 9, (100,)), "batch_size": 2}, {"ptr": torch.tensor([7, 500, -4])}):
        options = {"check": False, **layout}
        assert evaluate(convolution(options), layer_inputs(points, 6, 5), backend, torch.float32)["out"].shape == (
            100,
            5,
        )
        centres = pcnn.farthest_points(pcnn.Cloud(points, 0.1, backend=backend, **options), 10)
        assert len(centres.unique()) == len(centres) and 0 <= centres.min() <= centres.max() < 100


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@both_directions
@pytest.mark.slow_interpreted
def test_a_nan_feature_stays_in_its_cloud(any_backend, c_in, c_out):
    inputs, function = layer_inputs(torch.rand(30, 3), c_in, c_out), convolution({"ptr": torch.tensor([0, 9, 19, 30])})
    clean = evaluate(function, inputs, any_backend, torch.float32)
    inputs["features"][[9, 18]] = torch.nan
    dirty = evaluate(function, inputs, any_backend, torch.float32)
    others = [*range(9), *range(19, 30)]
    assert dirty["out"][9].isnan().all()
    assert all(torch.equal(dirty[name][others], clean[name][others]) for name in ("out", "features", "points"))


@pytest.mark.parametrize("scale", [1e-25, 1e-8, 1e8, 1e25])
@pytest.mark.slow_interpreted
def test_the_error_is_relative_to_the_features(backend, scale):
    inputs = layer_inputs(shapes(1, 100), 6, 5, sigma=0.05)
    assert_matches_reference(convolution(), inputs | {"features": scale * inputs["features"]}, backend)


@both_directions
@pytest.mark.slow_interpreted
def test_views_behave_as_their_copies(any_backend, c_in, c_out):
    def run(prepare):
        torch.manual_seed(0)
        views = torch.rand(40, 6)[:, :3], torch.randn(c_in).expand(40, -1), torch.randn(c_out, c_in, 2).permute(2, 1, 0)
        leaves = points, features, weight = [prepare(view).requires_grad_() for view in views]
        offsets = prepare(torch.randn(3, 2).T)
        out = pcnn.conv(features, pcnn.Cloud(points, 0.2, backend=any_backend), weight, offsets)
        return out, *torch.autograd.grad(out, leaves, prepare(torch.ones(()).expand_as(out)))

    assert max(map(error, run(torch.detach), run(torch.Tensor.contiguous))) < 1e-6


def test_the_reach_follows_offsets_that_drift(backend):
    offsets = torch.tensor([[10.0, 0, 0], [-7, 7, 2], [0, 0, 0]])
    for channels in [(2, 3), (6, 5)]:
        inputs = layer_inputs(torch.rand(300, 3) * torch.tensor([1, 1, 0.1]), *channels, sigma=0.02, taps=3)
        assert_matches_reference(convolution(), inputs | {"offsets": offsets}, backend)


@both_directions
@pytest.mark.slow_interpreted
def test_two_runs_are_bitwise_equal(backend, c_in, c_out):
    inputs = layer_inputs(torch.randn(2, 200, 3).pow(3) / 10, c_in, c_out, torch.tensor([0.05, 0.1]))
    first, second = (evaluate(convolution(), inputs | {"kernel_scale": 1.0}, backend, torch.float32) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.slow_interpreted
def test_many_tiny_clouds(backend):
    clouds = 70_000 if backend != "triton" or torch.cuda.is_available() else 20  # the interpreter is slow
    inputs = layer_inputs(torch.rand(2 * clouds, 3) / 5, 2, 3)
    options = {"batch": torch.arange(2 * clouds) // 2}
    assert_matches_reference(convolution(options), inputs, backend)
    centres = pcnn.farthest_points(pcnn.Cloud(inputs["points"], 0.1, backend=backend, **options), 1)
    assert torch.equal(centres // 2, torch.arange(clouds))


def test_the_reference_refuses_a_large_cloud():
    cloud = pcnn.Cloud(torch.rand(100_000, 3), 0.01, backend="reference")
    for call in (lambda: pcnn.extend(cloud.points, cloud), lambda: pcnn.farthest_points(cloud, 10_000)):
        with pytest.raises(ValueError, match=r"is dense.*limit"):
            call()
