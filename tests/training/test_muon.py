"""Muon."""

import pytest
import torch

from pcnn_triton.training.muon import Muon
from tests.support.compare import error


@pytest.mark.parametrize("shape", [(40, 16), (16, 40), (3, 8, 16)])
def test_muon_steps_like_torch_s(shape):
    ours = torch.randn(shape, requires_grad=True)
    start, theirs = ours.detach().clone(), ours.detach().flatten(0, -2).clone().requires_grad_()
    muon = Muon([ours], weight_decay=0.1)
    muon.param_groups[0]["lr"] = 0.01
    reference = torch.optim.Muon([theirs], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient, gradient.flatten(0, -2)
        muon.step()
        reference.step()
    assert error(ours - start, theirs.view(shape) - start) < 0.03  # torch's rounds to bfloat16
