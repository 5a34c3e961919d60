"""Muon (Jordan et al., 2024), with steps as large as AdamW's (Liu et al., 2025).

`torch.optim.Muon` always multiplies in bfloat16, which is 60 times slower than float32 on a CPU without it.
"""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from pcnn_triton.training.hardware import is_bfloat16_faster

_MOMENTUM = 0.9
_ITERATIONS = 5
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # in x, x³ and x⁵; repeated, it takes every singular value to about 1
_ADAMW_STEP = 0.2  # root mean square
_SMALL_SIDE = 128  # a GPU batches all the matrices whose shorter side is below twice this


class Muon(torch.optim.Optimizer):
    """A convolution's `[L,C_in,C_out]` weight counts as an `[L·C_in,C_out]` matrix."""

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        gradients = [weight.grad.flatten(0, -2) for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(gradient)
        momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        directions = _orthogonalised(torch._foreach_lerp(gradients, momenta, _MOMENTUM))
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        for weight, direction in zip(weights, directions, strict=True):
            size = group["lr"] * _ADAMW_STEP * max(direction.shape) ** 0.5
            weight.view(direction.shape).sub_(direction, alpha=size)


def _orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Matrices of about one size iterate as a batch. Zeros pad them, which changes no singular value."""
    device = matrices[0].device
    dtype = torch.bfloat16 if is_bfloat16_faster(device) else matrices[0].dtype
    norms = torch.stack(torch._foreach_norm(list(matrices))).clamp_min_(1e-7)
    batches: dict[Hashable, list[int]] = {}
    for index, matrix in enumerate(matrices):
        short, long = sorted(matrix.shape)
        # A CPU pays for the padding, and a GPU for the launches.
        batches.setdefault((short, long) if matrix.is_cpu else max(short, _SMALL_SIDE).bit_length(), []).append(index)

    results = list(matrices)
    for members in batches.values():
        shapes = [sorted(matrices[index].shape) for index in members]
        batch = norms.new_zeros(len(members), *map(max, zip(*shapes, strict=True)), dtype=dtype)
        for slot, index in zip(batch, members, strict=True):
            torch.div(matrices[index], norms[index], out=_corner(slot, matrices[index]))
        for slot, index in zip(_newton_schulz(batch), members, strict=True):
            results[index] = _corner(slot, matrices[index])
    return results


def _corner(slot: Tensor, matrix: Tensor) -> Tensor:
    """Where a wide slot holds the matrix, transposed if that is tall."""
    rows, columns = matrix.shape
    return (slot.T if rows > columns else slot)[:rows, :columns]


def _newton_schulz(batch: Tensor) -> Tensor:
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = batch.bmm(batch.mT)
        batch = batch.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), batch, beta=linear)
    return batch
