"""Everything that defines a run, as it is stored in `config.json`."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from pcnn_triton.datasets import published

FORMAT = 2


@dataclass(frozen=True)
class Preprocessing:
    """A shape is sampled at random, then centred on its bounding box and scaled to radius 1."""

    points: int = 1024
    up: str | None = None  # the training shapes' vertical axis, if it is known


@dataclass(frozen=True)
class Augmentation:
    turn: str = "none"  # see `batches.TURNS`
    stretch: float = 1.0  # each axis is scaled by up to this, or its inverse
    noise: float = 0.0  # the largest standard deviation, in radii
    uneven: float = 1.0  # the largest ratio of densities across a shape
    thinned: float = 0.0  # the share of each batch that has fewer points
    thinning: float = 1.0  # by up to this factor


@dataclass(frozen=True)
class Schedule:
    """A short warm-up, then a straight line down to zero."""

    epochs: int
    batch_size: int = 32
    learning_rate: float = 2e-3
    optimiser: str = "adamw"  # or "muon", which leaves the first and last layers and the norms to AdamW
    weight_decay: float = 0.05
    label_smoothing: float = 0.0
    averaging: float = 0.02  # the saved weights are a moving average over about this share of the steps
    largest_gradient: float | None = None  # a longer one is shortened to this


@dataclass(frozen=True)
class Preset:
    network: str  # a key of the task's `networks`
    options: dict[str, Any]  # its keyword arguments
    schedule: Schedule
    augmentation: Augmentation
    points: int = 1024
    least_steps: int = 0  # a small data set gets more epochs, to reach this


@dataclass(frozen=True)
class Source:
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


@dataclass(frozen=True)
class Config:
    task: str
    preset: str
    network: str
    options: dict[str, Any]
    classes: tuple[str, ...]
    parts: tuple[tuple[int, ...], ...]  # for segmentation, each class's part ids
    preprocessing: Preprocessing
    augmentation: Augmentation
    schedule: Schedule
    source: Source
    seed: int
    start_from: str | None = None  # the run whose weights this one began with
    open_classes: tuple[str, ...] = ()  # for the pyramid, surfaces whose normals may face either side
    scanned_classes: tuple[str, ...] = ()  # and shapes whose pattern of rays is kept
    format: int = FORMAT

    def to_json(self) -> str:
        return json.dumps({"format": self.format} | dataclasses.asdict(self), indent=2, ensure_ascii=False) + "\n"

    @staticmethod
    def from_json(text: str) -> "Config":
        """Raises ValueError, KeyError or TypeError if this is not a run's config."""
        fields = json.loads(text)
        if (found := fields["format"]) not in range(1, FORMAT + 1):
            raise ValueError(f"it has format {found!r} and this version reads up to {FORMAT}; upgrade pcnn-triton")
        fields = _from_format_1(fields) if found == 1 else fields
        columns = fields["source"].get("columns")
        nested = {
            **{name: tuple(map(str, fields[name])) for name in ("classes", "open_classes", "scanned_classes")},
            "parts": tuple(tuple(map(int, ids)) for ids in fields["parts"]),
            "preprocessing": Preprocessing(**fields["preprocessing"]),
            "augmentation": Augmentation(**fields["augmentation"]),
            "schedule": Schedule(**fields["schedule"]),
            "source": Source(**fields["source"] | {"columns": tuple(columns) if columns else None}),
        }
        return Config(**fields | nested)


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Spells out what format 1 took from the classes' names."""
    classes, is_pyramid = fields["classes"], fields["network"] == "PyramidNetwork"
    is_release = Preprocessing(**fields["preprocessing"]).up == published.UP
    return {
        "open_classes": [name for name in ("landscape", "scanned landscape") if is_pyramid and name in classes],
        "scanned_classes": [name for name in ("scanned object", "scanned landscape") if is_pyramid and name in classes],
        **fields,
        "source": {"published": published.with_classes(map(str, classes)) if is_release else None, **fields["source"]},
    }
