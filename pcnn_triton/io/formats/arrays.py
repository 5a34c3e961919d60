"""NumPy's .npy and .npz. Nothing is unpickled."""

import dataclasses
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from pcnn_triton.io.appearance import COLOURS, NORMALS, colour_names, normal_names
from pcnn_triton.io.casting import are_same
from pcnn_triton.io.columns import Columns, flattened, renamed, unused, without
from pcnn_triton.io.coordinates import axes, distinct, name_as_given, name_by_content, numbered, picked, split_points
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.parsing.records import fields
from pcnn_triton.io.point_file import Original, PointFile, snapshot
from pcnn_triton.io.reference_systems import system_of_names
from pcnn_triton.io.surface import fans, uncut, unfolded

_POINTS = ("points", "xyz", "pos", "positions", "vertices", "coord", "coords")
_TRIPLES = dict.fromkeys(("normals", "normal"), NORMALS) | dict.fromkeys(("colours", "colors", "color", "rgb"), COLOURS)


def _load(stream: IO[bytes], size: int) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise FormatError("holds pickled Python objects, which are never loaded; save plain arrays")
    check_count(math.prod(shape) * dtype.itemsize, size - stream.tell(), "bytes")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


class Archive(np.lib.npyio.NpzFile):
    """The arrays of an .npz file, each read when it is asked for, once its size has been checked."""

    zip: zipfile.ZipFile

    def __init__(self, path: Path) -> None:
        try:
            super().__init__(path)  # type: ignore[arg-type]
        except zipfile.BadZipFile as error:
            raise FormatError("is truncated, or is not an .npz file") from error
        self.files = [name[:-4] for name in self.zip.namelist() if name.endswith(".npy")]

    def __getitem__(self, name: str) -> np.ndarray:
        member = self.zip.getinfo(f"{name}.npy")
        with self.zip.open(member) as stream:
            return _load(stream, member.file_size)


def save_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """`np.savez`, for any names: its own parameters would swallow an array called "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class NpzOriginal(Original):
    suffix: str = ".npz"
    arrays: dict[str, np.ndarray]
    triangles: np.ndarray | None


def _parts(array: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of one cloud's array. Those of plain numbers have no names yet, and are numbered."""
    if array.dtype.names:
        return flattened(fields(array.ravel()))[0]
    array = array[0] if array.ndim == 3 and len(array) == 1 else array
    table = array[:, None] if array.ndim == 1 else array
    return dict(zip(numbered(table.shape[1]), table.T, strict=True))


def _table(array: np.ndarray, given: Sequence[str] | None) -> Columns:
    if array.dtype.names:
        return _parts(array)
    array = array[0] if array.ndim == 3 and len(array) == 1 else array
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "iuf":
        held = f"{array.dtype} of shape {list(array.shape)}"
        raise FormatError(f"holds {held}, not one cloud of [points, 3 or more] numbers")
    if array.shape[1] > max(len(array), 16):
        raise FormatError(f"has shape {list(array.shape)}; transpose it so that each row is a point")
    if not len(array):
        raise FormatError("holds no points")
    # Names meant for the wider tables of a folder do not fit bare points.
    is_named = given is not None and (array.shape[1] > 3 or len(given) == 3)
    names = name_as_given(given, array.shape[1])[0] if given and is_named else name_by_content(list(array.T))
    return dict(zip(distinct(names), array.T, strict=True))


def read_npy(path: Path, given: Sequence[str] | None = None) -> PointFile:
    with open(path, "rb") as stream:
        points, columns, axis_names = split_points(_table(_load(stream, path.stat().st_size), given), given)
    crs, units = system_of_names(axis_names)
    return PointFile(points, columns, crs=crs, units=units)


def read_npz(path: Path, given: Sequence[str] | None = None) -> PointFile:
    with Archive(path) as archive:
        arrays = dict(archive)
    if main := next((name for name in _POINTS if name in arrays), next(iter(arrays)) if len(arrays) == 1 else None):
        columns = _table(arrays[main], given)
        held = {main: tuple(columns)}
    elif None not in (places := picked([*arrays], given) or axes([*arrays])):
        found = [name for index, name in enumerate(arrays) if index in places]
        columns, held = {name: arrays[name].ravel() for name in found}, {name: (name,) for name in found}
    else:
        raise FormatError(f"has no array named points, only {', '.join(arrays) or 'none'}")
    points, columns, axis_names = split_points(columns, given)

    for name, array in without(arrays, [*held, "faces"]).items():
        if array.ndim not in (1, 2) or len(array) != len(points) or array.dtype.names or not array.size:
            continue
        parts = flattened({name: array[:, 0] if array.shape[1:] == (1,) else array})[0]
        names = _TRIPLES[name] if name in _TRIPLES and len(parts) == 3 else tuple(parts)
        held[name] = tuple(unused(part, [*columns, *axis_names]) for part in names)
        columns |= dict(zip(held[name], parts.values(), strict=True))
    unshared = tuple(f"array {name}" for name in arrays if name not in held and name != "faces")
    faces = _triangles(points, arrays)
    unshared += () if faces is None else uncut(np.array(arrays["faces"].shape[1:]))
    original = NpzOriginal(
        rows=len(points), fields=held, axes=axis_names, unshared=unshared, arrays=arrays, triangles=snapshot(faces)
    )
    return PointFile(points, columns, faces, original=original)


def _triangles(points: np.ndarray, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    if (faces := arrays.get("faces")) is None:
        return None
    if faces.ndim != 2 or faces.shape[1] < 3:
        raise FormatError(f"its faces have shape {list(faces.shape)}, not [faces, 3 or more]")
    return unfolded(points, fans(faces), np.full(len(faces), faces.shape[1]))


def write_npz(path: Path, file: PointFile) -> None:
    arrays, rest = {"points": file.points}, file.columns
    if isinstance(file.original, NpzOriginal):
        arrays, rest = _own_arrays(file, file.original)
    elif file.faces is not None:
        arrays["faces"] = file.faces
    for name, names in (("normals", normal_names(rest)), ("colours", colour_names(rest))):
        if len(names) == 3 and name not in arrays:
            arrays[name], rest = np.stack([rest[axis] for axis in names], 1), without(rest, names)
    for name, column in renamed(rest, lambda name: name.replace("/", "_"), (*arrays, "faces")).items():
        arrays[name] = _unpickled(column)
    save_archive(path, arrays)


def _unpickled(array: np.ndarray) -> np.ndarray:
    return np.array(array.tolist(), str) if array.dtype.kind in "OT" else array


def _own_arrays(file: PointFile, original: NpzOriginal) -> tuple[dict[str, np.ndarray], Columns]:
    """The arrays that were read, with whatever has changed in them, and the columns that are new."""
    held, new = original.sorted_into_fields(file.points, file.columns)
    arrays = {}
    for name, array in original.arrays.items():
        if name not in original.fields or (name in held and are_same(held[name], _parts(array).values())):
            arrays[name] = array
        elif name in held and array.dtype.names:
            layout = [(part, column.dtype) for part, column in zip(_parts(array), held[name], strict=True)]
            arrays[name] = np.rec.fromarrays(held[name], layout).reshape(array.shape)
        elif name in held:
            arrays[name] = _unpickled(np.stack(held[name], 1)).reshape(array.shape)
    if not all(name in held for name, names in original.fields.items() if set(names) & set(original.axes)):
        arrays["points"] = file.points  # a column beside them was removed
    if file.faces is None:
        arrays = {name: array for name, array in arrays.items() if name != "faces" or not len(array)}
    elif not np.array_equal(file.faces, np.asarray(original.triangles)):
        arrays["faces"] = file.faces
    return arrays, new
