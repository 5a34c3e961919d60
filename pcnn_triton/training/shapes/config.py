"""The settings of a run on shapes."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pcnn_triton.datasets import published
from pcnn_triton.training.augmentation import Augmentation
from pcnn_triton.training.config import Choices, Config, Options, Preset

SPARE_POINTS = 2  # shapes are kept with this many times the points, so that each epoch sees another sample


@dataclass(frozen=True)
class ShapePreset(Preset):
    augmentation: Augmentation
    points: int = 1024
    least_steps: int = 1000  # a small data set gets more epochs, to reach this
    least_unturned_steps: int | None = None  # instead, if the shapes are at most mirrored, which is easier


@dataclass(frozen=True)
class ShapeChoices(Choices):
    points: int | None = None
    turn: str | None = None
    stretch: float | None = None
    up: str | None = None
    validation: float = 0.1
    label: str | None = None
    columns: tuple[str, ...] | None = None
    units: str | None = None


@dataclass(frozen=True)
class Preprocessing:
    """A shape is sampled at random, then centred on its bounding box and scaled to radius 1."""

    points: int = 1024
    up: str | None = None  # the training shapes' vertical axis, if it is known


@dataclass(frozen=True)
class Provenance:
    path: str
    digest: str  # of the training and validation shapes, so that a run resumes on the same ones
    training_shapes: int
    validation_shapes: int
    validation_share: float
    place: str | None = None  # a digest of the absolute path, which knows the folder again from anywhere
    published: str | None = None  # the published set that it is
    label: str | None = None  # the column of the parts
    columns: tuple[str, ...] | None = None  # what the reader was told of a table's columns
    units: str | None = None


@dataclass(frozen=True, kw_only=True)
class ShapeConfig(Config):
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    augmentation: Augmentation
    source: Provenance
    parts: tuple[tuple[int, ...], ...] = ()  # for segmentation, each class's part ids
    open_classes: tuple[str, ...] = ()  # for the pyramid, surfaces whose normals may face either side
    scanned_classes: tuple[str, ...] = ()  # and shapes whose pattern of rays is kept

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        if fields["format"] == 1:  # it took these from the classes' names
            names, is_release = fields["classes"], Preprocessing(**fields["preprocessing"]).up == published.UP
            fields = {
                "open_classes": [name for name in ("landscape", "scanned landscape") if name in names],
                "scanned_classes": [name for name in ("scanned object", "scanned landscape") if name in names],
                **fields,
                "source": {"published": published.with_classes(names) if is_release else None, **fields["source"]},
            }
        return super().from_fields(fields)

    def choices(self) -> Options:
        nested = vars(self.preprocessing) | vars(self.augmentation) | vars(self.source)
        return super().choices() | nested | {"validation": self.source.validation_share}

    @property
    def folded_classes(self) -> list[str]:
        return [name.casefold() for name in self.classes]

    def class_numbers(self, classes: tuple[str, ...]) -> np.ndarray:
        """The run's number for each of these classes, matched by name, or -1."""
        if len(self.classes) == len(classes) == 1:
            return np.zeros(1, np.int64)
        known = {name: index for index, name in enumerate(self.classes)}
        known = {name.casefold(): index for name, index in known.items()} | known
        return np.array([known.get(name, known.get(name.casefold(), -1)) for name in classes], np.int64)


def place(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
