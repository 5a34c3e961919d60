"""Files that hold many shapes of one size as [B,N,3] arrays."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton.datasets.labels import whole_numbers
from pcnn_triton.datasets.listing import DataFile, Listing, Reading
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.failures import FormatError, blaming
from pcnn_triton.io.formats.arrays import Archive

Arrays = Mapping[str, Any]  # an .npz or HDF5 file
NAMES = {"points": ("points", "data"), "labels": ("labels", "label"), "normals": ("normals", "normal")}


def recognise_archive(path: Path) -> Listing:
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path}: is one file; a data set is a folder, or an .npz file of [shapes, points, 3]")
    with blaming(path), Archive(path) as archive:
        labels = labels_of(archive)
    numbered = {} if labels is None else numbered_classes(labels)
    read = functools.partial(_read_archive, numbered)
    return Listing("an .npz file", tuple(map(str, numbered)) or (path.stem,), {"train": [DataFile(path)]}, read)


def _read_archive(classes: dict[int, int], source: DataFile, options: Reading) -> Iterator[tuple[PointFile, int]]:
    with Archive(source.path) as archive:
        yield from unstack(source.path, archive, options, classes)


def labels_of(arrays: Arrays) -> np.ndarray | None:
    """A class label for each shape. An array of that name may instead have a label for each point."""
    found = (np.asarray(arrays[name]) for name in NAMES["labels"] if name in arrays)
    labels = next((array.ravel() for array in found if array.shape[1:] in ((), (1,))), None)
    return None if labels is None else whole_numbers(labels, "labels")


def numbered_classes(labels: np.ndarray) -> dict[int, int]:
    """The class of each label that occurs."""
    return {label: index for index, label in enumerate(np.unique(labels).tolist())}


def unstack(path: Path, arrays: Arrays, options: Reading, classes: dict[int, int]) -> Iterator[tuple[PointFile, int]]:
    """`classes` is empty where the labels are the classes' own numbers."""
    points = _required(arrays, "points")
    if points.ndim != 3 or points.shape[2] != 3:
        raise FormatError(f"its points have shape {list(points.shape)}, not [shapes, points, 3]")
    if not len(points):
        raise FormatError("holds no shapes")
    labels = labels_of(arrays)
    if labels is None:
        labels, classes = np.zeros(len(points), np.int64), {}
    if len(labels) != len(points):
        raise FormatError(f"has {len(labels)} labels for {len(points)} shapes")
    normals = _required(arrays, "normals") if options.per_point == "normals" else None
    if normals is not None and normals.shape != points.shape:
        raise FormatError(f"its normals have shape {list(normals.shape)}, not {list(points.shape)}")
    columns = _columns(arrays, points.shape[:2]) if options.per_point == "parts" else {}
    for index, label in enumerate(labels.tolist()):
        own = {name: column[index] for name, column in columns.items()}
        file = PointFile(points[index].astype(np.float64), own, path=path)
        yield file if normals is None else file.with_normals(normals[index]), classes.get(label, label)


def _required(arrays: Arrays, role: str) -> np.ndarray:
    if (name := next((name for name in NAMES[role] if name in arrays), None)) is None:
        raise FormatError(f"has no {role}: expected an array named {' or '.join(NAMES[role])} among {list(arrays)}")
    return np.asarray(arrays[name])


def _columns(arrays: Arrays, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The arrays with one value for each point."""
    columns = {}
    for name in arrays:
        with contextlib.suppress(FormatError):  # pickled notes, which are never loaded
            if name not in NAMES["points"] and getattr(array := arrays[name], "shape", None) == shape:
                columns[name] = np.asarray(array)
    return columns
