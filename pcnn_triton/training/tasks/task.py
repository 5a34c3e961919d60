"""What differs between classifying, segmenting and estimating normals."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.io.point_file import with_fans
from pcnn_triton.training.batches import Batch, draw_augmented
from pcnn_triton.training.config import Config, Preset
from pcnn_triton.training.questions import Question, ask

Scores = dict[str, Any]
Record = dict[str, Any]
"""How right one shape's answer is."""


def by_name(*networks: type[nn.Module]) -> Mapping[str, type[nn.Module]]:
    return {network.__name__: network for network in networks}


class Task(ABC):
    name: ClassVar[str]
    per_point: ClassVar[str | None] = None  # the column that the data must have
    clouds: ClassVar[int]  # the most samples that a large shape is answered from
    networks: ClassVar[Mapping[str, type[nn.Module]]]  # a config can name nothing else
    presets: ClassVar[Mapping[str, Preset]]  # the first is the default

    def __init__(self, config: Config) -> None:
        self.config = config

    @property
    @abstractmethod
    def curves(self) -> tuple[str, ...]:
        """The scores that are logged after each epoch."""

    @property
    def takes_whole_clouds(self) -> bool:
        """Whether answers come from `answer_whole`, and not from votes on samples."""
        return False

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

    def ask(self, shape: Shape, points: int | None = None, up: str | None = None, seed: int = 0) -> Question:
        """`points` and `up` are by default those of training."""
        own, clouds = self.config.preprocessing, 1 if self.takes_whole_clouds else self.clouds
        if self.config.format == 1:
            shape = dataclasses.replace(shape, file=with_fans(shape.file))
        return ask(shape, points or own.points, clouds, up, own.up, seed)

    def ballots(self, outputs: Tensor, batch: Batch, maps: Tensor | None) -> Tensor:
        """What votes average. `maps` are the `[B,3,3]` transforms that this vote's points went through."""
        return outputs.softmax(1)

    @abstractmethod
    def answer(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        """From one shape's mean ballots."""

    def answer_whole(self, model: nn.Module, question: Question) -> np.ndarray:
        raise NotImplementedError

    @abstractmethod
    def record(self, answer: np.ndarray, shape: Shape) -> Record: ...

    @abstractmethod
    def scores(self, records: list[Record], published: str | None) -> Scores:
        """Values that JSON can hold. A published set may have conventions of its own."""
