"""Reading the points, and the coordinate system that the records state."""

import contextlib
import struct
from collections.abc import Iterable
from pathlib import Path

import laspy
import numpy as np
import pyproj

from pcnn_triton.io.casting import is_blank
from pcnn_triton.io.columns import Columns, blocks, flattened
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.formats.las import BLOCK, extra_bytes
from pcnn_triton.io.formats.las.laz import decompress
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import UNSTATED, Units, system_of_text

_PROJECTED, _HORIZONTAL_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 3072, 3076, 4096, 4099  # GeoTIFF's keys


def read(path: Path) -> PointFile:
    size = path.stat().st_size
    with extra_bytes.HidingRecords(path, _check_header(path, size)) as stream:
        reader = laspy.LasReader(stream)
        header = reader.header
        if not header.point_count:
            raise FormatError("holds no points")
        if descriptors := extra_bytes.take_descriptors(header):
            header.vlrs.append(extra_bytes.apply(header.point_format, descriptors))
        if header.are_points_compressed:
            batches = decompress(path, reader)
        else:
            end = header.start_of_first_evlr if header.number_of_evlrs else size
            check_count(header.point_count, (end - header.offset_to_point_data) // header.point_format.size, "points")
            batches = reader.chunk_iterator(BLOCK)
        points, arrays = _unpacked(batches, header)
        waveforms = header.start_of_waveform_data_packet_record
        if header.version.minor == 3 and header.offset_to_point_data < waveforms <= size - 60:
            stream.seek(waveforms)  # LAS 1.3 has this one extended record, which laspy skips
            header.evlrs = laspy.vlrs.vlrlist.VLRList.read_from(stream, 1, extended=True)
    crs, units = _system(header)
    return PointFile(points, flattened(arrays)[0], las_header=header, crs=crs, units=units)


def _unpacked(batches: Iterable[laspy.ScaleAwarePointRecord], header: laspy.LasHeader) -> tuple[np.ndarray, Columns]:
    """The points and the other dimensions. Zeros are not copied, so a dimension that is not in use takes no memory."""
    names = list(header.point_format.dimension_names)[3:]
    arrays: Columns = {}
    end = 0
    for records in (batch[rows] for batch in batches for rows in blocks(len(batch), BLOCK)):
        start, end = end, end + len(records)
        for name in names:
            values = np.ascontiguousarray(records[name])
            if start == 0:
                arrays[name] = np.zeros((header.point_count, *values.shape[1:]), values.dtype)
            if not is_blank(values):
                arrays[name][start:end] = values
        if start == 0:  # only now, since a header may promise more points than memory holds
            points = np.empty((header.point_count, 3))
        for axis, name in enumerate("xyz"):
            points[start:end, axis] = np.asarray(records[name])
    return points, arrays


def _check_header(path: Path, size: int) -> int:
    """Where the points start. laspy reads as many records as the header names, whether or not they are there."""
    with open(path, "rb") as stream:
        start = stream.read(247).ljust(247, b"\0")
        if not start.startswith(b"LASF"):
            raise FormatError("is not a LAS or LAZ file: it does not start with LASF")
        first_point, records = struct.unpack_from("<II", start, 96)
        end, extended = struct.unpack_from("<QI", start, 235) if start[25] >= 4 else (0, 0)
        end = end if extended else 0
        while extended and end <= size:
            stream.seek(end + 20)
            end, extended = end + 60 + int.from_bytes(stream.read(8), "little"), extended - 1
    if max(first_point, 54 * records, end, 227) > size:
        raise FormatError("is truncated: its header promises more than the file holds")
    return int(first_point)


def _system(header: laspy.LasHeader) -> tuple[str | None, Units]:
    """From the WKT record or the GeoTIFF keys. Those state units apart from the system, and laspy skips them."""
    records = [record for record in (*header.vlrs, *(header.evlrs or ())) if record.user_id == "LASF_Projection"]
    if not records:
        return None, UNSTATED
    crs, units = None, UNSTATED
    entries = [entry for record in records for entry in getattr(record, "geo_keys", ())]
    keys = {entry.id: entry.value_offset for entry in entries if entry.tiff_tag_location == 0}
    with contextlib.suppress(pyproj.exceptions.CRSError):
        system = header.parse_crs()
        has_wkt = any(getattr(record, "string", "") for record in records)
        # For a projection without a code, laspy returns the geographic system that it is based on.
        if system is not None and (has_wkt or not (system.is_geographic and keys.get(_PROJECTED))):
            crs, units = system_of_text(system.srs)
    horizontal = _epsg_unit(keys.get(_HORIZONTAL_UNIT)) if crs is None or units.horizontal else None
    vertical = _epsg_unit(keys.get(_VERTICAL_UNIT)) or units.vertical
    if vertical is None and _VERTICAL_SYSTEM in keys:
        vertical = system_of_text(f"EPSG:{keys[_VERTICAL_SYSTEM]}")[1].vertical
    return crs, Units(horizontal or units.horizontal, vertical)


def _epsg_unit(code: int | None) -> float | None:
    units = pyproj.database.get_units_map("EPSG", "linear").values() if code else ()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)
