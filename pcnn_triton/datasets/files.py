"""Layouts with one shape in each file: which files are shapes, and what is taken from them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.datasets.listing import Options, RawShape, Source, visible
from pcnn_triton.io.columns import key
from pcnn_triton.io.failures import FormatError

_PART_COLUMNS = ("part", "parts", "partid", "pid", "label", "labels", "seg", "segment", "class", "classification")
_NOT_SHAPES = re.compile(
    r"((readme|licen[cs]e|copying|changelog|citation|metadata)([-_. ].*)?|notes|classes|labels|filelist)\.(txt|csv|tsv)"
)


def is_shape(name: str) -> bool:
    return name.lower().endswith(io.READABLE) and not _NOT_SHAPES.fullmatch(name.lower())


def without_results(files: list[Path]) -> list[Path]:
    """`pcnn predict` writes `a_parts.ply` or `a_normals.ply` beside `a.off`, and those are not further shapes."""
    results = {(file.parent, f"{file.stem}_{column}") for file in files for column in ("parts", "normals")}
    return [file for file in files if (file.parent, file.stem) not in results]


def shape_files(folder: Path, above: tuple[str, ...] = ()) -> list[Path]:
    """At any depth, in order of name."""
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return []
    found = []
    for entry in visible(folder):
        if entry.is_dir():
            found += shape_files(folder / entry.name, (*above, real))
        elif is_shape(entry.name):
            found.append(folder / entry.name)
    return found


def read_shape(source: Source, options: Options, rng: np.random.Generator) -> Iterator[RawShape]:
    file, label = io.read(source.path), source.label or 0
    parts = _parts(file) if options.per_point == "parts" else None
    if file.faces is not None:
        sample = file.sample_surface(options.max_points, rng)
        normals = sample.normals if options.per_point == "normals" else None
        yield RawShape(sample.points, label, normals if parts is None else parts[sample.vertices])
    elif options.per_point != "normals":
        yield RawShape(file.points, label, parts)
    elif (normals := file.normals) is not None:
        yield RawShape(file.points, label, normals)
    else:
        raise FormatError("has no normals: it needs faces, or columns named nx, ny and nz")


def _parts(file: io.PointFile) -> np.ndarray:
    names = {key(name): name for name in file.columns}
    if name := next((names[word] for word in _PART_COLUMNS if word in names), None):
        return file.columns[name]
    if len(unnamed := [name for name in file.columns if re.fullmatch(r"column_\d+", name)]) == 1:
        return file.columns[unnamed[0]]
    columns = ", ".join(["x", "y", "z", *file.columns])
    raise FormatError(f"has no parts: it needs one of the columns {', '.join(_PART_COLUMNS)}, not {columns}")


def read_release(source: Source, options: Options, rng: np.random.Generator) -> Iterator[RawShape]:
    """PointNet++'s text releases, whose columns are fixed: the point, the normal and, for ShapeNetPart, the part."""
    file = io.read(source.path)
    extras, per_point = list(file.columns.values()), None
    if options.per_point == "normals" and len(extras) >= 3:
        per_point = np.stack(extras[:3], 1)
    elif options.per_point == "parts" and len(extras) in (1, 4):
        per_point = extras[-1]
    elif options.per_point:
        raise FormatError(f"has no {options.per_point} among its {3 + len(extras)} columns")
    yield RawShape(file.points, source.label or 0, per_point)
