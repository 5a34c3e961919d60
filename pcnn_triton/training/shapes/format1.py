"""The shapes and the split of a run in format 1, which stored only a digest of them. None of this may change."""

import contextlib
import hashlib
import math
import os
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcnn_triton.datasets.listing import Reading
from pcnn_triton.datasets.preparing import Shape, normalised
from pcnn_triton.datasets.reading import Reader
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.columns import key
from pcnn_triton.io.failures import FormatError, blaming, trusting
from pcnn_triton.io.point_file import with_fans
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes.config import ShapeConfig
from pcnn_triton.training.shapes.splitting import History

_PART_COLUMNS = ("part", "parts", "partid", "pid", "label", "labels", "seg", "segment", "class", "classification")
_LATER_FORMATS = (".e57", ".glb")


class Data(NamedTuple):
    training: Shapes
    validation: Shapes | None
    label: str | None  # the column of the parts


class Past(NamedTuple):
    history: History
    label: str | None = None
    is_trusted: bool = False  # the data is a format 1 run's own, and is to be read as that was


def load(path: Path, config: ShapeConfig, per_point: str | None) -> Data | None:
    """The run's shapes, or None if those at `path` are others."""
    reader = Reader(path, Reading(per_point, label=""))  # no survey: each file had a column of its own
    numbers, count = config.class_numbers(reader.listing.classes), 2 * config.preprocessing.points
    splits, column = [], None
    for sources in map(reader.sources, ("train", "validation")):
        shapes = []
        for source in (source for source in sources if source.path.suffix.lower() not in _LATER_FORMATS):
            random = np.random.default_rng(zlib.crc32(os.fsencode(source.path.name)))
            with blaming(source.path), trusting():
                for file, label in reader.files(source):
                    if per_point == "parts" and column is None:
                        column = _part_column(file)
                    shapes.append(_prepared(file, numbers[label], per_point, count, random))
        splits.append(Shapes.join(shapes) if shapes else None)
    training, validation = splits
    if training is None:
        return None
    if validation is None:
        training, validation = _split(training, config.source.validation_share)
    return Data(training, validation, column) if _digest(training, validation) == config.source.digest else None


def history_of(folder: RunFolder, config: ShapeConfig, per_point: str | None, data: Path) -> Past:
    """Of any run. Format 1 needs its data unchanged, at `data` or where it was."""
    if config.format > 1:
        return Past(History.read(folder) or History(is_complete=False), config.source.label)
    places = (data, Path(config.source.path), folder.path.parent / config.source.path)
    for place in dict.fromkeys(place.resolve() for place in places):
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            if found := load(place, config, per_point):
                return Past(History().after(found.training, found.validation), found.label, place == data.resolve())
    return Past(History(is_complete=False))


def _prepared(file: PointFile, label: int, per_point: str | None, count: int, random: np.random.Generator) -> Shapes:
    points, values = _surface(file, per_point, count, random)
    is_usable, truth = np.isfinite(points).all(1), {}
    if values is not None:
        values = values.astype(np.float64)
        if per_point == "normals":
            with np.errstate(invalid="ignore", divide="ignore"):
                values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
        is_usable &= np.isfinite(values).reshape(len(values), -1).all(1)
    rows = np.flatnonzero(is_usable)
    rows = rows[random.choice(len(rows), min(len(rows), count), replace=False)]
    if per_point and values is not None:
        truth[per_point] = values[rows].astype(np.float32 if per_point == "normals" else np.int64)
    ptr, prints = np.array([0, len(rows)]), Shape.of(file).fingerprint()[None]
    return Shapes(normalised(points[rows]), ptr, np.array([label]), fingerprints=prints, **truth)


def _surface(
    file: PointFile, per_point: str | None, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """A cloud's points or a mesh's sample, and their parts or normals."""
    parts = file.columns[_part_column(file)] if per_point == "parts" else None
    if file.faces is not None:
        sample = with_fans(file).sample_surface(count, random)
        if parts is not None:
            return sample.points, parts[sample.vertices]
        return sample.points, sample.normals if per_point else None
    if per_point != "normals":
        return file.points, parts
    if file.normals is None:
        raise FormatError("has no normals")
    return file.points, file.normals


def _part_column(file: PointFile) -> str:
    names = {key(name): name for name in file.columns}
    if name := next((names[word] for word in _PART_COLUMNS if word in names), None):
        return name
    if len(unnamed := [name for name in file.columns if name.startswith("column_")]) == 1:
        return unnamed[0]
    if len(file.columns) == 1:  # a text release
        return next(iter(file.columns))
    raise FormatError("has no parts")


def _split(shapes: Shapes, share: float) -> tuple[Shapes, Shapes | None]:
    random, held_out = np.random.default_rng(0), np.zeros(len(shapes), bool)
    for label in np.unique(shapes.labels):
        members = random.permutation(np.flatnonzero(shapes.labels == label))
        held_out[members[: min(math.ceil(len(members) * share - 1e-9), len(members) - 1)]] = True
    return shapes.select(np.flatnonzero(~held_out)), shapes.select(np.flatnonzero(held_out)) if held_out.any() else None


def _digest(*splits: Shapes | None) -> str:
    total = hashlib.sha256()
    for shapes in filter(None, splits):
        for column in (shapes.points.astype(np.float16), shapes.ptr, shapes.labels, shapes.parts):
            total.update(b"" if column is None else np.ascontiguousarray(column).data)
    return total.hexdigest()[:16]
