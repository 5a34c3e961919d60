"""The coordinate system and the units that a file states."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pcnn_triton.errors import require
from pcnn_triton.io.columns import key


class Units(NamedTuple):
    """The length of one unit in metres, or None where the file does not state it. Degrees have no length.

    Example:
        >>> Units(horizontal=0.3048)
        Units(horizontal=0.3048, vertical=None)
    """

    horizontal: float | None = None
    vertical: float | None = None


UNSTATED = Units()
LONGITUDE_LATITUDE = "EPSG:4326"
_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"km|kilomet(er|re)s?": 1000.0,
    r"ft|feet|foot": 0.3048,
    r"ftus|usft|us ?(survey)? ?(ft|feet|foot)": 1200 / 3937,
    r"in|inch|inches": 0.0254,
}
_PROJECTED, _HORIZONTAL_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 3072, 3076, 4096, 4099  # GeoTIFF's keys


def system_of_names(names: Sequence[str]) -> tuple[str | None, Units]:
    """From the names of the x, y and z columns, such as `Longitude` or `Height (ft)`."""
    x, y, z = names
    is_geographic = bool(re.match("lon|lng", key(x)) and re.match("lat", key(y)))
    return LONGITUDE_LATITUDE if is_geographic else None, Units(None if is_geographic else _metres(x), _metres(z))


def _metres(name: str) -> float | None:
    unit = re.search(r"[(\[]\s*(.*?)\s*[)\]]\s*$|[_ /]([a-z]+)$", name.lower())
    word = (unit[1] or unit[2] or "") if unit else ""
    return next((metres for pattern, metres in _METRES.items() if re.fullmatch(pattern, word)), None)


def system_of_text(description: str) -> tuple[str | None, Units]:
    """From WKT or an authority's code. What PROJ does not understand states nothing."""
    pyproj = require("pyproj")
    try:
        axes = pyproj.CRS(description).axis_info
    except pyproj.exceptions.CRSError:
        return None, UNSTATED
    lengths = [axis for axis in axes if not re.search("degree|grad|radian", axis.unit_name.lower())]
    vertical = [axis.unit_conversion_factor for axis in lengths if axis.direction in ("up", "down", "geocentricZ")]
    horizontal = [axis.unit_conversion_factor for axis in lengths if axis.direction not in ("up", "down")]
    return description, Units(next(iter(horizontal), None), next(iter(vertical), None))


def system_of_las(header: Any) -> tuple[str | None, Units]:
    """From the WKT record or the GeoTIFF keys. Those state units apart from the system, and laspy skips them."""
    records = [record for record in (*header.vlrs, *(header.evlrs or ())) if record.user_id == "LASF_Projection"]
    if not records:
        return None, UNSTATED
    pyproj, crs, units = require("pyproj"), None, UNSTATED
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
    units = require("pyproj.database").get_units_map("EPSG", "linear").values() if code else ()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)


def is_refuted(crs: str | None, units: Units, points: np.ndarray) -> bool:
    """Some files claim longitude and latitude for coordinates that were projected since."""
    if crs is None or units.horizontal is not None:
        return False
    sample = abs(points[:: len(points) // 1000 + 1, :2])
    return bool(2 * (sample > (360, 90)).any(1).sum() > np.isfinite(sample).all(1).sum())
