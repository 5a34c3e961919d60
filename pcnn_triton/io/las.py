"""LAS and LAZ, through laspy."""

import copy
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton.errors import require
from pcnn_triton.io import las_extras
from pcnn_triton.io.columns import (
    COLOURS,
    Columns,
    cast_if_exact,
    colour_names,
    flattened,
    key,
    normal_names,
    numeric,
    plain_name,
    renamed,
    stack_points,
    under_names,
    without,
)
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.las_grid import grid
from pcnn_triton.io.laz import decompress
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import system_of_las
from pcnn_triton.io.rows import check_count

_NORMALS = ("NormalX", "NormalY", "NormalZ")
_WITH_COLOUR = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}  # point formats
_WAVEFORMS = 65535  # their record's id
_WAVEFORM_POINTER = 227  # its place in the header


def read(path: Path) -> PointFile:
    laspy, size = require("laspy"), path.stat().st_size
    with las_extras.HidingRecords(path, _check_header(path, size)) as stream:
        reader = laspy.LasReader(stream)
        header = reader.header
        if not header.point_count:
            raise FormatError("holds no points")
        if descriptors := las_extras.take_descriptors(header):
            header.vlrs.append(las_extras.apply(header.point_format, descriptors))
        if header.are_points_compressed:
            records = decompress(path, reader)
        else:
            end = header.start_of_first_evlr if header.number_of_evlrs else size
            check_count(header.point_count, (end - header.offset_to_point_data) // header.point_format.size, "points")
            records = reader.read_points(-1)
        waveforms = header.start_of_waveform_data_packet_record
        if header.version.minor == 3 and header.offset_to_point_data < waveforms <= size - 60:
            stream.seek(waveforms)  # LAS 1.3 has this one extended record, which laspy skips
            header.evlrs = laspy.vlrs.vlrlist.VLRList.read_from(stream, 1, extended=True)
    columns = flattened({name: np.asarray(records[name]) for name in list(header.point_format.dimension_names)[3:]})[0]
    points, (crs, units) = stack_points([np.asarray(records[axis]) for axis in "xyz"]), system_of_las(header)
    return PointFile(points, columns, las_header=header, crs=crs, units=units)


def _check_header(path: Path, size: int) -> int:
    """Where the points start. laspy reads as many records as the header names, whether or not they are there."""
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
    return int(first_point)


def write(path: Path, file: PointFile) -> list[str]:
    """Returns what its steps leave out, in words."""
    laspy, is_compressed = require("laspy"), path.suffix.lower() == ".laz"
    if is_compressed:
        require("lazrs")
    axes = grid(file.points, file.las_header)
    header = copy.deepcopy(file.las_header) if file.las_header else _new_header(file.crs)
    header.scales, header.offsets = np.array([axis.scale for axis in axes]), np.array([axis.offset for axis in axes])
    header.version = max(header.version, laspy.header.Version(1, 1))  # laspy reads 1.0 but does not write it
    # A cloud-optimised file's index describes chunks that rewriting does not keep.
    for records in filter(None, (header.vlrs, header.evlrs)):
        records[:] = [record for record in records if record.user_id != "copc"]
    columns, extra_bytes = _declare(header, file)

    records = laspy.ScaleAwarePointRecord.zeros(len(file.points), header=header)
    for name, axis in zip("XYZ", axes, strict=True):
        records[name] = axis.steps
    if not file.las_header:
        records["return_number"] = records["number_of_returns"] = np.ones(len(file.points), np.uint8)
    for name, values in columns.items():
        (records.array if name in records.array.dtype.names else records)[name] = values
    if is_compressed and header.point_format.id in (9, 10) and np.ptp(np.asarray(records["scanner_channel"])):
        raise FormatError("lazrs, which compresses LAZ, damages the wave packets of several channels; write .las")
    if extra_bytes.extra_bytes_structs:
        header.vlrs.append(las_extras.sealed(extra_bytes, records.array))
    # Names in the header are often not ASCII, and their bytes are passed on as they are.
    with laspy.open(path, "w", header=header, do_compress=is_compressed, encoding_errors="ignore") as writer:
        writer.write_points(records)
    if header.evlrs:
        _append_records(path, header)
    rounded = [axis.scale for axis in axes if axis.is_rounded]
    return [f"coordinates' digits beyond steps of {max(rounded):g}"] if rounded else []


def _append_records(path: Path, header: Any) -> None:
    """Extended records. laspy writes none for LAS 1.3, and leaves the pointer to the waveforms where it was."""
    with open(path, "rb+") as stream:
        first, waveforms = stream.seek(0, 2), 0
        for record in header.evlrs:
            waveforms = stream.tell() if (record.user_id, record.record_id) == ("LASF_Spec", _WAVEFORMS) else waveforms
            type(header.evlrs)([record]).write_to(stream, as_extended=True, encoding_errors="ignore")
        stream.seek(_WAVEFORM_POINTER)
        stream.write(struct.pack("<Q", waveforms))
        if header.version.minor >= 4:
            stream.write(struct.pack("<QI", first, len(header.evlrs)))


def _new_header(crs: str | None) -> Any:
    header = require("laspy").LasHeader(version="1.4", point_format=6)
    header.global_encoding.wkt = True  # required from point format 6 on
    if crs:
        header.add_crs(require("pyproj").CRS(crs))
    return header


def _declare(header: Any, file: PointFile) -> tuple[Columns, Any]:
    """The stored values by dimension, and the record of extra ones. A column that fits no dimension gets a new one."""
    laspy, descriptors = require("laspy"), las_extras.take_descriptors(header)
    las_extras.apply(header.point_format, descriptors)
    columns, needs_colours = _columns(file, list(header.point_format.extra_dimension_names))
    if needs_colours and header.point_format.id in _WITH_COLOUR:
        version = max(header.version, laspy.header.Version(1, 2))
        header.set_version_and_point_format(version, laspy.PointFormat(_WITH_COLOUR[header.point_format.id]))
        las_extras.apply(header.point_format, descriptors)

    dimensions = list(header.point_format.dimensions)[3:]
    taken = {dimension.name: _take(columns, dimension, header.point_format) for dimension in dimensions}
    placed = {name: values for name, values in taken.items() if values is not None}
    descriptors = [descriptor for descriptor in descriptors if descriptor.format_name() in placed]
    las_extras.apply(header.point_format, descriptors)
    new = renamed(numeric(columns), lambda name: plain_name(name)[:28], las_extras.reserved_names(header.point_format))
    descriptors += [las_extras.describe(name, column.dtype) for name, column in new.items()]
    return placed | new, las_extras.apply(header.point_format, descriptors)


def _columns(file: PointFile, extra_names: list[str]) -> tuple[Columns, bool]:
    """The columns under LAS's names, or the file's own, and whether the point format must have colours."""
    has_normals = normal_names(dict.fromkeys(extra_names, np.empty(0)))
    columns = under_names(file.columns, extra_names if has_normals else [*extra_names, *_NORMALS])
    channels = colour_names(columns)
    if set(channels) <= set(extra_names):
        return columns, False
    colours = [columns[name] for name in channels]
    if len(colours) != 3 or any(channel.dtype != np.uint16 for channel in colours):
        colours = list(np.asarray(file.colours).T * np.uint16(257))
    return without(columns, channels) | dict(zip(COLOURS, colours, strict=True)), True


def _take(columns: Columns, dimension: Any, point_format: Any) -> np.ndarray | None:
    """Remove this dimension's columns and return the values to store, if it has columns that it can hold."""
    names = [dimension.name]
    if dimension.num_elements > 1:
        empty = {other.name: np.empty((0, *other.dtype.shape)) for other in point_format.extra_dimensions}
        names = list(flattened(empty)[1][dimension.name])
    elif dimension.is_standard and dimension.name not in columns:
        names = [name for name in columns if key(name) == key(dimension.name)][:1]
    if not names or not all(name in columns and columns[name].dtype.kind in "biuf" for name in names):
        return None
    values = _stored(
        columns[names[0]] if len(names) == 1 else np.stack([columns[name] for name in names], 1), dimension
    )
    if values is not None:
        for name in names:
            del columns[name]
    return values


def _stored(values: np.ndarray, dimension: Any) -> np.ndarray | None:
    dtype = np.dtype(np.uint8) if dimension.dtype is None else dimension.dtype.base  # None: a field of a few bits
    if dimension.is_scaled:
        exact = (values - dimension.offsets) / dimension.scales
        values = exact.astype(dtype) if dtype.kind == "f" else np.rint(exact)
        if not np.allclose(values, exact, 1e-12, 1e-3, equal_nan=True):
            return None
    values = cast_if_exact(values, dtype)
    return values if values.dtype == dtype and (dimension.dtype is not None or values.max() <= dimension.max) else None
