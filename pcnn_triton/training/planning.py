"""From a data set and a user's choices to a run's config and splits."""

import dataclasses
import hashlib
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcnn_triton.datasets.shapes import Dataset, Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.training.config import Config, Preprocessing, Preset, Source
from pcnn_triton.training.loop import steps_per_epoch
from pcnn_triton.training.task import Task

MAX_PARTS = 1024
_SPARE_POINTS = 2  # shapes are kept with this many times the points, so that each epoch sees another sample


@dataclass(frozen=True)
class Choices:
    """None is the preset's or the data's own value."""

    preset: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    points: int | None = None
    turn: str | None = None
    stretch: float | None = None
    up: str | None = None
    validation: float | None = None
    seed: int | None = None
    start_from: Path | None = None

    @staticmethod
    def of(config: Config) -> "Choices":
        schedule, how, preprocessing = config.schedule, config.augmentation, config.preprocessing
        return Choices(
            *(config.preset, schedule.epochs, schedule.batch_size, schedule.learning_rate, preprocessing.points),
            *(how.turn, how.stretch, preprocessing.up, config.source.validation_share, config.seed),
            start_from=Path(config.start_from) if config.start_from else None,
        )

    def given(self, *names: str) -> dict:
        """The values that are set, of all fields or of the named ones."""
        values = dataclasses.asdict(self).items()
        return {name: value for name, value in values if value is not None and (name in names or not names)}

    def within(self, shapes: Shapes) -> "Choices":
        """No more points than the largest shape has."""
        return dataclasses.replace(self, points=self.points and min(self.points, int(np.diff(shapes.ptr).max())))

    def find_preset(self, task: type[Task]) -> tuple[str, Preset]:
        name = self.preset or next(iter(task.presets))
        if name not in task.presets:
            raise InputError(f"{task.name} has no preset {name!r}; choose from {', '.join(task.presets)}")
        return name, task.presets[name]

    def points_to_load(self, task: type[Task]) -> int:
        return _SPARE_POINTS * (self.points or self.find_preset(task)[1].points)


def split(data: Dataset, path: str, share: float | None) -> tuple[Shapes, Shapes | None]:
    """The data's own validation split, or a share of each class. It is the same for every seed, so runs compare."""
    if data.train is None:
        raise InputError(f"{path} has no training shapes")
    if data.validation is not None:
        return data.train, data.validation
    random, held_out = np.random.default_rng(0), np.zeros(len(data.train), bool)
    for label in np.unique(data.train.labels):
        members = random.permutation(np.flatnonzero(data.train.labels == label))
        held_out[members[: min(math.ceil(len(members) * _share(share) - 1e-9), len(members) - 1)]] = True
    if not held_out.any():
        return data.train, None
    return data.train.select(np.flatnonzero(~held_out)), data.train.select(np.flatnonzero(held_out))


def digest(*splits: Shapes | None) -> str:
    """Of coordinates in half precision, so that another machine's rounding does not change it."""
    total = hashlib.sha256()
    for shapes in filter(None, splits):
        for column in (shapes.points.astype(np.float16), shapes.ptr, shapes.labels, shapes.parts):
            total.update(b"" if column is None else np.ascontiguousarray(column).data)
    return total.hexdigest()[:16]


def place(path: str | Path) -> str:
    return hashlib.sha256(os.fsencode(Path(path).resolve())).hexdigest()[:16]


def plan(
    task: type[Task], data: Dataset, path: str, training: Shapes, validation: Shapes | None, choices: Choices
) -> Config:
    name, preset = choices.find_preset(task)
    if task.per_point is None and len(np.unique(training.labels)) < 2:
        raise InputError(f"{path} has training shapes of only one class; put each class in a folder of its own")

    schedule = dataclasses.replace(preset.schedule, **choices.given("epochs", "batch_size", "learning_rate"))
    if choices.epochs is None:
        needed = math.ceil(preset.least_steps / steps_per_epoch(len(training), schedule.batch_size))
        schedule = dataclasses.replace(schedule, epochs=max(schedule.epochs, needed))

    augmentation = dataclasses.replace(preset.augmentation, **choices.given("turn", "stretch"))
    up = choices.up or data.up
    if augmentation.turn in ("mirror", "quarter", "up"):
        # Only the published data sets are known not to tell a left hand from a right one.
        if choices.turn is None and data.up is None:
            augmentation = dataclasses.replace(augmentation, turn="none")
        elif up is None:
            raise InputError(f"--turn {augmentation.turn} needs the shapes' vertical axis: add --up")

    points = dataclasses.replace(choices, points=choices.points or preset.points).within(training).points
    assert points is not None
    held_out = len(validation or ())
    return Config(
        task.name,
        name,
        preset.network,
        preset.options,
        data.classes,
        _parts_by_class(training, len(data.classes), path),
        Preprocessing(points, up),
        augmentation,
        schedule,
        Source(path, digest(training, validation), len(training), held_out, _share(choices.validation), place(path)),
        choices.seed or 0,
        str(choices.start_from) if choices.start_from else None,
    )


def relabel(shapes: Shapes, data: Dataset, config: Config, path: str) -> Shapes:
    """The shapes with their classes numbered as the run's are."""
    if config.task == "normals" or len(config.classes) == len(data.classes) == 1:
        return shapes
    known = {name: index for index, name in enumerate(config.classes) if not config.parts or config.parts[index]}
    known = {name.casefold(): index for name, index in known.items()} | known
    numbers = np.array([known.get(name, known.get(name.casefold(), -1)) for name in data.classes])
    if unknown := [data.classes[label] for label in np.unique(shapes.labels) if numbers[label] < 0]:
        listed = ", ".join(unknown[:5]) + (f" and {len(unknown) - 5} more" if len(unknown) > 5 else "")
        raise InputError(f"{path} has classes that the run was not trained on: {listed}")
    return dataclasses.replace(shapes, labels=numbers[shapes.labels])


def _share(share: float | None) -> float:
    return 0.1 if share is None else share


def _parts_by_class(shapes: Shapes, classes: int, path: str) -> tuple[tuple[int, ...], ...]:
    if shapes.parts is None:
        return ()
    if (count := len(np.unique(shapes.parts))) > MAX_PARTS:
        raise InputError(f"{path} has {count:,} different part ids, and the limit is {MAX_PARTS:,}")
    labels = np.repeat(shapes.labels, np.diff(shapes.ptr))
    return tuple(tuple(np.unique(shapes.parts[labels == label]).tolist()) for label in range(classes))
