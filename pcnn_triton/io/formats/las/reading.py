"""Reading the points, and the coordinate system that the records state."""

import contextlib
import struct
from pathlib import Path

import laspy
import numpy as np
import pyproj

from pcnn_triton.io.columns import flattened
from pcnn_triton.io.coordinates import stack_points
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.formats.las import extra_bytes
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
    points, (crs, units) = stack_points([np.asarray(records[axis]) for axis in "xyz"]), _system(header)
    return PointFile(points, columns, las_header=header, crs=crs, units=units)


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
