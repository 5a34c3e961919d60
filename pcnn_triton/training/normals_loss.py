"""What the network is trained to minimise."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pcnn_triton.backends.normal_kernels import constants
from pcnn_triton.normals.algebra import dot
from pcnn_triton.normals.refine import Estimate, at_neighbours

_EARLY_ROUNDS = 0.4  # their weight, beside the last one's
_LINK_WEIGHT = 0.5
_SINE_WEIGHT = 0.5  # beside its square, which hardly feels small angles
_OPEN_WEIGHT = 0.2  # of the side, on a surface that has no outside


def point_losses(estimates: list[Estimate], neighbours: Tensor, truth: Tensor, has_outside: Tensor) -> Tensor:
    """`[N]` errors in direction, in side, and in which neighbours share a side. `truth` is `[3,N]`; zero is unknown."""
    *early, best = estimates
    total = _normal_loss(best, truth, has_outside) + _LINK_WEIGHT * _link_loss(best, neighbours, truth)
    for estimate in early:
        total = total + _EARLY_ROUNDS * _normal_loss(estimate, truth, has_outside)
    return total * dot(truth, truth)


def _normal_loss(estimate: Estimate, truth: Tensor, has_outside: Tensor) -> Tensor:
    cosine = dot(estimate.normals, truth)
    squared_sine, fixed = (1 - cosine.square()).clamp_min(0), cosine.detach()
    # An open surface teaches even odds, so that confidence means something.
    is_closed = has_outside.bool()
    target = torch.where(is_closed, (1 + fixed.sign()) / 2, 0.5)
    side = binary_cross_entropy_with_logits(estimate.outward, target, reduction="none") * fixed.abs()
    return squared_sine + _SINE_WEIGHT * (squared_sine + 1e-4).sqrt() + side.where(is_closed, _OPEN_WEIGHT * side)


def _link_loss(estimate: Estimate, neighbours: Tensor, truth: Tensor) -> Tensor:
    assert estimate.links is not None
    normals = estimate.normals.detach()
    oriented = normals * dot(normals, truth).sign()
    agreement = dot(at_neighbours(oriented, neighbours[: constants.LINKS]), oriented[:, None])
    target = (1 + torch.sign(agreement)) / 2
    return binary_cross_entropy_with_logits(estimate.links, target, reduction="none").mean(0)
