"""Farthest points, Voronoi pooling and upsampling."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pcnn_triton as pcnn
from tests.support.compare import assert_matches_reference, error, shapes


def centres_and_cells(cloud, count, start=None):
    """Cells are read back through the gradient of a mean."""
    features = torch.zeros_like(cloud.points[..., :1], dtype=torch.float64).requires_grad_()
    pooled, _ = pcnn.pool(features.expand(*features.shape[:-1], 1), cloud, count, start, "mean")
    numbers = torch.arange(pooled.numel(), dtype=torch.float64).view_as(pooled)
    labelled, shares = (
        torch.autograd.grad(pooled, features, g, retain_graph=True)[0] for g in (numbers, numbers * 0 + 1)
    )
    return pcnn.farthest_points(cloud, count, start), (labelled / shares).round().long()[..., 0]


@pytest.fixture(params=["numba", *(pytest.param(name, marks=pytest.mark.kernels) for name in ("triton", "tiled"))])
def sampler(request, monkeypatch):
    """Triton has a kernel for small clouds and another for large ones."""
    if request.param == "tiled":
        for name, value in {"RESIDENT_POINTS": 0, "_STEP": 32, "_FEWEST_TILES": 2, "_MOST_TILE_BYTES": 16}.items():
            monkeypatch.setattr(f"pcnn_triton_kernels.farthest_points.{name}", value)
    return request.getfixturevalue("numba_backend" if request.param == "numba" else "triton_backend")


def test_the_reference_follows_the_definition():
    points = torch.rand(60, 3).double()
    centres, cells = centres_and_cells(pcnn.Cloud(points, 0.1, backend="reference"), 20)
    distances = torch.cdist(points, points[centres])
    assert centres[0] == (points - points.mean(0)).norm(dim=1).argmax()
    assert all(centres[k] == distances[:, :k].amin(1).argmax() for k in range(1, 20))
    assert torch.equal(cells, distances.argmin(1))


def test_every_backend_breaks_ties_alike(sampler):
    @settings(max_examples=5 if sampler == "triton" else 60)
    @given(
        seed=st.integers(0, 2**31),
        shape=st.sampled_from([(150, 3), (2, 70, 2), (200, 2)]),
        steps=st.sampled_from([3, 10, 10**6]),
        dtype=st.sampled_from([torch.float32, torch.float64]),
        count=st.integers(1, 25 if sampler == "triton" else 160),
        start=st.sampled_from([None, 0]),
    )
    def check(seed, shape, steps, dtype, count, start):
        torch.manual_seed(seed)
        points = (torch.randint(-steps, steps, shape) / steps).to(dtype)
        batch = torch.randint(5, (200,)) ** 2 // 5 if shape[0] == 200 else None
        actual, expected = (
            centres_and_cells(pcnn.Cloud(points, 0.1, batch=batch, backend=name), count, start)
            for name in (sampler, "reference")
        )
        assert all(map(torch.equal, actual, expected))

    check()


@pytest.mark.parametrize("steps", [60, 10**6], ids=["lattice", "generic"])
def test_the_tree_of_a_large_cloud_changes_nothing(numba_backend, steps):
    points = (shapes(1, 9000)[0] * steps).round() / steps
    actual, expected = (
        centres_and_cells(pcnn.Cloud(points, 0.01, ptr=torch.tensor([0, 37, 9000]), backend=name), 2000)
        for name in (numba_backend, "reference")
    )
    assert all(map(torch.equal, actual, expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1e12, 0), (1, -1e3)])
def test_the_default_start_is_the_farthest_from_the_centroid(any_backend, dtype, scale, shift):
    points = (torch.randn(5, 40, 3, dtype=torch.float64) * scale + shift).to(dtype)
    expected = (points.double() - points.double().mean(1, keepdim=True)).norm(dim=2).argmax(1, keepdim=True)
    assert torch.equal(pcnn.farthest_points(pcnn.Cloud(points, float(scale), backend=any_backend), 1), expected)


def test_a_shuffled_grid_pools_to_the_same_centres_and_cells(any_backend):
    points, order = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0)), torch.randperm(64)
    centres, cells = centres_and_cells(pcnn.Cloud(points, 1.0, backend=any_backend), 16)
    shuffled_centres, shuffled_cells = centres_and_cells(pcnn.Cloud(points[order], 1.0, backend=any_backend), 16)
    assert points[centres[:4]].tolist() == [[0, 0], [7, 7], [0, 7], [7, 0]]
    assert torch.equal(order[shuffled_centres], centres)
    assert torch.equal(shuffled_cells, cells[order])


def test_identical_points_each_keep_a_cell(sampler):
    points, features = torch.ones(8, 3, requires_grad=True), torch.randn(8, 2, requires_grad=True)
    cloud = pcnn.Cloud(points, 0.1, backend=sampler)
    assert pcnn.farthest_points(cloud, 8).tolist() == list(range(8))
    pooled, coarse = pcnn.pool(features, cloud, 8)
    assert torch.equal(pooled, features)
    pcnn.conv(pooled, coarse, torch.randn(27, 2, 2)).sum().backward()
    assert points.grad.isfinite().all() and features.grad.isfinite().all()


def test_small_and_empty_clouds_give_what_they_have(any_backend):
    cloud = pcnn.Cloud(torch.rand(103, 3), 0.1, ptr=torch.tensor([0, 3, 3, 103]), backend=any_backend, tolerance=1e-3)
    pooled, coarse = pcnn.pool(torch.randn(103, 4), cloud, 5, sigma_rule="paper")
    assert pooled.shape == (8, 4)
    assert coarse.batch.tolist() == [0] * 3 + [2] * 5
    assert error(coarse.sigma, 0.1 * torch.tensor([1, 1, 20**0.5])) < 1e-6
    assert (coarse.backend, coarse.tolerance, coarse.batch_size) == (any_backend, 1e-3, 3)
    for shape in [(0, 3), (2, 0, 3), (0, 5, 3), (2, 3, 3)]:
        pooled, coarse = pcnn.pool(torch.ones(shape), pcnn.Cloud(torch.rand(shape), 0.1, backend=any_backend), 5)
        assert pooled.shape == coarse.points.shape == shape


@pytest.mark.parametrize(
    ("count", "ratio", "kept"), [(732, 100 / 732, 100), (10, 0.1, 1), (10, 0.11, 2), (7, 1e-12, 1), (7, 1, 7)]
)
def test_ratio_rounds_up_but_not_for_float_error(count, ratio, kept):
    for options in ({}, {"ptr": torch.tensor([0, count])}):
        assert len(pcnn.farthest_points(pcnn.Cloud(torch.rand(count, 3), 0.1, **options), ratio=ratio)) == kept


def test_start(any_backend):
    dense = pcnn.Cloud(torch.rand(2, 6, 3), 0.1, backend=any_backend)
    assert pcnn.farthest_points(dense, 2, 4)[:, 0].tolist() == [4, 4]
    assert pcnn.farthest_points(dense, 2, torch.tensor([5, 1]))[:, 0].tolist() == [5, 1]
    packed = pcnn.Cloud(torch.rand(6, 3), 0.1, batch=torch.tensor([1, 0, 1, 0, 1, 0]), backend=any_backend)
    assert pcnn.farthest_points(packed, 1, 1).tolist() == [3, 2]
    assert pcnn.farthest_points(packed, 1, torch.tensor([5, 0])).tolist() == [5, 0]


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_pooled_values(reduce):
    cloud, features = pcnn.Cloud(shapes(2, 100), 0.1), torch.randn(2, 100, 3) - 5
    cells = centres_and_cells(cloud, 10)[1]
    members = [features[cells == cell] for cell in range(20)]
    expected = torch.stack([rows.amax(0) if reduce == "max" else rows.mean(0) for rows in members])
    assert error(pcnn.nn.VoronoiPool(10, reduce=reduce)(features, cloud)[0], expected.view(2, 10, 3)) < 1e-6


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_gradients_through_pooling_and_upsampling(backend, reduce):
    def function(backend, features, points, sigma):
        fine = pcnn.Cloud(points, sigma, batch=torch.arange(90) % 3 // 2, backend=backend)
        return pcnn.nn.Upsample()(*pcnn.pool(features, fine, ratio=0.25, reduce=reduce), fine)

    assert_matches_reference(
        function, {"features": torch.randn(90, 6), "points": torch.rand(90, 3), "sigma": 0.1}, backend
    )


def test_equal_maxima_share_the_gradient():
    features = torch.tensor([[0.0], [0.0], [-1.0]], requires_grad=True)
    pcnn.pool(features, pcnn.Cloud(torch.rand(3, 2), 0.1), 1)[0].sum().backward()
    assert features.grad.flatten().tolist() == [0.5, 0.5, 0]


def test_copies_of_a_centre_come_last():
    centres = pcnn.farthest_points(pcnn.Cloud(torch.cat([shapes(1, 500)[0], torch.zeros(20_000, 3)]), 0.1), 5000)
    assert centres.sort().values.tolist() == list(range(5000))


def sweep(count):
    """Ground as a spinning scanner samples it: the density falls with the square of the range."""
    distance, angle = 2 * 30 ** torch.rand(count), 2 * torch.pi * torch.rand(count)
    return torch.stack([distance * angle.cos(), distance * angle.sin(), 0 * angle], 1)


def share_without_a_neighbour(cloud):
    distances = torch.cdist(cloud.points, cloud.points).fill_diagonal_(torch.inf)
    return float((distances.amin(1) > 4 * cloud.sigma).float().mean())


def test_the_coarse_sigma_follows_uneven_sampling():
    points = sweep(20_000)
    cloud = paper = pcnn.Cloud(points, pcnn.suggest_sigma(points))
    for _ in range(3):
        cloud = pcnn.pool(cloud.points, cloud, ratio=0.25)[1]
        paper = pcnn.pool(paper.points, paper, ratio=0.25, sigma_rule="paper")[1]
        assert share_without_a_neighbour(cloud) < 0.04
        assert 0.6 < cloud.sigma / pcnn.suggest_sigma(cloud.points) < 1.4
    assert share_without_a_neighbour(paper) > 0.2 and error(paper.sigma, 8 * pcnn.suggest_sigma(points)) < 0.01


def test_the_coarse_sigma_is_the_papers_for_even_sampling_and_ignores_the_batch():
    points = torch.stack([torch.nn.functional.normalize(torch.randn(4000, 3), dim=1), sweep(4000)])
    sigma = pcnn.suggest_sigma(points)
    together = pcnn.pool(points, pcnn.Cloud(points, sigma), 1000)[1].sigma
    alone = pcnn.pool(points[1], pcnn.Cloud(points[1], sigma[1]), 1000)[1].sigma
    assert error(together[0], 2 * sigma[0]) < 1e-6 and alone.ndim == 0 and together[1] == alone > 2.5 * sigma[1]
