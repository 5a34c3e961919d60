"""The optimisers and the learning rate of a schedule, with state that safetensors can hold."""

import torch
from torch import Tensor, nn

from pcnn_triton.training.config import Schedule
from pcnn_triton.training.muon import Muon

_WARM_UP = 0.05  # of the steps
_LEAST_MUON_SIDE = 16


class Optimiser:
    def __init__(self, model: nn.Module, schedule: Schedule) -> None:
        self._model, self._peak, self.rate = model, schedule.learning_rate, 0.0
        self._largest_gradient = schedule.largest_gradient
        parameters = list(model.parameters())
        weights = [parameter for parameter in parameters if parameter.ndim > 1]
        hidden = weights[1:-1] if schedule.optimiser == "muon" else []
        hidden = [weight for weight in hidden if min(weight.flatten(0, -2).shape) >= _LEAST_MUON_SIDE]
        groups: list[dict] = [
            {"params": [weight for weight in weights if weight not in set(hidden)]},
            {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
        ]
        if hidden:
            self._parts.append(Muon(hidden, schedule.weight_decay))

    def step(self, step: int, left: float, steps: float) -> None:
        """`left` counts this step, and `steps` those of the whole run."""
        self.rate = self._peak * min((step + 1) / (_WARM_UP * steps), left / ((1 - _WARM_UP) * steps), 1)
        if self._largest_gradient:
            nn.utils.clip_grad_norm_(self._model.parameters(), self._largest_gradient)
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = self.rate
            part.step()
        self._model.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        states: list[dict[int, dict[str, Tensor]]] = [{} for _ in self._parts]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            states[int(number)].setdefault(int(index), {})[name] = value
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(part.state_dict() | {"state": state})
