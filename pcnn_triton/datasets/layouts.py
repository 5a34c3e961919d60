"""Which layout a path has."""

import functools
from collections.abc import Iterator
from pathlib import Path

from pcnn_triton.datasets import folders, hdf5, releases
from pcnn_triton.datasets.files import is_shape
from pcnn_triton.datasets.listing import SPLIT_NAMES, DataFile, Listing, Options, visible
from pcnn_triton.datasets.stacked import labels_of, numbered_classes, unstack
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.failures import blaming
from pcnn_triton.io.formats.arrays import Archive

_RELEASES = (hdf5.recognise, releases.recognise_shapenet, releases.recognise_modelnet)


def recognise(path: Path, options: Options) -> Listing:
    if path.is_file():
        return _archive(path)
    for release in _RELEASES:
        if listing := release(path):
            return listing
    if inner := _wrapped(path):
        return recognise(inner, options)
    return folders.recognise(path, options)


def _wrapped(folder: Path) -> Path | None:
    """Unpacking an archive often leaves the data set one folder further down."""
    entries = [entry for entry in visible(folder) if entry.is_dir() or is_shape(entry.name)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in SPLIT_NAMES:
        return None
    inner = folder / entries[0].name
    if folder.resolve().is_relative_to(inner.resolve()):  # a link back up
        return None
    below = visible(inner)
    splits = [inner / entry.name for entry in below if entry.is_dir() and entry.name.lower() in SPLIT_NAMES]
    holds_classes = any(entry.is_dir() for entry in (visible(splits[0]) if splits else below))
    return inner if holds_classes or any(entry.name.lower().endswith(hdf5.SUFFIXES) for entry in below) else None


def _archive(path: Path) -> Listing:
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path}: is one file; a data set is a folder, or an .npz file of [shapes, points, 3]")
    with blaming(path), Archive(path) as archive:
        labels = labels_of(archive)
    numbered = {} if labels is None else numbered_classes(labels)
    read = functools.partial(_read_archive, numbered)
    return Listing("an .npz file", tuple(map(str, numbered)) or (path.stem,), {"train": [DataFile(path)]}, read)


def _read_archive(classes: dict[int, int], source: DataFile, options: Options) -> Iterator[tuple[PointFile, int]]:
    with Archive(source.path) as archive:
        yield from unstack(source.path, archive, options, classes)
