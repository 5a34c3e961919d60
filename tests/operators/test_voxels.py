"""Voxel pooling, against a dictionary of cells."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pcnn_triton as pcnn
from tests.support.compare import assert_matches_reference, error


def members(points, batch, size):
    """The rows in each cell, with the cells in order of cloud and place."""
    found = {}
    for row, (cloud, point) in enumerate(zip(batch.tolist(), points.tolist(), strict=True)):
        found.setdefault((cloud, *(math.floor(x / size) for x in point)), []).append(row)
    return dict(sorted(found.items()))


def assert_pools(points, batch, size, reduce="mean", **options):
    features = torch.randn(len(points), 3)
    pooled, coarse, cells = pcnn.voxel_pool(features, pcnn.Cloud(points, size, batch=batch, **options), size, reduce)
    groups = members(points, batch, size)
    assert coarse.batch.tolist() == [key[0] for key in groups] and coarse.points.dtype == points.dtype
    for number, rows in enumerate(groups.values()):
        assert (cells[rows] == number).all()
        torch.testing.assert_close(
            pooled[number], features[rows].amax(0) if reduce == "max" else features[rows].mean(0)
        )
        assert error(coarse.points[number], points[rows].double().mean(0)) <= 4 * torch.finfo(points.dtype).eps
    return coarse


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_an_unsorted_batch_with_an_empty_cloud(any_backend, reduce):
    batch = 2 * torch.randint(2, (90,))
    coarse = assert_pools(torch.randn(90, 3), batch, 0.7, reduce, backend=any_backend, batch_size=4, tolerance=1e-3)
    assert (coarse.batch_size, coarse.backend, coarse.tolerance) == (4, any_backend, 1e-3)
    assert float(coarse.sigma) == pytest.approx(0.35)


@settings(max_examples=40)
@given(st.integers(1, 60), st.sampled_from([2, 3]), st.sampled_from([0.01, 0.1, 0.25, 3.0]), st.integers(-7, 7))
def test_survey_coordinates_on_the_faces_of_cells(count, dims, size, exponent):
    points = torch.randint(-20, 20, (count, dims)).double() * size / 2 + math.copysign(10 ** abs(exponent), exponent)
    assert_pools(points, torch.randint(3, (count,)), size)


def test_memory_does_not_follow_the_bounding_box():
    points = torch.cat([torch.rand(50, 3) * 0.004, torch.randn(20, 3) * 1e12]).double()  # 1e46 cells
    assert_pools(points, torch.randint(2, (70,)), 0.001)


def test_cells_have_the_fine_layout_and_the_order_of_points_does_not_matter():
    points, features, order = torch.rand(2, 80, 3), torch.randn(2, 80, 4), torch.randperm(80)
    pooled, coarse, cells = pcnn.voxel_pool(features, pcnn.Cloud(points, 0.1), 0.3, "max")
    again, _, moved = pcnn.nn.VoxelPool(0.3, "max")(features[:, order], pcnn.Cloud(points[:, order], 0.1))
    assert torch.equal(pooled, again) and torch.equal(cells[:, order], moved)
    assert (pooled[cells] >= features).all() and torch.equal(
        coarse.batch[cells], torch.arange(2)[:, None].expand(2, 80)
    )


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_strided_and_transposed_convolution_with_every_gradient(backend, reduce):
    def down_and_up(backend, features, points, weight):
        fine = pcnn.Cloud(points, 0.1, backend=backend)
        pooled, coarse, _ = pcnn.voxel_pool(features, fine, 0.3, reduce)
        return pcnn.conv(pooled + pcnn.conv(features, fine, weight, query=coarse), coarse, weight, query=fine)

    inputs = {"features": torch.randn(2, 30, 2), "points": torch.rand(2, 30, 2), "weight": torch.randn(9, 2, 2)}
    assert_matches_reference(down_and_up, inputs, backend)


def test_gradients_are_those_of_the_values():
    def pooled(features, points):
        out, coarse, _ = pcnn.voxel_pool(features, pcnn.Cloud(points, 0.1), 0.4)
        return out, coarse.points

    leaves = [torch.rand(20, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(pooled, leaves) and torch.autograd.gradgradcheck(pooled, leaves)


def test_no_features_and_no_points():
    pooled, coarse, cells = pcnn.voxel_pool(None, pcnn.Cloud(torch.empty(0, 3), 1.0), 1.0)
    assert pooled is None and coarse.points.shape == (0, 3) and cells.shape == (0,)


def test_bad_arguments():
    cloud = pcnn.Cloud(torch.rand(5, 3), 0.1)
    with pytest.raises(ValueError, match="size must be finite and above 0"):
        pcnn.voxel_pool(None, cloud, 0)
    with pytest.raises(ValueError, match="reduce must be one of"):
        pcnn.nn.VoxelPool(1.0, "sum")
    with pytest.raises(ValueError, match="cells of the origin"):
        pcnn.voxel_pool(None, cloud, 1e-30)
