"""The coordinate system and the units that a file states."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcnn_triton.io.columns import key, thinned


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
    import pyproj

    try:
        axes = pyproj.CRS(description).axis_info
    except pyproj.exceptions.CRSError:
        return None, UNSTATED
    lengths = [axis for axis in axes if not re.search("degree|grad|radian", axis.unit_name.lower())]
    vertical = [axis.unit_conversion_factor for axis in lengths if axis.direction in ("up", "down", "geocentricZ")]
    horizontal = [axis.unit_conversion_factor for axis in lengths if axis.direction not in ("up", "down")]
    return description, Units(next(iter(horizontal), None), next(iter(vertical), None))


def is_refuted(crs: str | None, units: Units, points: np.ndarray) -> bool:
    """Some files claim longitude and latitude for coordinates that were projected since."""
    if crs is None or units.horizontal is not None:
        return False
    sample = abs(thinned(points, 1000)[:, :2])
    return bool(2 * (sample > (360, 90)).any(1).sum() > np.isfinite(sample).all(1).sum())
