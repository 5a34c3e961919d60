"""Layouts with one shape in each file: which files are shapes, and what is taken from them."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.datasets.listing import DataFile, Reading, visible

_NOT_SHAPES = re.compile(
    r"((readme|licen[cs]e|copying|changelog|citation|metadata)([-_. ].*)?|notes|classes|labels|filelist)\.(txt|csv|tsv)"
)


def is_shape(name: str) -> bool:
    return name.lower().endswith(io.READABLE) and not _NOT_SHAPES.fullmatch(name.lower())


def without_results(files: list[Path], columns: Sequence[str] = ("parts", "normals")) -> list[Path]:
    """`pcnn predict` writes `a_parts.ply` or `a_normals.ply` beside `a.off`, and those are not further shapes."""
    results = {(file.parent, f"{file.stem}_{column}") for file in files for column in columns}
    return [file for file in files if (file.parent, file.stem) not in results]


def files_under(folder: Path, above: tuple[str, ...] = ()) -> list[Path]:
    """At any depth, in order of name."""
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return []
    found = []
    for entry in visible(folder):
        found += files_under(folder / entry.name, (*above, real)) if entry.is_dir() else [folder / entry.name]
    return found


def inputs_under(folder: Path) -> list[Path]:
    """The readable files, but for those of run folders."""
    runs = {path.parent for path in folder.rglob("*.safetensors")}
    return [file for file in files_under(folder) if is_shape(file.name) and file.parent not in runs]


def read_shape(source: DataFile, options: Reading) -> Iterator[tuple[io.PointFile, int]]:
    yield io.read(source.path, columns=options.columns), source.label or 0


def read_release(source: DataFile, options: Reading) -> Iterator[tuple[io.PointFile, int]]:
    """PointNet++'s text releases, whose columns are fixed: the point, the normal and, for ShapeNetPart, the part."""
    file = io.read(source.path, columns=options.columns)
    extras = list(file.columns.values())
    if options.per_point == "normals" and len(extras) >= 3 and not options.columns:
        file = dataclasses.replace(file, columns={}).with_normals(np.stack(extras[:3], 1))
    elif options.per_point == "parts" and len(extras) == 4 and not options.columns:
        file = dataclasses.replace(file, columns=dict([*file.columns.items()][-1:]))
    yield file, source.label or 0
