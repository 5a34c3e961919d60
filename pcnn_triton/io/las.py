"""LAS and LAZ, through laspy."""

import copy
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton.errors import require
from pcnn_triton.io.columns import (
    COLOURS,
    Columns,
    cast_if_exact,
    colour_names,
    decimal_places,
    flattened,
    key,
    normal_names,
    numeric,
    plain_name,
    renamed,
    stack_points,
    without,
)
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.laz import decompress
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import system_of_las
from pcnn_triton.io.rows import check_count

_NORMALS = ("NormalX", "NormalY", "NormalZ")
_WITH_COLOUR = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}  # point formats
_MOST_STEPS = 2**31 - 2


def read(path: Path) -> PointFile:
    laspy, size = require("laspy"), path.stat().st_size
    _check_header(path, size)
    with laspy.open(path) as reader:
        header = reader.header
        if not header.point_count:
            raise FormatError("holds no points")
        if header.are_points_compressed:
            records = decompress(path, reader)
        else:
            end = header.start_of_first_evlr if header.number_of_evlrs else size
            check_count(header.point_count, (end - header.offset_to_point_data) // header.point_format.size, "points")
            records = reader.read_points(-1)
    columns: Columns = {}
    for name in header.point_format.dimension_names:
        columns |= {} if name in ("X", "Y", "Z") else flattened(name, np.asarray(records[name]))
    points, (crs, units) = stack_points([np.asarray(records[axis]) for axis in "xyz"]), system_of_las(header)
    return PointFile(points, columns, las_header=header, crs=crs, units=units)


def _check_header(path: Path, size: int) -> None:
    """laspy reads as many records, of whatever length, as the header names, whether or not they are there."""
    with open(path, "rb") as stream:
        start = stream.read(247).ljust(247, b"\0")
        if not start.startswith(b"LASF"):
            raise FormatError("is not a LAS or LAZ file: it does not start with LASF")
        first_point, records = struct.unpack_from("<II", start, 96)
        end, extended = struct.unpack_from("<QI", start, 235) if start[25] >= 4 else (0, 0)
        end *= bool(extended)
        while extended and end <= size:
            stream.seek(end + 20)
            end, extended = end + 60 + int.from_bytes(stream.read(8), "little"), extended - 1
    if max(first_point, 54 * records, end, 227) > size:
        raise FormatError("is truncated: its header promises more than the file holds")


def check(file: PointFile) -> None:
    if missing := int((~file.finite).sum()):
        raise FormatError(f"LAS cannot hold the {missing:,} rows that are not finite; write .ply or .pcd")


def write(path: Path, file: PointFile) -> None:
    laspy, is_compressed = require("laspy"), path.suffix.lower() == ".laz"
    if is_compressed:
        require("lazrs")
    header = copy.deepcopy(file.las_header) if file.las_header else _new_header(file.points)
    header.version = max(header.version, laspy.header.Version(1, 1))  # laspy reads 1.0 but does not write it
    # A cloud-optimised file's index describes chunks that rewriting does not keep.
    for records in filter(None, (header.vlrs, header.evlrs)):
        records[:] = [record for record in records if record.user_id != "copc"]
    if colour_names(file.columns) and header.point_format.id in _WITH_COLOUR:
        point_format = laspy.PointFormat(_WITH_COLOUR[header.point_format.id])
        point_format.dimensions.extend(header.point_format.extra_dimensions)
        header.set_version_and_point_format(max(header.version, laspy.header.Version(1, 2)), point_format)
    columns = _declare(header, _columns(file))

    records = laspy.ScaleAwarePointRecord.zeros(len(file.points), header=header)
    for name, values, scale, offset in zip("XYZ", file.points.T, header.scales, header.offsets, strict=True):
        steps = np.rint((values - offset) / scale)
        if steps.min() < -(2**31) or steps.max() >= 2**31:
            raise FormatError("the points do not fit the LAS header's scales and offsets")
        records[name] = steps
    if not file.las_header:
        records["return_number"] = records["number_of_returns"] = np.ones(len(file.points), np.uint8)
    for name, values in columns.items():
        records[name] = values
    # Names in the header are often not ASCII, and their bytes are passed on as they are.
    with laspy.open(path, "w", header=header, do_compress=is_compressed, encoding_errors="ignore") as writer:
        writer.write_points(records)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)


def _new_header(points: np.ndarray) -> Any:
    """Steps of the coordinates' own last decimal place, or else the finest that 32 bits allow."""
    header = require("laspy").LasHeader(version="1.4", point_format=6)
    header.global_encoding.wkt = True  # required from point format 6 on
    scales, offsets = [], []
    for values in np.ascontiguousarray(points.T):
        low, high, places = values.min(), values.max(), decimal_places(values)
        finest = int(np.floor(np.log10(_MOST_STEPS / max(high - low, 1e-9))))
        places = finest if places is None else min(max(places, 3), finest)
        scales.append(10.0**-places)
        offsets.append(round(float(low + high) / 2, min(places, 0 if high - low > 1 else places)))
    header.scales, header.offsets = np.array(scales), np.array(offsets)
    return header


def _columns(file: PointFile) -> Columns:
    channels = [file.columns[name] for name in colour_names(file.columns)]
    columns = numeric(without(file.columns, normal_names(file.columns) + colour_names(file.columns)), "LAS")
    if len(channels) == 3 and all(channel.dtype == np.uint16 for channel in channels):
        columns |= dict(zip(COLOURS, channels, strict=True))
    elif (colours := file.colours) is not None:
        columns |= dict(zip(COLOURS, colours.T * np.uint16(257), strict=True))
    return columns if (normals := file.normals) is None else columns | dict(zip(_NORMALS, normals.T, strict=True))


def _declare(header: Any, columns: Columns) -> Columns:
    """The columns by dimension. Those that no dimension of the header can hold get an extra one."""
    placed, columns = {}, dict(columns)
    for dimension in list(header.point_format.dimensions)[3:]:
        values = _take(columns, dimension)
        if values is not None:
            placed[dimension.name] = values
        elif not dimension.is_standard:
            header.remove_extra_dim(dimension.name)
    taken = ("x", "y", "z", *header.point_format.dimension_names, *header.point_format.dtype().names)
    extras = renamed(columns, lambda name: plain_name(name)[:28], taken)
    if extras:
        describe = require("laspy").ExtraBytesParams
        header.add_extra_dims([describe(name, column.dtype.newbyteorder("=")) for name, column in extras.items()])
    return placed | extras


def _take(columns: Columns, dimension: Any) -> np.ndarray | None:
    """Remove and return this dimension's values, if the columns have some that it can hold."""
    if dimension.num_elements > 1:
        names = [f"{dimension.name}_{index}" for index in range(dimension.num_elements)]
    else:
        alike = (name for name in columns if dimension.is_standard and key(name) == key(dimension.name))
        names = [dimension.name if dimension.name in columns else next(alike, dimension.name)]
    if not columns.keys() >= set(names):
        return None
    values = columns[names[0]] if len(names) == 1 else np.stack([columns[name] for name in names], 1)
    if not _fits(values, dimension):
        return None
    for name in names:
        del columns[name]
    return (
        values
        if dimension.is_scaled
        else values.astype(np.uint8 if dimension.dtype is None else dimension.dtype.base, copy=False)
    )


def _fits(values: np.ndarray, dimension: Any) -> bool:
    if dimension.is_scaled:
        steps = (values - dimension.offsets) / dimension.scales
        return bool(((abs(steps - np.rint(steps)) < 1e-3) & (steps >= dimension.min) & (steps <= dimension.max)).all())
    if dimension.dtype is None:  # a field of a few bits
        return cast_if_exact(values, np.uint8).dtype == np.uint8 and values.max() <= dimension.max
    return cast_if_exact(values, dimension.dtype.base).dtype == dimension.dtype.base
