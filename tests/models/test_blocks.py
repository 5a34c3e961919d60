"""The pieces that the networks share."""

import pickle

import pytest
import torch

from pcnn_triton import Cloud
from pcnn_triton.models.blocks import RowNorm
from pcnn_triton.models.residual import Bottleneck, Design
from tests.support.compare import error


@pytest.mark.parametrize("momentum", [0.1, 0.0, None])
def test_the_norm_without_branches_is_batch_norm(momentum):
    ours, theirs = RowNorm(4), torch.nn.BatchNorm1d(4, eps=1e-3, momentum=momentum)
    ours.momentum = momentum
    for training in (True, True, False):
        rows = 3 * torch.randn(9, 4) + 1
        assert error(ours.train(training)._without_branches(rows), theirs.train(training)(rows)) < 1e-6


def test_a_whole_shape_skips_a_branch_and_only_in_training():
    torch.manual_seed(0)
    cloud, block = Cloud(torch.rand(200, 3, 3), 0.3), Bottleneck(8, Design(3, "density", "narrow", skipping=0.25))
    rows, branch = torch.zeros(600, 8), torch.ones(600, 8)
    by_shape = block._add(rows, branch, cloud).view(200, -1)
    assert torch.equal(by_shape.amin(1), by_shape.amax(1))
    assert 0.15 < (by_shape == 0).float().mean() < 0.35 and by_shape.max() == pytest.approx(1 / 0.75)
    assert torch.equal(block.eval()._add(rows, branch, cloud), branch)


def test_a_block_pickled_by_version_0_2_gives_the_same_rows():
    rows, cloud, block = torch.rand(20, 8), Cloud(torch.rand(20, 3), 0.3), Bottleneck(8, Design(3, "density"))
    expected = block(rows, cloud)
    del block.widen, block.skipping
    assert torch.equal(pickle.loads(pickle.dumps(block))(rows, cloud), expected)
