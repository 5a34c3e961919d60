"""What differs between classifying, segmenting and estimating normals."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.training.batches import Batch, draw_augmented
from pcnn_triton.training.config import Config, Preset

Scores = dict[str, Any]
Records = dict[str, np.ndarray]
"""Arrays with a row for each shape."""


def by_name(*networks: type[nn.Module]) -> Mapping[str, type[nn.Module]]:
    return {network.__name__: network for network in networks}


class Task(ABC):
    name: ClassVar[str]
    per_point: ClassVar[str | None] = None  # the column that the data must have
    curves: ClassVar[tuple[str, ...]]  # the scores that are logged after each epoch
    networks: ClassVar[Mapping[str, type[nn.Module]]]  # a config can name nothing else
    presets: ClassVar[Mapping[str, Preset]]  # the first is the default

    def __init__(self, config: Config) -> None:
        self.config = config

    def build(self) -> nn.Module:
        return self.networks[self.config.network](*self.sizes(), **self.config.options)

    def sizes(self) -> tuple[int, ...]:
        """The network's positional arguments."""
        return ()

    def draw(self, shapes: Shapes, chosen: np.ndarray, random: np.random.Generator) -> Batch:
        """A training batch of the chosen shapes."""
        preprocessing = self.config.preprocessing
        return draw_augmented(shapes, chosen, preprocessing.points, self.config.augmentation, preprocessing.up, random)

    @abstractmethod
    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        """float32, with a row for each shape or for each point."""

    @abstractmethod
    def loss(self, outputs: Tensor, batch: Batch) -> Tensor: ...

    def answers(self, outputs: Tensor, batch: Batch, maps: Tensor | None) -> Tensor:
        """What votes average. `maps` are the `[B,3,3]` transforms that this vote's points went through."""
        return outputs.softmax(1)

    @abstractmethod
    def records(self, answers: Tensor, batch: Batch) -> Records: ...

    @abstractmethod
    def scores(self, records: Records) -> Scores:
        """Values that JSON can hold."""
