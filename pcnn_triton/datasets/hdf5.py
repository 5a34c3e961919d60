"""PointNet's HDF5 layouts, for ModelNet and for parts."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pcnn_triton.datasets import published
from pcnn_triton.datasets.listing import SPLIT_NAMES, DataFile, Listing, Reading, lines, synsets, visible
from pcnn_triton.datasets.stacked import labels_of, numbered_classes, unstack
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.failures import FormatError, blaming

SUFFIXES = (".h5", ".hdf5")


def recognise(folder: Path) -> Listing | None:
    names = [entry.name for entry in visible(folder)]
    files = [name for name in names if name.lower().endswith(SUFFIXES)]
    if not files:
        return None
    splits = _listed(folder, names) or _named(folder, files)
    named = _named_classes(folder)
    numbered = {} if named else numbered_classes(_labels(splits))
    read = functools.partial(_read, numbered)
    return Listing("PointNet HDF5", named or tuple(map(str, numbered)), splits, read, published.with_classes(named))


def _listed(folder: Path, names: list[str]) -> dict[str, list[DataFile]]:
    splits = {}
    for name in names:
        if match := re.fullmatch(r"(train|val|test)_(files|hdf5_file_list)\.txt", name):
            # The lists hold paths from wherever their authors ran the code, so only the names count.
            paths = [folder / re.split(r"[/\\]", line)[-1] for line in lines(folder / name)]
            splits[SPLIT_NAMES[match[1]]] = [DataFile(path) for path in paths]
    return splits


def _named(folder: Path, files: list[str]) -> dict[str, list[DataFile]]:
    found = {name: {SPLIT_NAMES.get(word) for word in re.findall("[a-z]+", name.lower())} - {None} for name in files}
    splits: dict[str, list[DataFile]] = {}
    for name, named in found.items():
        if len(named) != 1 and any(found.values()):
            raise InputError(f"{folder / name}: its name must say one of train, val or test, like the files beside it")
        splits.setdefault(next(iter(named), None) or "train", []).append(DataFile(folder / name))
    return splits


def _named_classes(folder: Path) -> tuple[str, ...]:
    if (folder / "shape_names.txt").exists():
        return tuple(lines(folder / "shape_names.txt"))
    if (folder / "all_object_categories.txt").exists():
        return tuple(synsets(folder / "all_object_categories.txt").values())
    return ()


def _labels(splits: dict[str, list[DataFile]]) -> np.ndarray:
    import h5py

    labels = []
    for source in (source for sources in splits.values() for source in sources):
        with blaming(source.path), h5py.File(source.path) as file:
            labels.append(np.zeros(1, np.int64) if (found := labels_of(file)) is None else found)
    return np.concatenate(labels)


def _read(classes: dict[int, int], source: DataFile, options: Reading) -> Iterator[tuple[PointFile, int]]:
    import h5py

    with h5py.File(source.path) as file:
        if not options.per_point and labels_of(file) is None:
            raise FormatError(f"has no labels: expected an array named label, one for each shape, among {list(file)}")
        yield from unstack(source.path, file, options, classes)
