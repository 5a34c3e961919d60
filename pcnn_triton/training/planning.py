"""From a data set and a user's choices to a run's config and splits."""

import dataclasses
import hashlib
import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcnn_triton.datasets.labels import UNLABELLED
from pcnn_triton.datasets.shapes import Dataset, Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.training import splitting
from pcnn_triton.training.config import Augmentation, Config, Preprocessing, Preset, Source
from pcnn_triton.training.loop import steps_per_epoch
from pcnn_triton.training.tasks.task import Task

MAX_PARTS = 1024
SPARE_POINTS = 2  # shapes are kept with this many times the points, so that each epoch sees another sample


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
    label: str | None = None
    columns: tuple[str, ...] | None = None
    units: str | None = None
    open_classes: tuple[str, ...] | None = None
    scanned_classes: tuple[str, ...] | None = None

    @staticmethod
    def of(config: Config) -> "Choices":
        schedule, how, preprocessing = config.schedule, config.augmentation, config.preprocessing
        return Choices(
            *(config.preset, schedule.epochs, schedule.batch_size, schedule.learning_rate, preprocessing.points),
            *(how.turn, how.stretch, preprocessing.up, config.source.validation_share, config.seed),
            start_from=Path(config.start_from) if config.start_from else None,
            label=config.source.label,
            columns=config.source.columns,
            units=config.source.units,
            open_classes=config.open_classes,
            scanned_classes=config.scanned_classes,
        )

    def given(self, *names: str) -> dict:
        """The values that are set, of all fields or of the named ones."""
        values = dataclasses.asdict(self).items()
        return {name: value for name, value in values if value is not None and (name in names or not names)}

    def within(self, *splits: Shapes | None) -> "Choices":
        """No more points than the largest shape has."""
        largest = max(int(np.diff(shapes.ptr).max()) for shapes in filter(None, splits))
        return dataclasses.replace(self, points=self.points and min(self.points, largest))

    def find_preset(self, task: type[Task]) -> tuple[str, Preset]:
        name = self.preset or next(iter(task.presets))
        if name not in task.presets:
            raise InputError(f"{task.name} has no preset {name!r}; choose from {', '.join(task.presets)}")
        return name, task.presets[name]

    def points_to_load(self, task: type[Task]) -> int:
        return SPARE_POINTS * (self.points or self.find_preset(task)[1].points)


def place(path: str | Path) -> str:
    return hashlib.sha256(os.fsencode(Path(path).resolve())).hexdigest()[:16]


def plan(
    task: type[Task],
    data: Dataset,
    path: str,
    training: Shapes,
    validation: Shapes | None,
    choices: Choices,
    start: Config | None = None,
) -> Config:
    """`start` is the config of the run to start from."""
    name, preset = choices.find_preset(task)
    if task.per_point is None and len(np.unique(training.labels)) < 2:
        raise InputError(f"{path} has training shapes of only one class; put each class in a folder of its own")

    schedule = dataclasses.replace(preset.schedule, **choices.given("epochs", "batch_size", "learning_rate"))
    if choices.epochs is None:
        needed = math.ceil(preset.least_steps / steps_per_epoch(len(training), schedule.batch_size))
        schedule = dataclasses.replace(schedule, epochs=max(schedule.epochs, needed))

    parts = _parts_by_class(training, data, path)
    if start and len(parts) == len(start.parts) and all(map(set.issubset, map(set, parts), start.parts)):
        parts = start.parts
    points = dataclasses.replace(choices, points=choices.points or preset.points).within(training, validation).points
    assert points is not None
    source = Source(
        *(path, splitting.digest(training, validation), len(training), len(validation or ())),
        validation_share=splitting.DEFAULT_SHARE if choices.validation is None else choices.validation,
        place=place(path),
        published=data.published,
        label=data.label,
        columns=choices.columns,
        units=choices.units,
    )
    config = Config(
        task.name,
        name,
        preset.network,
        preset.options,
        data.classes,
        parts,
        Preprocessing(points, choices.up or data.up),
        _augmentation(task, preset, data, choices),
        schedule,
        source,
        choices.seed or 0,
        str(choices.start_from) if choices.start_from else None,
        choices.open_classes or (),
        choices.scanned_classes or (),
    )
    _check_special_classes(task(config), path)
    return config


def class_numbers(classes: tuple[str, ...], config: Config) -> np.ndarray:
    """The run's number for each of these classes, matched by name, or -1."""
    if len(config.classes) == len(classes) == 1:
        return np.zeros(1, np.int64)
    known = {name: index for index, name in enumerate(config.classes)}
    known = {name.casefold(): index for name, index in known.items()} | known
    return np.array([known.get(name, known.get(name.casefold(), -1)) for name in classes], np.int64)


def require_trained(classes: tuple[str, ...], labels: np.ndarray, config: Config, path: str) -> None:
    """Refuse labels, which index `classes`, that the run has no answer for."""
    numbers = class_numbers(classes, config)
    is_known = [number >= 0 and (not config.parts or config.parts[number]) for number in numbers]
    if config.task != "normals" and (unknown := [classes[label] for label in np.unique(labels) if not is_known[label]]):
        listed = ", ".join(unknown[:5]) + (f" and {len(unknown) - 5} more" if len(unknown) > 5 else "")
        raise InputError(f"{path} has classes that the run was not trained on: {listed}")


def with_classes_of(config: Config, data: Dataset) -> Dataset:
    """The data with its classes numbered as the run's are, and -1 for others."""
    numbers, splits = class_numbers(data.classes, config), {}
    for name in ("train", "validation"):
        if (shapes := getattr(data, name)) is not None:
            splits[name] = dataclasses.replace(shapes, labels=numbers[shapes.labels])
    return dataclasses.replace(data, classes=config.classes, **splits)


def without_unlabelled(data: Dataset, path: str) -> Dataset:
    splits = {}
    for name in ("train", "validation"):
        if (shapes := getattr(data, name)) is None or shapes.parts is None:
            continue
        is_labelled = np.logical_or.reduceat(shapes.parts != UNLABELLED, shapes.ptr[:-1])
        if not is_labelled.any():
            raise InputError(f"{path} has no labelled points in column {data.label} of its {name} shapes")
        if count := int((~is_labelled).sum()):
            warnings.warn(f"{path}: left out {count:,} shapes without labelled points", stacklevel=2)
            splits[name] = shapes.select(np.flatnonzero(is_labelled))
    return dataclasses.replace(data, **splits)


def _augmentation(task: type[Task], preset: Preset, data: Dataset, choices: Choices) -> Augmentation:
    """Only the published sets are known to tell neither a left hand from a right one, nor a square from an oblong."""
    how = dataclasses.replace(preset.augmentation, **choices.given("turn", "stretch"))
    is_published = data.up is not None and choices.up in (None, data.up)
    if task.per_point is None and choices.stretch is None and not is_published:
        how = dataclasses.replace(how, stretch=1.0)
    if how.turn in ("mirror", "quarter", "up"):
        if choices.turn is None and not is_published:
            return dataclasses.replace(how, turn="none")
        if not (choices.up or data.up):
            raise InputError(f"--turn {how.turn} needs the shapes' vertical axis: add --up")
    return how


def _check_special_classes(task: Task, path: str) -> None:
    config = task.config
    for option, names in (("--open-classes", config.open_classes), ("--scanned-classes", config.scanned_classes)):
        if names and not task.takes_whole_clouds:
            raise InputError(f"{option} is only for the pyramid preset of normals")
        if unknown := [name for name in names if name not in config.classes]:
            raise InputError(f"{option} names {unknown[0]}, but {path} has only {', '.join(config.classes)}")


def _parts_by_class(shapes: Shapes, data: Dataset, path: str) -> tuple[tuple[int, ...], ...]:
    if shapes.parts is None:
        return ()
    is_labelled = shapes.parts != UNLABELLED
    parts, labels = shapes.parts[is_labelled], np.repeat(shapes.labels, np.diff(shapes.ptr))[is_labelled]
    if len(ids := np.unique(parts)) > MAX_PARTS:
        raise InputError(f"{path} has {len(ids):,} labels in column {data.label}, and the limit is {MAX_PARTS:,}")
    if len(ids) == 1:
        raise InputError(f"{path} has only one label, {ids[0]}, in column {data.label}; --label names another column")
    by_class = tuple(tuple(np.unique(parts[labels == label]).tolist()) for label in range(len(data.classes)))
    if max(map(len, by_class)) == 1:  # a shape is answered only with its class's parts, so every score would be 100%
        raise InputError(
            f"{path} has only one label in each class, in column {data.label}; --label names another column"
        )
    return by_class
