"""Writing LAS. One that was read keeps its point format, its steps and its records."""

import copy
import struct
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from laspy.vlrs.vlrlist import VLRList
from pyproj import CRS

from pcnn_triton.io.appearance import COLOURS, colour_names, normal_names, under_names
from pcnn_triton.io.casting import cast_if_exact, is_blank, numeric
from pcnn_triton.io.columns import Columns, blocks, flattened, key, plain_name, renamed, without
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.formats.las import BATCH, BLOCK, extra_bytes
from pcnn_triton.io.formats.las.grid import Axis, grid
from pcnn_triton.io.point_file import PointFile

_NORMALS = ("NormalX", "NormalY", "NormalZ")
_WITH_COLOUR = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}  # point formats
_WAVEFORMS = 65535  # their record's id
_WAVEFORM_POINTER = 227  # its place in the header


def check(file: PointFile) -> list[Axis]:
    """Raise unless LAS can hold the points and their classes, and return the points' steps."""
    if file.las_header and "classification" in file.columns:
        point_format, codes = file.las_header.point_format, file.columns["classification"]
        dimension = point_format.dimension_by_name("classification")
        if codes.dtype.kind not in "biuf" or _stored(codes, dimension) is None:
            wrong = next(code for code in np.unique(codes).tolist() if code not in range(int(dimension.max) + 1))
            holds = f"point format {point_format.id} holds classification codes from 0 to {dimension.max}"
            raise FormatError(f"LAS {holds}, not {wrong!r}; use other codes, or write .ply")
    return grid(file.points, file.las_header)


def write(path: Path, file: PointFile) -> list[str]:
    is_compressed = path.suffix.lower() == ".laz"
    axes = check(file)
    header = copy.deepcopy(file.las_header) if file.las_header else _new_header(file.crs)
    header.scales, header.offsets = np.array([axis.scale for axis in axes]), np.array([axis.offset for axis in axes])
    header.version = max(header.version, laspy.header.Version(1, 1))  # laspy reads 1.0 but does not write it
    # A cloud-optimised file's index describes chunks that rewriting does not keep.
    for records in filter(None, (header.vlrs, header.evlrs)):
        records[:] = [record for record in records if record.user_id != "copc"]
    columns, described = _declare(header, file)

    if not file.las_header:
        columns = dict.fromkeys(("return_number", "number_of_returns"), np.ones(len(file.points), np.uint8)) | columns
    if is_compressed and header.point_format.id in (9, 10) and np.ptp(columns.get("scanner_channel", 0)):
        raise FormatError("lazrs, which compresses LAZ, damages the wave packets of several channels; write .las")
    if described.extra_bytes_structs:
        header.vlrs.append(extra_bytes.sealed(described, columns))
    # Names in the header are often not ASCII, and their bytes are passed on as they are.
    with (
        open(path, "wb+") as stream,
        laspy.LasWriter(stream, header, is_compressed, encoding_errors="ignore") as writer,
    ):
        for rows in blocks(len(file.points), BATCH if is_compressed else BLOCK):
            batch = {name: values[rows] for name, values in columns.items()}
            writer.write_points(_packed(header, axes, file.points[rows], batch))
    if header.evlrs:
        _append_records(path, header.evlrs, header.version.minor)
    rounded = [axis.scale for axis in axes if axis.is_rounded]
    return [f"coordinates' digits beyond steps of {max(rounded):g}"] if rounded else []


def _packed(header: laspy.LasHeader, axes: list[Axis], points: np.ndarray, columns: Columns) -> laspy.PackedPointRecord:
    batch = laspy.PackedPointRecord.zeros(len(points), header.point_format)
    for rows in blocks(len(points), BLOCK):
        records = batch[rows]
        for name, axis, values in zip("XYZ", axes, points[rows].T, strict=True):
            records.array[name] = np.rint(axis.steps(values))
        for name, values in columns.items():
            if not is_blank(values[rows]):
                (records.array if name in records.array.dtype.names else records)[name] = values[rows]
    return batch


def _append_records(path: Path, records: VLRList, minor_version: int) -> None:
    """Extended records. laspy writes none for LAS 1.3, and leaves the pointer to the waveforms where it was."""
    with open(path, "rb+") as stream:
        first, waveforms = stream.seek(0, 2), 0
        for record in records:
            waveforms = stream.tell() if (record.user_id, record.record_id) == ("LASF_Spec", _WAVEFORMS) else waveforms
            VLRList([record]).write_to(stream, as_extended=True, encoding_errors="ignore")
        stream.seek(_WAVEFORM_POINTER)
        stream.write(struct.pack("<Q", waveforms))
        if minor_version >= 4:
            stream.write(struct.pack("<QI", first, len(records)))


def _new_header(crs: str | None) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.global_encoding.wkt = True  # required from point format 6 on
    if crs:
        header.add_crs(CRS(crs))
    return header


def _declare(header: laspy.LasHeader, file: PointFile) -> tuple[Columns, Any]:
    """The stored values by dimension, and the record of extra ones. A column that fits no dimension gets a new one."""
    descriptors = extra_bytes.take_descriptors(header)
    extra_bytes.apply(header.point_format, descriptors)
    columns, needs_colours = _columns(file, list(header.point_format.extra_dimension_names))
    if needs_colours and header.point_format.id in _WITH_COLOUR:
        version = max(header.version, laspy.header.Version(1, 2))
        header.set_version_and_point_format(version, laspy.PointFormat(_WITH_COLOUR[header.point_format.id]))
        extra_bytes.apply(header.point_format, descriptors)

    dimensions = list(header.point_format.dimensions)[3:]
    taken = {dimension.name: _take(columns, dimension, header.point_format) for dimension in dimensions}
    placed = {name: values for name, values in taken.items() if values is not None}
    descriptors = [descriptor for descriptor in descriptors if descriptor.format_name() in placed]
    extra_bytes.apply(header.point_format, descriptors)
    new = renamed(numeric(columns), lambda name: plain_name(name)[:28], extra_bytes.reserved_names(header.point_format))
    descriptors += [extra_bytes.describe(name, column.dtype) for name, column in new.items()]
    return placed | new, extra_bytes.apply(header.point_format, descriptors)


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


def _take(columns: Columns, dimension: laspy.DimensionInfo, point_format: laspy.PointFormat) -> np.ndarray | None:
    """Remove this dimension's columns and return the values to store, if it has columns that it can hold."""
    names = [dimension.name]
    if dimension.num_elements > 1:
        empty = {other.name: np.empty((0, *np.dtype(other.dtype).shape)) for other in point_format.extra_dimensions}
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


def _stored(values: np.ndarray, dimension: laspy.DimensionInfo) -> np.ndarray | None:
    dtype = np.dtype(np.uint8) if dimension.dtype is None else dimension.dtype.base  # None: a field of a few bits
    if dimension.is_scaled:
        exact = (values - dimension.offsets) / dimension.scales
        values = exact.astype(dtype) if dtype.kind == "f" else np.rint(exact)
        if not np.allclose(values, exact, 1e-12, 1e-3, equal_nan=True):
            return None
    values = cast_if_exact(values, dtype)
    return values if values.dtype == dtype and (dimension.dtype is not None or values.max() <= dimension.max) else None
