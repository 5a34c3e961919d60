"""The Point Cloud Library's PCD: text, binary and compressed in, binary out."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton.errors import require
from pcnn_triton.io.columns import (
    Columns,
    cast_if_exact,
    colour_names,
    flattened,
    normal_names,
    numeric,
    packed_colours,
    plain_name,
    renamed,
    split_points,
    without,
)
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.records import fields, read_records, write_records
from pcnn_triton.io.rows import check_count, read_rows

_NORMALS = ("normal_x", "normal_y", "normal_z")
_PADDING = "#"  # how pypcd4's names for PCL's "_" fields begin
_NEAR = 1024  # below this, float32 moves a coordinate by at most 3.1e-5
_RESOLUTION = 1e-5  # of the cloud's size
_LZF_BEST_RATIO = 88  # three bytes stand for at most 264


def read(path: Path) -> PointFile:
    data = path.read_bytes()
    header, offset = _header(data)
    layout = zip(header.fields, header.type, header.size, header.count, strict=True)
    dtype = np.dtype([(name, f"<{kind.lower()}{size}", (count,) * (count > 1)) for name, kind, size, count in layout])
    if not header.points:
        raise FormatError("holds no points")
    if header.data == "ascii":
        arrays = _text(data[offset:], dtype, header.points)
    elif header.data == "binary":
        arrays = fields(read_records(data, offset, dtype, header.points, "points"))
    else:
        arrays = _compressed(data[offset:], dtype, header.points)
    columns: Columns = {}
    for name, values in arrays.items():
        columns |= {} if name.startswith(_PADDING) else flattened(name, values)
    return PointFile(*split_points(columns), pcd_header=header)


def _header(data: bytes) -> tuple[Any, int]:
    if not (end := re.search(rb"\nDATA[ \t]+\w+[ \t]*\r?\n", data[: 2**16])):
        raise FormatError("is not a PCD file, or is truncated: its header has no DATA line")
    lines = data[: end.end()].decode("utf-8-sig", errors="replace").splitlines()
    entries = {parts[0]: parts[1:] for parts in map(str.split, lines) if parts}
    # Versions before 0.7 differ only in leaving lines out, so the version itself is not passed on.
    defaults = {"COUNT": ["1"] * len(entries.get("FIELDS", [])), "WIDTH": entries.get("POINTS", [])}
    lines = [" ".join([name, *values]) for name, values in (defaults | entries).items() if name != "VERSION"]
    try:
        header = require("pypcd4").MetaData.parse_header(lines)
    except ValueError as error:
        version = " ".join(entries.get("VERSION", ["unknown"]))
        raise FormatError(f"has a PCD header (version {version}) with a missing or invalid line") from error
    if not len(header.fields) == len(header.size) == len(header.type) == len(header.count):
        raise FormatError("has FIELDS, SIZE, TYPE and COUNT lines of different lengths")
    return header, end.end()


def _text(data: bytes, dtype: np.dtype, count: int) -> Columns:
    rows = read_rows(data)
    rows.check_end(count)
    names = dtype.names or ()
    ends = np.cumsum([np.prod(dtype[name].shape, dtype=int) for name in names])
    table = rows.span(0, count, "points").table(ends[-1], "point")
    if len(rows.values) != count * ends[-1]:
        raise FormatError(f"has rows with more than the {ends[-1]} values that its header lists")
    arrays = {}
    for name, values in zip(names, np.split(table, ends[:-1], axis=1), strict=True):
        values, kind = values.reshape(count, *dtype[name].shape), dtype[name].base
        if name in ("rgb", "rgba"):
            values = packed_colours(values)
        elif name.lower() not in ("x", "y", "z"):  # coordinates keep every digit
            values = values.astype(kind) if kind.kind == "f" else cast_if_exact(values, kind)
        arrays[name] = values
    return arrays


def _compressed(data: bytes, dtype: np.dtype, count: int) -> Columns:
    packed_size, size = struct.unpack_from("<II", data.ljust(8))
    check_count(packed_size, len(data) - 8, "compressed bytes")
    check_count(count, min(size, _LZF_BEST_RATIO * packed_size) // dtype.itemsize, "points")
    unpacked = require("lzf").decompress(data[8 : 8 + packed_size], count * dtype.itemsize)  # pypcd4 installs lzf
    if unpacked is None or len(unpacked) != count * dtype.itemsize:
        raise FormatError(f"does not unpack to the {count:,} points that its header promises")
    # One field follows another, so each starts at its offset within a row times the number of rows.
    layout = (dtype.fields or {}).items()
    return {name: np.frombuffer(unpacked, field[0], count, field[1] * count) for name, field in layout}


def write(path: Path, file: PointFile) -> None:
    columns = dict(zip("xyz", _coordinates(file.points).T, strict=True))
    packed = colour_names(file.columns)
    if len(packed) == 1 and file.columns[packed[0]].itemsize == 4:
        columns[packed[0].lower()] = file.columns[packed[0]]
    elif (colours := file.colours) is not None:
        red, green, blue = colours.T.astype(np.uint32)
        columns["rgb"] = (red << 16 | green << 8 | blue).view(np.float32)
    if (normals := file.normals) is not None:
        columns |= dict(zip(_NORMALS, normals.astype(np.float32, copy=False).T, strict=True))
    columns |= renamed(numeric(without(file.columns, normal_names(file.columns) + packed), "PCD"), plain_name, columns)

    count, source = len(file.points), file.pcd_header
    height = source.height if source and source.width * source.height == count else 1
    header = require("pypcd4").MetaData(
        fields=tuple(columns),
        size=[column.itemsize for column in columns.values()],
        type=[column.dtype.kind.upper() for column in columns.values()],
        count=[1] * len(columns),
        points=count,
        width=count // height,
        height=height,
        data="binary",
        **{"viewpoint": source.viewpoint} if source else {},
    )
    with open(path, "wb") as stream:
        stream.write(header.compose_header().encode())
        write_records(stream, columns)


def _coordinates(points: np.ndarray) -> np.ndarray:
    """PCL's point types and Open3D take only float32, so float64 is kept for the coordinates that need it."""
    narrowed = cast_if_exact(points, np.float32)
    if narrowed is not points:
        return narrowed
    lows, highs = np.array([(np.fmin.reduce(axis), np.fmax.reduce(axis)) for axis in points.T]).T
    reach = np.maximum(-lows, highs).max()
    # The median suits both a flat wall and degrees beside metres.
    is_near = reach < _NEAR and np.spacing(np.float32(reach)) <= _RESOLUTION * np.median(highs - lows)
    return points.astype(np.float32) if is_near else points
