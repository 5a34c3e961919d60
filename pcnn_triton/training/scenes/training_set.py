"""From a folder of labelled tiles and a user's choices to what a run trains and validates on."""

import dataclasses
import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from pcnn_triton.datasets.scenes import survey
from pcnn_triton.datasets.scenes.areas import Areas, hold_out
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.features import MissingFeature
from pcnn_triton.datasets.scenes.layouts import list_tiles
from pcnn_triton.datasets.scenes.reading import Reading
from pcnn_triton.datasets.scenes.scene import place_keys
from pcnn_triton.datasets.scenes.tiles import Tile, load_tile
from pcnn_triton.errors import InputError
from pcnn_triton.training.scenes.config import SceneChoices, SceneConfig
from pcnn_triton.training.scenes.crops import Cropper, Crops
from pcnn_triton.training.scenes.labelling import label_columns
from pcnn_triton.training.scenes.scores import confusion_of, scores_of
from pcnn_triton.training.task import Report, Task, TrainingSet, counted, listed

_WATCHED_POINTS = 300_000  # of the validation data, after each epoch
_WATCHED_SIDE = 8  # columns
_RARE = 0.001  # of the points; such a class still gets as many crops as any other


class Tiles(NamedTuple):
    training: list[Tile]
    validation: list[Tile]

    @property
    def digest(self) -> str:
        contents = [[(tile.fingerprint, tile.counts) for tile in split] for split in self]
        return hashlib.sha256(ascii(contents).encode()).hexdigest()


def load_tiles(data: Path, reading: Reading, report: Report) -> Tiles:
    splits, tiles = _splits(data), list[Tile]()
    paths = splits["train"] + splits.get("validation", [])
    for path in paths:
        report.progress(len(tiles), len(paths))
        tiles.append(load_tile(path, reading))
    training, validation = tiles[: len(splits["train"])], tiles[len(splits["train"]) :]
    trained = {tile.fingerprint: tile.path for tile in training}
    if copy := next((tile for tile in validation if tile.fingerprint in trained), None):
        raise InputError(f"{copy.path}: is for validation, but has the points of {trained[copy.fingerprint]}")
    return Tiles(training, validation)


def plan(data: Path, choices: SceneChoices, start: SceneConfig | None, report: Report) -> tuple[Tiles, dict[str, Any]]:
    """The tiles, and the fields of `SceneConfig` that depend on them."""
    classes = Classes.parse(choices.classes) if choices.classes else start.labels if start else None
    reading = _choose_reading(_splits(data), choices, classes, start.reading if start else None)
    while True:
        try:
            tiles = load_tiles(data, reading, report)
            break
        except MissingFeature as error:
            if choices.features or start:
                raise
            report.note(f"{error}, so no file's {error.feature} is used.")
            reading = dataclasses.replace(reading, features=tuple(n for n in reading.features if n != error.feature))

    classes = classes or _class_for_each_code(tiles.training, reading.label, report)
    _require_examples(tiles.training, classes, reading.label)
    trained = tuple(tile.fingerprint for tile in tiles.training)
    held_out = _choose_held_out(tiles, classes, choices, start)
    densities = [tile.density for tile in tiles.training]
    return tiles, {
        "reading": reading,
        "labels": classes,
        "validation": choices.validation,
        "held_out": held_out,
        "densities": (min(densities), max(densities)),
        "trained": trained,
        "earlier": (*start.earlier, *sorted(set(start.trained) - set(trained))) if start else (),
        "digest": tiles.digest,
    }


def _class_for_each_code(tiles: Sequence[Tile], label: str, report: Report) -> Classes:
    codes = {code for tile in tiles for code in tile.counts if code >= 0}
    if len(codes) < 2:
        found = f"only the code {min(codes)}" if codes else "no code"
        raise InputError(f"the training tiles have {found} in {label}: use labelled tiles, or another --label")
    classes = Classes.one_for_each(codes)
    totals = np.sum([classes.totals(tile.counts) for tile in tiles], 0)
    if rare := [name for name, total in zip(classes.names, totals, strict=True) if total < _RARE * totals.sum()]:
        report.note(
            f"Each code is a class, even those with under {_RARE:.1%} of the points: {listed(rare, 10)}. "
            "--classes merges codes or leaves them out, as in --classes ground=2 vegetation=3,4,5 building=6."
        )
    return classes


def _choose_held_out(tiles: Tiles, classes: Classes, choices: SceneChoices, start: SceneConfig | None) -> Areas:
    """Never ground that an earlier run was trained on."""
    own, seen = {tile.fingerprint for tile in tiles.training}, {*start.trained, *start.earlier} if start else set()
    if copy := next((tile for tile in tiles.validation if tile.fingerprint in seen), None):
        raise InputError(f"{copy.path}: is for validation, but the run of --start-from was trained on it")
    if tiles.validation or not choices.validation or (start and own.intersection(start.earlier)):
        return Areas()
    if start and own & seen:
        return start.held_out
    return hold_out(tiles.training, classes, choices.validation, choices.seed)


def _splits(data: Path) -> dict[str, list[Path]]:
    splits = list_tiles(data)
    if "train" not in splits:
        raise InputError(f"{data}: has no training tiles, only {' and '.join(splits)} ones")
    return splits


def _choose_reading(
    splits: dict[str, list[Path]], choices: SceneChoices, classes: Classes | None, start: Reading | None
) -> Reading:
    files = survey.sample_files(splits["train"], choices.columns)
    label = choices.label or survey.choose_label(files, start.label if start else None)
    if choices.features:
        features = survey.named_features(choices.features, label)
    elif start:
        features = start.features
    else:  # the test tiles must have them too
        features = survey.choose_features(files + survey.sample_files(splits.get("test", []), choices.columns))
    scalings = start.scalings if start else survey.scalings_of(files, features)
    reading = Reading(1.0, label, features, scalings, choices.columns, choices.units, choices.up)
    size = choices.voxel_size or (start.voxel_size if start else survey.choose_voxel_size(files, reading, classes))
    return dataclasses.replace(reading, voxel_size=size)


def _require_examples(tiles: Sequence[Tile], classes: Classes, label: str) -> None:
    totals = sum(classes.totals(tile.counts) for tile in tiles)
    empty = ", ".join(name for name, total in zip(classes.names, np.asarray(totals), strict=True) if not total)
    found = ", ".join(map(str, sorted({code for tile in tiles for code in tile.counts})[:50]))
    if np.count_nonzero(totals) < 2:
        raise InputError(f"no training point is of class {empty}: the codes in {label} are {found}")
    if empty:
        warnings.warn(f"no training point is of class {empty}; the codes in {label} are {found}", stacklevel=2)


class SceneTrainingSet(TrainingSet):
    epoch_steps = 200

    def __init__(self, task: Task, config: SceneConfig, tiles: Tiles) -> None:
        self.task, self._config, self._tiles = task, config, tiles
        self.cropper = Cropper(tiles.training, config.reading, config.labels, config.held_out, config.cropping)
        self._watched = self._choose_watched()
        self.description = self._describe()

    def batch(self, step: int, share: slice, random: np.random.Generator) -> Crops:
        return self.cropper.draw(len(range(self._config.schedule.batch_size)[share]), random)

    def validate(self, model: nn.Module, share: slice) -> list[np.ndarray]:
        classes, records = self._config.labels, []
        for tile, columns in self._watched[share]:
            scene, codes, _ = tile.open()
            for rows, found, _ in label_columns(model, scene, columns, votes=1):
                records.append(confusion_of(classes.of(codes[rows]), found, len(classes)))
        return [record for record in records if record.any()]

    def curves(self, records: list[np.ndarray]) -> dict[str, float]:
        scores = scores_of(np.sum(records, 0), self._config.classes)
        return {name: scores[name] for name in ("miou", "accuracy")}

    def check_step(self, processes: int, device: torch.device, bfloat16: bool) -> None:
        if (crops := self._config.schedule.batch_size) < processes:
            raise InputError(f"a step of {crops} crops cannot be shared by {processes} processes: raise --batch-size")

    def _choose_watched(self) -> list[tuple[Tile, np.ndarray]]:
        """Random squares of the validation data, as each one's tile and columns."""
        held_out, squares, points = self._config.held_out, [], 0
        tiles = self._tiles.validation or (self._tiles.training if held_out.squares else [])
        random, side = np.random.default_rng(0), _WATCHED_SIDE if self._tiles.validation else held_out.side
        for index in random.permutation(len(tiles))[:32]:
            scene = tiles[index].open().scene
            columns = np.flatnonzero(held_out.holds(scene.places) | bool(self._tiles.validation))
            keys = place_keys(scene.places[columns] // min(side, _WATCHED_SIDE))
            order = keys.argsort(kind="stable")
            parts = np.split(columns[order], np.flatnonzero(np.diff(keys[order])) + 1)
            squares += [(tiles[index], part, (scene.ptr[part + 1] - scene.ptr[part]).sum()) for part in parts]
        watched = []
        for index in random.permutation(len(squares)):
            if points < _WATCHED_POINTS:
                watched.append(squares[index][:2])
                points += squares[index][2]
        return watched

    def _describe(self) -> str:
        config, (training, validation), totals = self._config, self._tiles, self.cropper.totals
        shares = ", ".join(
            f"{name} {total / totals.sum():.1%}" for name, total in zip(config.classes, totals, strict=True)
        )
        if validation:
            held_out = f"{len(validation):,} more for validation"
        elif squares := len(config.held_out.squares):
            held_out = f"{squares} squares of {config.held_out.side * training[0].side:.3g} m held out for validation"
        else:
            held_out = "nothing held out for validation"
        lines = [
            f"{totals.sum():,} labelled points in {counted(len(training), 'tile')}; {held_out}.",
            f"Classes in {config.reading.label}: {shares}.",
            f"Voxels of {config.voxel_size:g} m. Features: {', '.join(config.features) or 'none'}.",
        ]
        if not config.reading.units and (unstated := [tile for tile in training + validation if not tile.states_units]):
            lines.append(f"Taken as metres, since they state no unit (see --units): {len(unstated):,} of the files.")
        return "\n".join(lines)
