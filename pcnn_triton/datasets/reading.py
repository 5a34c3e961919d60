"""A data set's shapes one by one, whole, with what is known about each."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pcnn_triton.datasets import labels, layouts
from pcnn_triton.datasets.listing import SPLITS, DataFile, Reading
from pcnn_triton.datasets.preparing import LEFT_OUT, Shape
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.failures import FormatError, blaming

# The label column is chosen from this much of the data.
_SURVEYED_FILES, _SURVEYED_SHAPES, _SURVEYED_ROWS = 32, 256, 2**21


class Reader:
    """Recognises the layout, and settles on one label column for every file. `usual_label` is preferred in a doubt."""

    def __init__(self, path: Path, options: Reading, usual_label: str | None = None) -> None:
        if options.label and options.per_point != "parts":
            raise InputError("--label names the column of the parts, so it is only for segmentation")
        self.path, self.options, self.listing = path, options, layouts.recognise(path, options)
        layouts.warn_of_skipped(path, self.listing)
        if options.per_point == "parts" and options.label is None:
            with blaming(path):
                self.options = options._replace(label=labels.choose_column(self._survey(), usual_label))

    def sources(self, split: str) -> list[DataFile]:
        return self.listing.splits.get(split, [])

    def files(self, source: DataFile) -> Iterator[tuple[PointFile, int]]:
        """Each shape as it is stored, and its class."""
        with blaming(source.path):
            for file, label in self.listing.read(source, self.options):
                if not 0 <= label < len(self.listing.classes):
                    raise FormatError(f"has label {label}, but only {len(self.listing.classes)} classes are named")
                yield file, label

    def shapes(self, source: DataFile) -> Iterator[Shape]:
        with blaming(source.path):
            for file, label in self.files(source):
                yield self._with_truth(Shape.of(file, label, self.options.units), file)

    def warn_of_rows(self, left_out: int) -> None:
        if left_out:
            warnings.warn(f"{self.path}: left out {left_out:,} rows that {LEFT_OUT}", stacklevel=3)

    def _with_truth(self, shape: Shape, file: PointFile) -> Shape:
        if self.options.per_point == "parts":
            assert self.options.label is not None
            return dataclasses.replace(shape, parts=labels.part_ids(file, self.options.label))
        if self.options.per_point == "normals" and file.faces is None:
            if len(shape.kept) == 1:
                raise FormatError("has a shape of one point, which has no surface to learn normals from")
            return dataclasses.replace(shape, normals=_unit_normals(file, shape.kept))
        return shape

    def _survey(self) -> Iterator[PointFile]:
        """Shapes from all over the first split, so that training does not read the test split."""
        sources, rows = next(filter(None, map(self.sources, SPLITS)), []), 0
        for index in np.random.default_rng(0).permutation(len(sources))[:_SURVEYED_FILES]:
            for file, _ in itertools.islice(self.files(sources[index]), _SURVEYED_SHAPES):
                rows += len(file.points)
                yield file
            if rows > _SURVEYED_ROWS:
                return


def _unit_normals(file: PointFile, kept: np.ndarray) -> np.ndarray:
    if (stored := file.normals) is None:
        raise FormatError("has no normals: it needs faces, or columns named nx, ny and nz")
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        normals = stored / np.linalg.norm(stored.astype(np.float64), axis=1, keepdims=True)
    normals[~np.isfinite(normals).all(1)] = 0
    if not normals[kept].any():
        raise FormatError("has a shape whose normals are all zero or not finite")
    return normals.astype(np.float32)
