"""Muon (Jordan et al., 2024), with steps as large as AdamW's (Liu et al., 2025).

`torch.optim.Muon` always multiplies in bfloat16, which is 60 times slower than float32 on a CPU without it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcnn_triton.training.precision import is_bfloat16_faster

_MOMENTUM = 0.9
_ITERATIONS = 5
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # in x, x³ and x⁵; repeated, it takes every singular value to about 1
_ADAMW_STEP = 0.2  # root mean square


class Muon(torch.optim.Optimizer):
    """A convolution's `[L,C_in,C_out]` weight counts as an `[L·C_in,C_out]` matrix."""

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            gradient, state = weight.grad.flatten(0, -2), self.state[weight]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(gradient)
            momentum = state["momentum_buffer"].lerp_(gradient, 1 - _MOMENTUM)
            direction = _orthogonalised(gradient.lerp(momentum, _MOMENTUM)).reshape(weight.shape)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(direction, alpha=-group["lr"] * _ADAMW_STEP * max(gradient.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    matrix = matrix.bfloat16() if is_bfloat16_faster(matrix.device) else matrix
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
