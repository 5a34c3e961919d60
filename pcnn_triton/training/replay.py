"""Forward and backward passes as a CUDA graph. The host takes several times as long to launch them as a GPU to run."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn


class Replayer:
    """Captures the first key that comes twice in a row, by when its kernels are compiled. The bits are eager code's."""

    def __init__(self, backpropagate: Callable[[Any], Tensor], model: nn.Module) -> None:
        self._eager, self._parameters = backpropagate, list(model.parameters())
        self._key: Hashable | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def backpropagate(self, batch: Any, key: Hashable | None) -> Tensor:
        """Sets the gradients, which must be None, and gives the loss. The next call may overwrite both."""
        if key is None or key != self._key:
            if self._graph is None:
                self._key = key
            return self._eager(batch)
        graph = self._graph or self._capture(batch)
        for captured, given in zip(self._batch, batch, strict=True):
            if isinstance(given, Tensor):
                captured.copy_(given)
        graph.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        return self._loss

    def _capture(self, batch: Any) -> torch.cuda.CUDAGraph:
        self._batch, self._graph = batch, torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._loss = self._eager(batch)
        self._gradients = [parameter.grad for parameter in self._parameters]
        return self._graph
