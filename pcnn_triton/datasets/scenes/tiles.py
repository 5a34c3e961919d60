"""Labelled tiles, prepared once and then mapped from the cache folder, so that a data set need not fit in memory."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcnn_triton import io
from pcnn_triton.datasets import cache
from pcnn_triton.datasets.labels import part_ids
from pcnn_triton.datasets.scenes.reading import Reading, name_of, states_units
from pcnn_triton.datasets.scenes.scene import COLUMN, Scene
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import blaming
from pcnn_triton.io.formats.sweeps import labels_beside

_OPEN_TILES = 64


class LabelledScene(NamedTuple):
    scene: Scene
    codes: np.ndarray  # [N]
    by_code: np.ndarray  # [N]: the rows, in order of their codes


@dataclass(frozen=True, eq=False)
class Tile:
    """What stays in memory."""

    path: Path
    entry: cache.MappedEntry
    side: float
    counts: dict[int, int]  # of each code's points, in order of code
    density: float
    fingerprint: str
    states_units: bool

    def open(self) -> LabelledScene:
        return _open(self)


def load_tile(path: Path, reading: Reading) -> Tile:
    with blaming(path):
        stamps = [(each.stat().st_size, each.stat().st_mtime_ns) for each in (path, labels_beside(path)) if each]
    entry = cache.MappedEntry((path.resolve(), reading), stamps)
    arrays = entry.load()
    if arrays is None:
        prepared = _prepare(io.read(path, columns=reading.columns), reading)
        try:
            entry.save(prepared)
        except OSError as error:
            cause = f"cannot keep prepared tiles in {entry.path.parent}: {error.strerror}"
            raise InputError(f"{cause}; set {cache.VARIABLE} to a folder with room") from error
        arrays = prepared
    side = COLUMN * reading.voxel_size
    scene, counts = _scene(arrays, side), dict(arrays["counts"].tolist())
    return Tile(path, entry, side, counts, scene.density, scene.fingerprint, bool(arrays["states_units"]))


def codes_of(file: io.PointFile, label: str) -> np.ndarray:
    with blaming(name_of(file)):
        return part_ids(file, label, "labels").astype(np.int32)


def _prepare(file: io.PointFile, reading: Reading) -> dict[str, np.ndarray]:
    scene, sources, _, _ = reading.arrange(file, reading.units)
    codes = codes_of(file, reading.label).take(sources)
    return {
        **{name: getattr(scene, name) for name in ("places", "ptr", "points", "features")},
        "codes": codes,
        "by_code": codes.argsort(kind="stable").astype(np.int32),
        "counts": np.column_stack(np.unique(codes, return_counts=True)),
        "states_units": np.array(states_units(file)),
    }


def _scene(arrays: dict[str, np.ndarray], side: float) -> Scene:
    return Scene(side, arrays["places"], arrays["ptr"], arrays["points"], arrays["features"])


@functools.lru_cache(_OPEN_TILES)
def _open(tile: Tile) -> LabelledScene:
    if (arrays := tile.entry.load()) is None:
        raise InputError(f"{tile.entry.path}, the prepared form of {tile.path}, has gone; --resume makes it again")
    return LabelledScene(_scene(arrays, tile.side), arrays["codes"], arrays["by_code"])
