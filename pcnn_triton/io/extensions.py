"""Reading and writing by extension, with the checks that every format shares."""

import dataclasses
import os
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pcnn_triton.io.failures import FormatError, blaming
from pcnn_triton.io.formats import LAS, READERS, READERS_OF_COLUMNS, WRITERS
from pcnn_triton.io.losses import losses
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import is_refuted
from pcnn_triton.io.replacing import atomic
from pcnn_triton.io.surface import checked_faces

READABLE = (*READERS_OF_COLUMNS, *READERS)
WRITABLE = tuple(WRITERS)


def read(path: str | os.PathLike[str], *, columns: Sequence[str] | None = None) -> PointFile:
    """A cloud or mesh, in the format that its extension names. Anything wrong with the file is an `InputError`.

    `columns` names the columns of a table or a .bin file in order, or picks the three that hold x, y and z. Formats
    that fix their coordinates ignore it, so one value serves a folder of mixed files.

    Example:
        >>> write("corners.ply", np.eye(3))
        >>> read("corners.ply").points.shape
        (3, 3)
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    with blaming(path):
        given = _given(columns)
        size = path.stat().st_size
        if not path.is_file():
            raise FormatError("is a folder, not a file" if path.is_dir() else "is not a regular file")
        if suffix not in READABLE:
            raise FormatError(f"its extension must be one of {' '.join(READABLE)}")
        if not size:
            raise FormatError("is empty")
        with np.errstate(invalid="ignore", over="ignore"):  # non-finite rows are expected
            file = _load(READERS[suffix])(path) if suffix in READERS else _load(READERS_OF_COLUMNS[suffix])(path, given)
        crs = None if is_refuted(file.crs, file.units, file.points) else file.crs
        return dataclasses.replace(_checked(file), crs=crs, path=path, real_path=path.resolve())


def _load(function: str) -> Callable:
    return pkgutil.resolve_name(f"pcnn_triton.io.formats.{function}")


def _given(columns: Sequence[str] | None) -> list[str] | None:
    if columns is None:
        return None
    names = [name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns)]
    named = list(filter(None, names))
    if len(named) < 3 or len(set(named)) < len(named):
        raise FormatError(f"--columns needs at least three names and none twice, but got {','.join(names)}")
    return names


def _checked(file: PointFile) -> PointFile:
    if not len(file.points):
        raise FormatError("holds no points")
    return file if file.faces is None else dataclasses.replace(file, faces=checked_faces(file.faces, len(file.points)))


def check_writable(
    path: str | os.PathLike[str], source: PointFile | str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> None:
    """Raise what `write` would refuse, before a long computation. `source` is the input, or its path.

    Example:
        >>> check_writable("out.ply", source="scan.ply")
    """
    path = Path(path)
    origin = source.real_path or source.path if isinstance(source, PointFile) else source
    with blaming(path, "written"):
        if origin is not None and path.exists() and os.path.exists(origin) and path.samefile(origin):
            raise FormatError("is the input file, which is never overwritten; choose another name")
        if path.suffix.lower() not in WRITERS:
            raise FormatError(f"to be written, its extension must be one of {' '.join(WRITABLE)}")
        if path.exists() and not path.is_file():
            raise FormatError("is a folder, not a file" if path.is_dir() else "is not a regular file")
        if os.path.lexists(path) and not overwrite:
            raise FormatError("exists: add --overwrite to replace it (overwrite=True in Python)")
        folder = path.resolve().parent
        if not folder.is_dir():
            raise FormatError(f"the folder {path.parent} does not exist")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise FormatError("cannot be written: permission denied")
        _load(WRITERS[path.suffix.lower()])  # its library may be missing
        if isinstance(source, PointFile) and path.suffix.lower() in LAS:
            _load("las.writing:check")(source)


def write(path: str | os.PathLike[str], file: PointFile | ArrayLike, *, overwrite: bool = False) -> None:
    """Write a `PointFile` or [N,3] points, all at once or not at all, and never over the file that was read.

    A file written in the format that it was read from keeps all that it had. What another format leaves out is named
    in a warning.

    Example:
        >>> write("labelled.ply", PointFile(np.eye(3)).with_columns(label=[4, 4, 9]))
    """
    path = Path(path)
    with blaming(path, "written"):
        file = file if isinstance(file, PointFile) else PointFile(np.asarray(file))
        file = _checked(dataclasses.replace(file, points=file.points.astype(np.float64, copy=False)))
        check_writable(path, file.real_path or file.path, overwrite=overwrite)
        lost = losses(file, path.suffix.lower())
        if file.original and file.original.rows != len(file.points):
            file = dataclasses.replace(file, original=None)
        with atomic(path) as temporary:
            lost += _load(WRITERS[path.suffix.lower()])(temporary, file) or []
            check_writable(path, overwrite=overwrite)  # another process may have written it meanwhile
    if lost:
        warnings.warn(f"{path} leaves out the {', '.join(lost)}", stacklevel=2)
