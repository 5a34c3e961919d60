"""The pieces that the networks share."""

import pytest
import torch

from pcnn_triton.models.blocks import RowNorm
from tests.support.compare import error


@pytest.mark.parametrize("momentum", [0.1, 0.0, None])
def test_the_norm_without_branches_is_batch_norm(momentum):
    ours, theirs = RowNorm(4), torch.nn.BatchNorm1d(4, eps=1e-3, momentum=momentum)
    ours.momentum = momentum
    for training in (True, True, False):
        rows = 3 * torch.randn(9, 4) + 1
        assert error(ours.train(training)._without_branches(rows), theirs.train(training)(rows)) < 1e-6
