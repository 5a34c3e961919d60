"""NumPy's .npy and .npz, and KITTI's bare floats. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from pcnn_triton.io.columns import (
    COLOURS,
    NORMALS,
    Columns,
    colour_names,
    flattened,
    name_by_content,
    normal_names,
    renamed,
    split_points,
    stack_points,
    without,
)
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.records import fields
from pcnn_triton.io.rows import check_count

_POINTS = ("points", "xyz", "pos", "positions", "vertices", "coord", "coords")
_TRIPLES = dict.fromkeys(("normals", "normal"), NORMALS) | dict.fromkeys(("colours", "colors", "color", "rgb"), COLOURS)


def _load(stream: IO[bytes], size: int) -> np.ndarray:
    npy = np.lib.format
    shape, _, dtype = (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise FormatError("holds pickled Python objects, which are never loaded; save plain arrays")
    check_count(math.prod(shape) * dtype.itemsize, size - stream.tell(), "bytes")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an .npz file, each read when it is asked for, once its size has been checked."""

    def __init__(self, path: Path) -> None:
        try:
            self.zip = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise FormatError("is truncated, or is not an .npz file") from error
        self.members = {info.filename[:-4]: info for info in self.zip.infolist() if info.filename.endswith(".npy")}

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *exception: object) -> None:
        self.zip.close()

    def __getitem__(self, name: str) -> np.ndarray:
        with self.zip.open(self.members[name]) as stream:
            return _load(stream, self.members[name].file_size)

    def __contains__(self, name: object) -> bool:
        return name in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def save_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """`np.savez`, for any names: its own parameters would swallow an array called "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def _table(array: np.ndarray) -> tuple[np.ndarray, Columns]:
    if array.dtype.names:
        named = fields(array.ravel()).items()
        return split_points({name: column for field in named for name, column in flattened(*field).items()})
    array = array[0] if array.ndim == 3 and len(array) == 1 else array
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "iuf":
        raise FormatError(
            f"holds {array.dtype} of shape {list(array.shape)}, not one cloud of [points, 3 or more] numbers"
        )
    if array.shape[1] > max(len(array), 16):
        raise FormatError(f"has shape {list(array.shape)}; transpose it so that each row is a point")
    extras = array[:, 3:].T.astype(array.dtype.newbyteorder("="), order="C")
    return np.ascontiguousarray(array[:, :3], np.float64), name_by_content(list(extras))


def read_npy(path: Path) -> PointFile:
    with open(path, "rb") as stream:
        return PointFile(*_table(_load(stream, path.stat().st_size)))


def read_npz(path: Path) -> PointFile:
    with Archive(path) as archive:
        arrays = dict(archive)
    faces = arrays.pop("faces", None)
    if faces is not None and (faces.ndim != 2 or faces.shape[1] != 3):
        raise FormatError(f"its faces have shape {list(faces.shape)}, not [faces, 3]")
    if name := next((name for name in _POINTS if name in arrays), next(iter(arrays)) if len(arrays) == 1 else None):
        points, columns = _table(arrays.pop(name))
    elif arrays.keys() >= set("xyz"):
        points, columns = stack_points([arrays.pop(axis) for axis in "xyz"]), {}
    else:
        raise FormatError(f"has no array named points, only {', '.join(arrays) or 'none'}")
    for name, array in arrays.items():
        if name in _TRIPLES and array.shape == points.shape:
            columns |= dict(zip(_TRIPLES[name], array.T, strict=True))
        elif array.ndim in (1, 2) and len(array) == len(points):
            columns |= flattened(name, array[:, 0] if array.shape[1:] == (1,) else array)
    return PointFile(points, columns, faces)


def write_npz(path: Path, file: PointFile) -> None:
    arrays, rest = {"points": file.points}, file.columns
    for name, names in (("normals", normal_names(rest)), ("colours", colour_names(rest))):
        if len(names) == 3:
            arrays[name], rest = np.stack([rest[axis] for axis in names], 1), without(rest, names)
    if file.faces is not None:
        arrays["faces"] = file.faces
    for name, column in renamed(rest, lambda name: name.replace("/", "_"), (*arrays, "faces")).items():
        arrays[name] = np.array(column.tolist(), str) if column.dtype.kind in "OT" else column  # these would be pickled
    save_archive(path, arrays)


def read_kitti(path: Path, columns: Sequence[str] | None = None) -> PointFile:
    """Rows of float32 x, y, z and reflectance. nuScenes, whose names end in .pcd.bin, adds the laser's ring."""
    if columns:
        return PointFile(*split_points(fields(np.fromfile(path, [(name, "<f4") for name in columns]))))
    names = ("intensity", "ring") if path.name.lower().endswith(".pcd.bin") else ("intensity",)
    width, size = 3 + len(names), path.stat().st_size
    if size % (4 * width):
        raise FormatError(f"is truncated or not a lidar sweep: {size:,} bytes are not rows of {width} float32 values")
    values = np.fromfile(path, "<f4")
    if width == 4 and len(values) % 5 == 0 and (values[3::4] < 0).any() and (values[4::5] % 1 == 0).all():
        raise FormatError("seems to have five values a row, not KITTI's four; end its name in .pcd.bin")
    table = values.reshape(-1, width).T
    return PointFile(stack_points(list(table[:3])), dict(zip(names, table[3:].copy(), strict=True)))
