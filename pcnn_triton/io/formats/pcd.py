"""The Point Cloud Library's PCD: text, binary and compressed."""

import dataclasses
import itertools
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import lzf
import numpy as np
from pypcd4 import Encoding, MetaData

from pcnn_triton.io.appearance import colour_bytes, colour_names, normal_names, packed_colours
from pcnn_triton.io.casting import cast_if_exact, common_type, decimal_places, numeric
from pcnn_triton.io.columns import Columns, flattened, plain_name, renamed, thinned, without
from pcnn_triton.io.coordinates import split_points
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.parsing import arrow
from pcnn_triton.io.parsing.decoding import as_utf8
from pcnn_triton.io.parsing.number_lines import declared_integers, read_rows
from pcnn_triton.io.parsing.records import fields, read_records, write_records
from pcnn_triton.io.point_file import Original, PointFile, present

_NORMALS = ("normal_x", "normal_y", "normal_z")
_PADDING = "#"  # how pypcd4's names for PCL's "_" fields begin
_AT_ORIGIN = (0, 0, 0, 1, 0, 0, 0)  # a viewpoint: the place, and the turn as a quaternion
_NEAR = 1024  # below this, float32 moves a coordinate by at most 3.1e-5
_RESOLUTION = 1e-5  # of the cloud's size
_LZF_BEST_RATIO = 88  # three bytes stand for at most 264


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PcdOriginal(Original):
    suffix: str = ".pcd"
    dtype: np.dtype
    comments: bytes


def read(path: Path, given: Sequence[str] | None = None) -> PointFile:
    data = as_utf8(path.read_bytes())
    header, offset = _header(data)
    layout = zip(header.fields, header.type, header.size, header.count, strict=True)
    dtype = np.dtype([(name, f"<{kind.lower()}{size}", (n,) if n > 1 else ()) for name, kind, size, n in layout])
    if not header.points:
        raise FormatError("holds no points")
    if header.data == "ascii":
        arrays = _text(data[offset:], dtype, header.points, given or ())
    elif header.data == "binary":
        arrays = fields(read_records(data, offset, dtype, header.points, "points"))
    else:
        arrays = _compressed(data[offset:], dtype, header.points)
    columns, held = flattened({name: values for name, values in arrays.items() if not name.startswith(_PADDING)})
    points, columns, axes = split_points(columns, given)
    comments = b"".join(line + b"\n" for line in data[:offset].splitlines() if line.startswith(b"#"))
    is_image = header.height > 1 and header.width > 1
    unshared = present({"image size": is_image, "viewpoint": header.viewpoint != _AT_ORIGIN})
    original = PcdOriginal(rows=len(points), fields=held, axes=axes, unshared=unshared, dtype=dtype, comments=comments)
    return PointFile(points, columns, pcd_header=header, original=original)


def _header(data: bytes) -> tuple[MetaData, int]:
    if not (end := re.search(rb"\nDATA[ \t]+\w+[ \t]*\r?\n", data[: 2**16])):
        raise FormatError("is not a PCD file, or is truncated: its header has no DATA line")
    lines = data[: end.end()].decode("utf-8-sig", errors="replace").splitlines()
    entries = {parts[0]: parts[1:] for parts in map(str.split, lines) if parts}
    # Versions before 0.7 differ only in leaving lines out, so the version itself is not passed on.
    defaults = {"COUNT": ["1"] * len(entries.get("FIELDS", [])), "WIDTH": entries.get("POINTS", [])}
    entries = defaults | entries
    for name in ("FIELDS", "SIZE", "TYPE", "COUNT"):  # Ouster's driver lists padding of no bytes
        kept = itertools.zip_longest(entries.get(name, []), entries["COUNT"])
        entries[name] = [value for value, count in kept if value and count != "0"]
    lines = [" ".join([name, *values]) for name, values in entries.items() if name != "VERSION"]
    try:
        header = MetaData.parse_header(lines)
    except ValueError as error:
        version = " ".join(entries.get("VERSION", ["unknown"]))
        raise FormatError(f"has a PCD header (version {version}) with a missing or invalid line") from error
    if not len(header.fields) == len(header.size) == len(header.type) == len(header.count):
        raise FormatError("has FIELDS, SIZE, TYPE and COUNT lines of different lengths")
    return header, end.end()


def _text(data: bytes, dtype: np.dtype, count: int, given: Sequence[str]) -> Columns:
    rows = read_rows(data)
    rows.check_end(count)
    names = dtype.names or ()
    ends = np.cumsum([np.prod(dtype[name].shape, dtype=int) for name in names])
    table = rows.span(0, count, "points").table(ends[-1], "point")
    if len(rows.values) != count * ends[-1]:
        raise FormatError(f"has rows with more than the {ends[-1]} values that its header lists")
    arrays = {}
    for name, end, values in zip(names, ends, np.split(table, ends[:-1], axis=1), strict=True):
        kind = dtype[name].base
        if name in ("rgb", "rgba") and kind.itemsize == 4:
            values = packed_colours(values).view(kind)
        elif kind.kind != "f":
            values = declared_integers(values, kind, data, rows.ptr[:-1, None] + np.arange(end - values.shape[1], end))
        elif name.lower() not in ("x", "y", "z") and name not in given:  # coordinates keep every digit
            values = values.astype(kind)
        arrays[name] = values.reshape(count, *dtype[name].shape)
    return arrays


def _compressed(data: bytes, dtype: np.dtype, count: int) -> Columns:
    packed_size, size = struct.unpack_from("<II", data.ljust(8))
    check_count(packed_size, len(data) - 8, "compressed bytes")
    check_count(count, min(size, _LZF_BEST_RATIO * packed_size) // dtype.itemsize, "points")
    unpacked = lzf.decompress(data[8 : 8 + packed_size], count * dtype.itemsize)
    if unpacked is None or len(unpacked) != count * dtype.itemsize:
        raise FormatError(f"does not unpack to the {count:,} points that its header promises")
    # One field follows another, so each starts at its offset within a row times the number of rows.
    layout = (dtype.fields or {}).items()
    return {name: np.frombuffer(unpacked, kind, count, offset * count) for name, (kind, offset, *_) in layout}


def write(path: Path, file: PointFile) -> tuple[str, ...]:
    original = file.original if isinstance(file.original, PcdOriginal) else None
    if original:
        columns, new = _own_fields(file, original)
    else:
        columns, new = dict(zip("xyz", _narrowed(file.points).T, strict=True)), file.columns
    columns |= renamed(_new_fields(new), plain_name, columns)

    count, source = len(file.points), file.pcd_header
    kinds = {name: column.dtype for name, column in columns.items()}
    # Text holds survey coordinates under the type of float32, and so keeps both their digits and their type.
    widened = [name for name in _single_axes(original) if kinds.get(name) == np.float64] if original else []
    is_text = bool(widened) and source is not None and source.data == "ascii"
    if original and is_text:
        columns |= {name: packed_colours(columns[name]) for name in ("rgb", "rgba") if name in columns}
        kinds = {name: original.dtype[name] if name in widened else column.dtype for name, column in columns.items()}
    height = source.height if source and source.width * source.height == count else 1
    header = MetaData(
        fields=tuple(columns),
        size=tuple(kind.itemsize for kind in kinds.values()),
        type=tuple(kind.kind.upper() for kind in kinds.values()),  # type: ignore[misc]
        count=tuple(column.size // count for column in columns.values()),
        points=count,
        width=count // height,
        height=height,
        data=Encoding.ASCII if is_text else Encoding.BINARY,
        **{"viewpoint": source.viewpoint} if source else {},
    )
    with open(path, "wb") as stream:
        stream.write(original.comments if original else b"")
        stream.write(header.compose_header().encode())
        if is_text:
            arrow.write_rows(stream, [part for column in columns.values() for part in column.reshape(count, -1).T], " ")
        else:
            write_records(stream, columns)
    return present({"coordinates' digits beyond float32": not original and _loses_digits(thinned(file.points, 1000))})


def _loses_digits(points: np.ndarray) -> bool:
    written, places = _narrowed(points).astype(np.float64), decimal_places(points)
    return not any(np.array_equal(each, points, True) for each in (written, written.round(places or 0)))


def _single_axes(original: PcdOriginal) -> list[str]:
    return [name for name in original.axes if name in original.fields and original.dtype[name] == np.float32]


def _own_fields(file: PointFile, original: PcdOriginal) -> tuple[Columns, Columns]:
    """The fields that were read, in their types where those hold them, and the columns that are new."""
    points = _narrowed(file.points) if len(_single_axes(original)) == 3 else file.points
    held, new = original.sorted_into_fields(points, file.columns)
    arrays = {}
    for name, parts in held.items():
        values = parts[0] if len(parts) == 1 else np.stack(parts, 1)
        if values.dtype.kind in "biuf":
            kind = original.dtype[name].base
            values = values.astype(kind) if name in _NORMALS and kind.kind == "f" else cast_if_exact(values, kind)
            arrays[name] = values if values.dtype == kind else common_type(values)
    return arrays, new


def _new_fields(columns: Columns) -> Columns:
    """Under PCL's names and in its types."""
    arrays, channels, normals = {}, colour_names(columns), normal_names(columns)
    if len(channels) == 1 and columns[channels[0]].itemsize == 4:
        arrays[channels[0].lower()] = columns[channels[0]]
    elif (colours := colour_bytes(columns)) is not None:
        red, green, blue = colours.T.astype(np.uint32)
        arrays["rgb"] = (red << 16 | green << 8 | blue).view(np.float32)
    arrays |= {name: columns[own].astype(np.float32, copy=False) for name, own in zip(_NORMALS, normals, strict=False)}
    return arrays | renamed(numeric(without(columns, normals + channels)), plain_name, arrays)


def _narrowed(points: np.ndarray) -> np.ndarray:
    """PCL's point types and Open3D take only float32, so float64 is kept for the coordinates that need it."""
    single = cast_if_exact(points, np.float32)
    if single is not points:
        return single
    lows, highs = np.array([(np.fmin.reduce(axis), np.fmax.reduce(axis)) for axis in points.T]).T
    reach = np.maximum(-lows, highs).max()
    # The median suits both a flat wall and degrees beside metres.
    is_near = reach < _NEAR and np.spacing(np.float32(reach)) <= _RESOLUTION * np.median(highs - lows)
    return points.astype(np.float32) if is_near else points
