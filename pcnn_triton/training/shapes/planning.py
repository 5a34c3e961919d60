"""From a data set and a user's choices to a run's config and splits."""

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.training.augmentation import Augmentation
from pcnn_triton.training.config import Options
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import format1, splitting
from pcnn_triton.training.shapes.config import Preprocessing, Provenance, ShapeChoices, ShapeConfig, place
from pcnn_triton.training.shapes.training_set import ShapeSet, steps_per_epoch
from pcnn_triton.training.task import Report, listed

if TYPE_CHECKING:
    from pcnn_triton.training.shapes.task import ShapeTask


def begin(
    kind: "type[ShapeTask]", path: Path, folder: RunFolder, options: Options, start: "ShapeTask | None", report: Report
) -> ShapeSet:
    choices, earlier = kind.parse(kind.choices_type, options), splitting.History()
    data = kind.load(path, choices.points or kind.presets[choices.preset].points, choices, report)
    if start:
        earlier = format1.history_of(start.folder, start.config, start.per_point, path).history
        labels = [label for shapes in filter(None, (data.train, data.validation)) for label in shapes.labels]
        if new := start.untrained(data.classes, np.array(labels, np.int64)):
            report.note(f"{start.folder.path} lacks {listed(new)}, so the new run has only the classes of {path}.")
        elif start.answers_by_class:
            data = _with_classes_of(start.config, data)
        if not earlier.is_complete and data.validation is None:
            report.note(f"No shapes are held out, since {start.folder.path} has no record of those it was trained on.")
    training, validation = splitting.split(data, str(path), choices.validation, earlier)
    config = plan(kind, dataclasses.replace(data, train=training, validation=validation), path, choices, start)
    if start and config.classes == start.config.classes and config.parts != start.config.parts:
        report.note(f"{path} has parts that {start.folder.path} lacks, so the new run has only the parts of {path}.")
    return ShapeSet(kind(config, folder), training, validation, earlier)


def resume(task: "ShapeTask", path: Path, options: Options, report: Report) -> ShapeSet:
    config, source = task.config, task.config.source
    if config.format == 1:
        old = format1.load(path, config, task.per_point)
        splits = old and (old.training, old.validation)
    else:
        data = _with_classes_of(config, task.load(path, config.preprocessing.points, source, report))
        earlier = splitting.History.read(task.folder) or splitting.History()
        splits = splitting.split(data, str(path), source.validation_share, earlier)
        splits = splits if splitting.digest(*splits) == source.digest else None
    if not splits:
        raise InputError(f"{path} does not hold the shapes that {task.folder.path} was started on, from {source.path}")
    task.require_unchanged(options | {"points": options.get("points") and min(options["points"], _largest(*splits))})
    return ShapeSet(task, *splits, splitting.History(is_complete=config.start_from is None))


def plan(
    kind: "type[ShapeTask]", data: Dataset, path: Path, choices: ShapeChoices, start: "ShapeTask | None" = None
) -> ShapeConfig:
    """`data` is already split."""
    preset, training, validation = kind.presets[choices.preset], data.train, data.validation
    assert training is not None
    if start and start.config.preset == choices.preset:  # which may have been another size in its day
        preset = dataclasses.replace(preset, options=start.config.options)
    schedule, augmentation = preset.schedule, _augmentation(kind, data, choices)
    if schedule.epochs:
        least = (augmentation.turn in ("none", "mirror") and preset.least_unturned_steps) or preset.least_steps
        needed = math.ceil(least / steps_per_epoch(training, choices.batch_size or schedule.batch_size))
        schedule = dataclasses.replace(schedule, epochs=max(schedule.epochs, needed))
    points = min(choices.points or preset.points, _largest(training, validation))
    content = splitting.digest(training, validation), len(training), len(validation or ()), choices.validation
    source = Provenance(str(path), *content, place(path), data.published, data.label, choices.columns, choices.units)
    config = ShapeConfig(
        **choices.settings(kind.name, dataclasses.replace(preset, schedule=schedule)),
        classes=data.classes,
        preprocessing=Preprocessing(points, choices.up or data.up),
        augmentation=augmentation,
        source=source,
    )
    return kind.completed(config, training, choices, start.config if start else None)


def _largest(*splits: Shapes | None) -> int:
    return max(int(np.diff(shapes.ptr).max()) for shapes in filter(None, splits))


def _with_classes_of(config: ShapeConfig, data: Dataset) -> Dataset:
    """The data with its classes numbered as the run's are, and -1 for others."""
    numbers = config.class_numbers(data.classes)
    train, validation = (
        shapes and dataclasses.replace(shapes, labels=numbers[shapes.labels])
        for shapes in (data.train, data.validation)
    )
    return dataclasses.replace(data, classes=config.classes, train=train, validation=validation)


def _augmentation(kind: "type[ShapeTask]", data: Dataset, choices: ShapeChoices) -> Augmentation:
    """Only the published sets are known to tell neither a left hand from a right one, nor a square from an oblong."""
    how = kind.presets[choices.preset].augmentation
    if data.up is None or choices.up not in (None, data.up):
        stretch = 1.0 if kind.needs_proportions else how.stretch
        how = dataclasses.replace(how, stretch=stretch, turn="any" if how.turn == "any" else "none")
    how = choices.applied_to(how)
    if how.turn not in ("none", "any") and not (choices.up or data.up):
        raise InputError(f"--turn {how.turn} needs the shapes' vertical axis: add --up")
    return how
