"""Choose what the user left open: the label column, the features and the voxel size."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.datasets.labels import choose_column
from pcnn_triton.datasets.scenes import features as feature
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.reading import Reading, name_of
from pcnn_triton.datasets.scenes.tiles import codes_of
from pcnn_triton.datasets.scenes.voxel_size import suitable_voxel_size
from pcnn_triton.errors import InputError
from pcnn_triton.io.columns import key, without
from pcnn_triton.io.failures import blaming

_SAMPLE_FILES = 8
_SAMPLE_POINTS = 4_000_000  # no further file is read once there are this many
_SPELLINGS = {"color": "colour", "rgb": "colour"}


def sample_files(paths: Sequence[Path], columns: tuple[str, ...] | None) -> list[io.PointFile]:
    files: list[io.PointFile] = []
    for index in np.random.default_rng(0).permutation(len(paths))[:_SAMPLE_FILES]:
        files.append(io.read(paths[index], columns=columns))
        if sum(len(file.points) for file in files) >= _SAMPLE_POINTS:
            break
    return files


def choose_label(files: Sequence[io.PointFile], preferred: str | None) -> str:
    """Scanners fill LAS's `user_data` with a few values of their own, which look like labels."""
    plain = [dataclasses.replace(file, columns=without(file.columns, ("user_data",))) for file in files]
    with blaming(name_of(files[0])):
        return choose_column(plain, preferred, "labels")


def choose_features(files: Sequence[io.PointFile]) -> tuple[str, ...]:
    """The usual ones that all these files have, unless they are the same everywhere."""

    def is_useful(name: str) -> bool:
        try:
            found = [feature.measurements(file, name) for file in files]
        except feature.MissingFeature:
            return False
        return any((values != values[:1]).any() for channels in found for values in channels)

    return tuple(filter(is_useful, feature.USUAL))


def named_features(words: Sequence[str], label: str) -> tuple[str, ...]:
    names = [name.strip() for word in words for name in word.split(",") if name.strip()]
    if key(label) in map(key, names):
        raise InputError(f"--features must not include {label}, which is the answer")
    spellings = {name: name for name in feature.USUAL} | _SPELLINGS
    return tuple(dict.fromkeys(spellings.get(name.lower(), name) for name in names if name.lower() != "none"))


def scalings_of(files: Sequence[io.PointFile], names: Sequence[str]) -> dict[str, feature.Scaling]:
    def scaling(name: str) -> feature.Scaling:
        values = np.concatenate([feature.measurements(file, name)[0] for file in files], dtype=np.float64)
        values = values[np.isfinite(values)]
        return (float(values.mean()), float(values.std()) or 1.0) if len(values) else (0.0, 1.0)

    return {name: scaling(name) for name in names if name not in feature.USUAL}


def choose_voxel_size(files: Sequence[io.PointFile], reading: Reading, classes: Classes | None) -> float:
    """The files' median, to two digits."""
    sizes = []
    for file in files:
        (points, rows), codes = reading.in_metres(file, reading.units), codes_of(file, reading.label)
        codes = codes if rows is None else codes[rows]
        sizes.append(suitable_voxel_size(points, classes.of(codes) if classes else codes))
    if not (known := [size for size in sizes if size]):
        raise InputError(f"{name_of(files[0])}: has too few distinct points to choose a voxel size; give --voxel-size")
    return float(f"{np.median(known):.2g}")
