"""`resample`, against a least-squares solve for each query and against what it promises."""

import itertools
import math

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from bench.curved_shapes import curved
from pcnn_triton.operators import fitting, moments
from tests.support.compare import assert_matches_reference, error, evaluate

each_degree = pytest.mark.parametrize("degree", [0, 1, 2])


def least_squares(features, points, sigma, query, degree):
    """The definition, sharing nothing with the package: one weighted solve on raw monomials for each query."""
    features, points, query = (tensor.double().cpu().numpy() for tensor in (features, points, query))

    def gaussians(centre):
        return np.exp(-((points - centre) ** 2).sum(1) / (2 * sigma**2))

    density = np.array([gaussians(point).sum() for point in points])
    powers = [power for power in itertools.product(range(3), repeat=points.shape[1]) if sum(power) <= degree]
    out = []
    for centre in query:
        roots = np.sqrt(gaussians(centre) / density)[:, None]
        design = np.stack([((points - centre) ** power).prod(1) for power in powers], 1)
        out.append(np.linalg.lstsq(roots * design, roots * features)[0][0])
    return torch.tensor(np.array(out))


def polynomial(points, degree):
    x, y, z = points[..., 0], points[..., 1], points[..., -1]
    terms = [1 + 0 * x, x - 2 * y + 0.5 * z, x * x - 3 * x * y + y * z + 2 * z * z]
    return sum(terms[: degree + 1])[..., None]


def wave(points):
    return ((3 * points[:, 0]).sin() * (2 * points[:, 1]).cos() + points[:, 2] ** 2 / 2)[:, None]


def twice_suggested(points, **options):
    return pcnn.Cloud(points, 2 * pcnn.suggest_sigma(points), **options)


def resampling(degree=2, **cloud_options):
    def function(backend, features, points, sigma, query=None):
        return pcnn.resample(features, pcnn.Cloud(points, sigma, backend=backend, **cloud_options), query, degree)

    return function


def inputs(count=40, dims=3):
    points, query = torch.rand(count, dims), 0.2 + 0.6 * torch.rand(9, dims)
    return {"features": torch.randn(count, 2), "points": points, "sigma": 0.25, "query": query}


@each_degree
@pytest.mark.parametrize("dims", [2, 3])
def test_it_is_the_weighted_least_squares_fit(any_backend, dims, degree):
    given = inputs(70, dims)
    assert error(resampling(degree)(any_backend, **given), least_squares(**given, degree=degree)) < 1e-5


@pytest.mark.slow_interpreted
@each_degree
def test_gradients_match_the_reference(backend, degree):
    given = inputs()
    given["query"] = torch.cat([given["query"], torch.tensor([[1.5, 0.5, 0.5], [9, 9, 9]])])  # damped, and alone
    assert_matches_reference(resampling(degree), given, backend)


def test_gradients_match_finite_differences_twice():
    given = inputs(14, 2)
    given["query"] = torch.tensor([[0.4, 0.5], [1.3, 0.5], [1.6, 0.2], [7, 7]])
    leaves = [torch.as_tensor(value).double().requires_grad_() for value in given.values()]

    def function(*leaves):
        return resampling(tolerance=0)("numba", *leaves)

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


def test_degree_0_is_the_extension_over_the_extended_constant():
    features, points, sigma, query = inputs().values()
    cloud = pcnn.Cloud(points, sigma)
    expected = pcnn.upsample(features, cloud, query) / pcnn.upsample(torch.ones(40, 1), cloud, query)
    assert error(pcnn.resample(features, cloud, query, degree=0), expected) < 1e-5


def placed(name, count):
    u, v, w = torch.rand(3, count, dtype=torch.float64)
    return torch.stack(
        {
            "cube": (u, v, w),
            "square": (u, v),
            "plane": (u, v, 0 * w),
            "tilted plane": (u, v, 0.3 * u - 0.7 * v),
            "saddle": (u, v, u * v),
            "wavy sheet": (u, v, 0.2 * (5 * u).sin()),
            "line": (u, 2 * u, 0.5 - u),
            "helix": ((9 * u).cos(), (9 * u).sin(), u),
            "circle": ((2 * math.pi * u).cos(), (2 * math.pi * u).sin()),
        }[name],
        1,
    )


@each_degree
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name", ["cube", "square", "plane", "tilted plane", "saddle", "wavy sheet", "line", "helix", "circle"]
)
def test_polynomials_are_reproduced_up_to_the_edges(name, dtype, degree):
    points, query = placed(name, 1500).to(dtype), placed(name, 500).to(dtype)
    cloud = pcnn.Cloud(points, 3 * pcnn.suggest_sigma(points))
    features = polynomial(points, degree)
    assert (pcnn.resample(features, cloud, degree=degree) - features).abs().max() < 1e-5
    misses = (pcnn.resample(features, cloud, query, degree) - polynomial(query, degree)).abs()
    assert (misses > 1e-5).sum() <= 5 and misses.max() < 0.05  # a query in an empty corner gets the damped fit


@pytest.mark.parametrize("name", ["sphere", "torus", "open hills"])
def test_uneven_surfaces_are_within_half_a_percent(name):
    points = torch.tensor(curved(name).thinned(10).points).float()
    query = torch.tensor(curved(name, 3000, seed=5).points).float()
    assert error(pcnn.resample(wave(points), twice_suggested(points), query), wave(query)) < 0.005


@pytest.mark.parametrize("name", ["plane", "tilted plane", "saddle", "line", "helix"])
def test_queries_beside_and_beyond_the_points_stay_bounded(name):
    points = placed(name, 2000).float()
    cloud = twice_suggested(points)
    query = points + cloud.sigma * torch.randn(2000, 3) * torch.logspace(-4, 1, 2000)[:, None]
    out = pcnn.resample(torch.randn(2000, 1).sign(), cloud, query)
    assert out.abs().max() < 30 and out.square().mean() < 3**2


def test_a_query_off_a_plane_gets_the_value_below_it():
    points, query = placed("plane", 3000).float(), 0.1 + 0.8 * placed("plane", 200).float()
    out = pcnn.resample(wave(points), twice_suggested(points), query * torch.tensor([1, 1, 0]) + torch.eye(3)[2] / 100)
    assert error(out, wave(query * torch.tensor([1, 1, 0]))) < 1e-3


def test_few_neighbours_lower_the_degree():
    corners = torch.cat([torch.zeros(1, 3), torch.eye(3)])
    query = torch.rand(20, 4).softmax(1) @ corners
    assert error(pcnn.resample(polynomial(corners, 1), pcnn.Cloud(corners, 0.6), query), polynomial(query, 1)) < 1e-3
    pair = pcnn.resample(torch.tensor([[1.0], [3]]), pcnn.Cloud(corners[:2], 0.6), torch.tensor([[0.25, 0.3, 0]]))
    assert pair.item() == pytest.approx(1.5, abs=1e-3)
    assert torch.allclose(pcnn.resample(torch.tensor([[7.0]]), pcnn.Cloud(corners[:1], 0.6), query), torch.tensor(7.0))


@each_degree
def test_a_query_without_neighbours_gets_the_nearest_value_of_its_own_cloud(any_backend, degree):
    points, features, batch = torch.rand(30, 3), torch.randn(30, 2, requires_grad=True), torch.arange(30) % 2 * 2
    query, query_batch = 50 * torch.randn(12, 3), torch.arange(12) % 3
    cloud = pcnn.Cloud(points, 0.05, batch=batch, backend=any_backend)
    out = pcnn.resample(features, cloud, query, degree, query_batch=query_batch)
    nearest = (query[:, None] - points).norm(dim=2).masked_fill(query_batch[:, None] != batch, math.inf).argmin(1)
    expected = features[nearest] * (query_batch != 1)[:, None]  # that cloud is empty
    assert torch.equal(out, expected)
    assert torch.equal(*(torch.autograd.grad(result.sum(), features)[0] for result in (out, expected)))


@pytest.mark.slow_interpreted
def test_layouts_agree(any_backend):
    points, features, query, sigma = torch.rand(2, 30, 2), torch.randn(2, 30, 3), torch.rand(2, 7, 2), torch.rand(2) / 9
    sigma = sigma + 0.2

    def cloud(points, sigma, **options):
        return pcnn.Cloud(points, sigma, backend=any_backend, **options)

    expected = torch.stack([pcnn.resample(features[b], cloud(points[b], sigma[b]), query[b]) for b in range(2)])
    assert error(pcnn.resample(features, cloud(points, sigma), cloud(query, 1.0)), expected) < 1e-5
    order = torch.randperm(60)
    packed = cloud(points.flatten(0, 1)[order], sigma, batch=order // 30)
    out = pcnn.resample(features.flatten(0, 1)[order], packed, query.flatten(0, 1), query_ptr=torch.tensor([0, 7, 14]))
    assert error(out, expected.flatten(0, 1)) < 1e-5


def test_no_points_or_no_queries():
    some, none = torch.rand(5, 3), torch.empty(0, 3)
    assert pcnn.resample(some, pcnn.Cloud(some, 0.1), none).shape == (0, 3)
    assert torch.equal(pcnn.resample(none, pcnn.Cloud(none, 0.1), some), torch.zeros(5, 3))


def test_repeated_points_are_merged_and_change_nothing():
    points, features = torch.rand(60, 2).repeat(10, 1), torch.randn(600, 2)
    assert pcnn.Cloud(points, 0.15).distinct()
    assert error(*(resampling()(name, features, points, 0.15) for name in ("numba", "reference"))) < 1e-5


def test_survey_coordinates():
    points, query = placed("wavy sheet", 2000), placed("wavy sheet", 100)
    near, far = (resampling()("auto", wave(points).float(), points + s, 0.03, query + s) for s in (0, 5e6))
    assert far.dtype == torch.float32 and error(far, near) < 1e-5


def saved_bytes(function, *arguments, **options):
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        return function(*arguments, **options), sum(sizes.values())


@pytest.mark.parametrize("name", ["numba", "reference"])
def test_pieces_give_the_same_result_and_keep_no_moments(monkeypatch, name):
    given = inputs(50) | {"query": torch.rand(300, 3)}
    whole, whole_bytes = saved_bytes(evaluate, resampling(), given, name, torch.float64)
    monkeypatch.setitem(moments._PIECE_BYTES, "cpu", 1 << 18)
    pieces, piece_bytes = saved_bytes(evaluate, resampling(), given, name, torch.float64)
    assert all(error(pieces[key], whole[key]) < 1e-8 for key in whole)
    assert piece_bytes < whole_bytes / 5


def test_a_device_without_float64_is_still_within_half_a_percent(monkeypatch):
    for module in (fitting, moments):
        monkeypatch.setattr(module, "moment_dtype", lambda device: torch.float32)
    points, query = (torch.tensor(curved("torus", count, count).points).float() for count in (8000, 500))
    assert error(pcnn.resample(wave(points), twice_suggested(points), query), wave(query)) < 0.005


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing_and_half_features_stay_half(dtype):
    given = inputs()
    expected = resampling()("auto", **given)
    with torch.autocast("cpu", dtype):
        assert torch.equal(resampling()("auto", **given), expected)
    out = resampling()("auto", **given | {"features": given["features"].to(dtype)})
    assert out.dtype == dtype and error(out, expected) < 2e-2


@pytest.mark.exhaustive
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_it_compiles_whole_for_any_size(compiler):
    compiled = torch.compile(resampling(), backend=compiler, fullgraph=True, dynamic=True)
    for count, stance in ((40, "default"), (55, "fail_on_recompile")):
        given = inputs(count) | {"query": 3 * torch.rand(count - 20, 3)}
        with torch.compiler.set_stance(stance):
            actual = evaluate(compiled, given, "auto", torch.float32)
        expected = evaluate(resampling(), given, "auto", torch.float32)
        assert all(error(actual[key], expected[key]) < 1e-5 for key in expected)


def test_the_meta_device_and_inference_mode():
    given = inputs()
    on_meta = {key: value.to("meta") if key != "sigma" else value for key, value in given.items()}
    assert resampling()("auto", **on_meta).shape == (9, 2)
    with torch.inference_mode():
        out = resampling()("auto", **given)
    assert torch.equal(out, resampling()("auto", **given))


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"degree": 3}, ValueError, "degree must be 0, 1 or 2"),
        ({"degree": 1.0}, TypeError, "degree must be an integer"),
        ({"features": torch.rand(4, 1)}, ValueError, r"features must have shape \[5, C\]"),
        ({"cloud": torch.rand(5, 3)}, TypeError, "cloud must be a Cloud"),
        ({"query": torch.rand(5, 2)}, ValueError, "query must have D = 3"),
    ],
)
def test_errors(changes, kind, message):
    with pytest.raises(kind, match=message):
        pcnn.resample(**{"features": torch.rand(5, 1), "cloud": pcnn.Cloud(torch.rand(5, 3), 0.1)} | changes)
