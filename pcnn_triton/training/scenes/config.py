"""A scene run's options and settings."""

from dataclasses import dataclass

from pcnn_triton._common import checks
from pcnn_triton.datasets.scenes.areas import Areas
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.reading import Reading
from pcnn_triton.training.config import Choices, Config, Options
from pcnn_triton.training.scenes.crops import Cropping


@dataclass(frozen=True)
class SceneChoices(Choices):
    label: str | None = None
    classes: tuple[str, ...] | None = None  # words such as ground=2
    features: tuple[str, ...] | None = None
    voxel_size: float | None = None
    validation: float = 0.1
    columns: tuple[str, ...] | None = None
    units: str | None = None
    up: str = "z"


@dataclass(frozen=True)
class Asking:
    """The options of `predict`. None is the run's own."""

    columns: tuple[str, ...] | None = None
    units: str | None = None
    up: str | None = None
    votes: int = 2

    def __post_init__(self) -> None:
        checks.whole_number("votes", self.votes)


@dataclass(frozen=True)
class Scoring(Asking):
    split: str | None = None
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class SceneConfig(Config):
    reading: Reading
    labels: Classes
    cropping: Cropping
    validation: float  # the share that was asked for, of data without a validation folder
    held_out: Areas
    densities: tuple[float, ...]  # the lowest and highest of the training tiles, in points a square metre
    trained: tuple[str, ...]  # the training tiles' fingerprints
    earlier: tuple[str, ...] = ()  # those of other tiles, which a run that this one started from was trained on
    digest: str  # of the training and validation tiles, so that a run resumes on the same ones

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.names

    @property
    def voxel_size(self) -> float:
        return self.reading.voxel_size

    @property
    def features(self) -> tuple[str, ...]:
        return self.reading.features

    def choices(self) -> Options:
        return vars(self.reading) | super().choices() | {"classes": self.labels}
