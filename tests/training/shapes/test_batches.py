"""Drawing and augmenting shapes."""

import numpy as np
import pytest
import torch

from pcnn_triton.datasets import Shapes
from pcnn_triton.training import augmentation
from pcnn_triton.training.augmentation import Augmentation
from pcnn_triton.training.shapes import batches
from tests.support.folders import spheres


def test_a_draw_takes_distinct_points_of_the_right_shapes_with_their_columns():
    shapes = spheres([5, 40, 20])
    batch = batches.draw(shapes, np.array([1, 0, 2]), np.array([30, 30, 8]), np.random.default_rng(0), 5.0)
    assert batch.sizes == (30, 5, 8) and len(batch.parts.unique()) == 43
    assert (np.searchsorted(shapes.ptr, batch.parts.numpy(), "right") - 1).tolist() == [1] * 30 + [0] * 5 + [2] * 8
    np.testing.assert_array_equal(batch.points, shapes.points[batch.parts.numpy()])
    np.testing.assert_array_equal(batch.normals, batch.points)


@pytest.mark.parametrize("ratio", [1, 20])
def test_an_uneven_draw_has_the_stated_ratio(ratio):
    line = np.zeros((400_000, 3), np.float32)
    line[:, 0] = np.linspace(-1, 1, len(line))
    shapes = Shapes(line, np.array([0, len(line)]), np.zeros(1, int))
    along = batches.draw(shapes, np.array([0]), 10_000, np.random.default_rng(0), ratio).points[:, 0]
    counts = sorted([(along < 0).sum(), (along > 0).sum()])
    assert counts[1] / counts[0] == pytest.approx(ratio**0.5, rel=0.1)


@pytest.mark.parametrize("turn", augmentation.TURNS)
def test_augmented_normals_stay_outward_and_up_stays_up(turn):
    maps = augmentation.random_maps(64, Augmentation(turn, stretch=1.5), "y", np.random.default_rng(0))
    shapes = spheres([10] * 64)
    batch = batches.transformed(batches.draw(shapes, np.arange(64), 10, np.random.default_rng(0)), maps)
    tangents = torch.linalg.cross(torch.from_numpy(shapes.points), torch.randn(640, 3))
    assert (batches.map_rows(tangents, batch.sizes, maps) * batch.normals).sum(1).abs().max() < 1e-5
    assert (batch.points * batch.normals).sum(1).min() > 0
    assert (maps[:, 1, [0, 2]] == 0).all() == (turn != "any")
    assert (maps.det() < 0).any() == (turn in ("mirror", "quarter"))


def test_every_batch_has_the_same_mix_of_counts():
    counts = batches.training_counts(6, 1024, Augmentation(thinned=0.5, thinning=8))
    assert counts.tolist() == [1024, 1024, 1024, 512, 256, 128]
    assert batches.training_counts(2, 20, Augmentation(thinned=1, thinning=8)).tolist() == [20, 20]
