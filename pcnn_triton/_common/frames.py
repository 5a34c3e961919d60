"""Frames in which all three axes have one unit, for coordinates that may be degrees, or feet beside metres."""

import dataclasses
from typing import Any

import numpy as np

from pcnn_triton.errors import InputError

_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "us-ft": 1200 / 3937, "in": 0.0254}
_DEGREE = "degree"
_SAMPLE = 4096
_DISTORTED = 0.01  # a projection's error in scale that is worth undoing


@dataclasses.dataclass(frozen=True)
class Frame:
    """Coordinates that are lengths, each axis with its own scale."""

    scales: tuple[float, float, float] = (1.0, 1.0, 1.0)
    description: str = ""  # of what was chosen, if anything was
    metres: float = 1.0  # in the frame's unit, if that is known

    def place(self, points: np.ndarray) -> np.ndarray:
        """The points in this frame."""
        return points if self.scales == (1, 1, 1) else points * self.scales

    def restore(self, normals: np.ndarray, points: np.ndarray) -> np.ndarray:
        """This frame's normals along the axes of the original `points`."""
        return normals

    def displace(self, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The original `points`, moved by short vectors of this frame."""
        return points + shifts / self.scales


@dataclasses.dataclass(frozen=True, kw_only=True)
class TangentFrame(Frame):
    """East, north and up at one place, for longitude, latitude and height. The scales give radians and metres."""

    ellipsoid: Any
    axes: np.ndarray  # [3,3]: rows in the Earth's own frame

    def place(self, points: np.ndarray) -> np.ndarray:
        import pyproj

        shape = f"+a={self.ellipsoid.semi_major_metre} +b={self.ellipsoid.semi_minor_metre}"
        to_earth = pyproj.Transformer.from_pipeline(f"+proj=cart {shape}")
        longitudes, latitudes, heights = super().place(points).T
        placed = np.stack(to_earth.transform(longitudes, latitudes, heights, radians=True), -1)
        with np.errstate(invalid="ignore"):  # a latitude beyond the poles is nowhere
            return placed @ self.axes.T

    def restore(self, normals: np.ndarray, points: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            own_axes = _east_north_up(*super().place(points).T[:2])
        return np.einsum("ijn,nj->ni", own_axes, normals @ self.axes).astype(np.float32)

    def displace(self, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        _, latitudes, heights = super().place(points).T
        major, minor = self.ellipsoid.semi_major_metre, self.ellipsoid.semi_minor_metre
        with np.errstate(invalid="ignore"):
            across = major**2 / np.hypot(major * np.cos(latitudes), minor * np.sin(latitudes))  # radii of curvature
            along = across**3 * minor**2 / major**4
            per_unit = (across + heights) * np.cos(latitudes), along + heights, np.ones_like(heights)
        return super().displace(points, self.restore(shifts, points) / np.stack(per_unit, 1))


def choose_frame(
    points: np.ndarray,
    units: str | None = None,
    crs: str | None = None,
    stated: tuple[float | None, float | None] = (None, None),
) -> Frame:
    """The frame for `[N,3]` points: by the caller's `units`, or else by a file's system and its units in metres."""
    rows = np.flatnonzero(np.isfinite(points).all(1))
    sample = points[rows[:: len(rows) // _SAMPLE + 1]]
    system = None if crs is None else _system(crs)
    across, upward = stated
    is_geographic = system is not None and system.is_geographic
    if units is not None:
        across, upward = _parsed(units)
        is_geographic = across is None
    if not len(sample):
        return Frame()
    if is_geographic:
        return _tangent_frame(sample, system, upward or 1.0)
    if across is None and _could_be_degrees(sample):
        raise InputError(
            "x and y could be longitude and latitude: add --units degree,m if they are, or --units m if they are "
            "lengths like z (units= in Python)"
        )
    return _scaled_frame(sample, system, across, upward)


def _system(crs: str) -> Any:
    import pyproj

    return pyproj.CRS(crs)


def _parsed(units: str) -> tuple[float | None, float]:
    """The metres in a unit of x and y, which is None for degrees, and in a unit of z."""
    across, _, upward = units.lower().replace(" ", "").partition(",")
    upward = upward or ("m" if across == _DEGREE else across)
    if across not in (_DEGREE, *_METRES) or upward not in _METRES:
        names = ", ".join(_METRES)
        raise InputError(f"units must be like degree,m or m,ft or m, with lengths among {names}, but got {units!r}")
    return _METRES.get(across), _METRES[upward]


def _could_be_degrees(sample: np.ndarray) -> bool:
    """Read as lengths, a survey in degrees is an upright needle far from the origin."""
    tail = round(0.02 * (len(sample) - 1))  # np.quantile would take a sixth of a data set's first load
    low, middle, high = np.sort(sample.T)[:, [tail, len(sample) // 2, -1 - tail]].T
    width, height, place = (high - low)[:2].max(), high[2] - low[2], np.abs(middle[:2])
    is_on_earth = place.max() <= 360 and place.min() <= 90  # in either order
    is_needle = height > width * (5 if width < 0.02 else 200)  # a lamp post in metres is neither so thin nor so tall
    return bool(is_on_earth and is_needle and place.max() > 10 * width > 0)


def _tangent_frame(sample: np.ndarray, system: Any, upward: float) -> Frame:
    if system is None or not system.is_geographic:
        system = _system("EPSG:4326")
    radians = system.axis_info[0].unit_conversion_factor
    longitudes, latitudes = radians * sample[:, :2].T
    if np.median(np.abs(latitudes)) > np.pi / 2:
        raise InputError("y is beyond 90, so it is no latitude; if that comes first, add --columns lat,lon,z")
    centre = np.arctan2(np.median(np.sin(longitudes)), np.median(np.cos(longitudes))), np.median(latitudes)
    description = f"x and y as longitude and latitude, and z in {_name(upward)}; normals are east, north and up"
    return TangentFrame(
        (radians, radians, upward), description, ellipsoid=system.ellipsoid, axes=_east_north_up(*centre)
    )


def _east_north_up(longitudes: Any, latitudes: Any) -> np.ndarray:
    """`[3,3,...]` unit vectors, from radians."""
    east = np.stack([-np.sin(longitudes), np.cos(longitudes), np.zeros_like(longitudes)])
    up = np.stack([np.cos(longitudes) * np.cos(latitudes), np.sin(longitudes) * np.cos(latitudes), np.sin(latitudes)])
    return np.stack([east, np.cross(up, east, axis=0), up])


def _scaled_frame(sample: np.ndarray, system: Any, across: float | None, upward: float | None) -> Frame:
    """Where only one unit is known, all three axes have it."""
    across, upward = across or upward, upward or across
    if across is None or upward is None:
        return Frame()
    x, y = _true_scales(system, np.median(sample[:, :2], axis=0))
    description = ("x, y" if across == upward else f"x and y in {_name(across)},") + f" and z in {_name(upward)}"
    if (x, y) != (1, 1):
        description += f"; the projection's lengths are multiplied by {x:.3f} and {y:.3f}"
    return Frame((x * across / upward, y * across / upward, 1.0), description, upward)


def _true_scales(system: Any, centre: np.ndarray) -> tuple[float, float]:
    """A length on the ground over its length on the map, along x and y. Web Mercator doubles both at 60° north."""
    if system is None or not system.is_projected:
        return 1.0, 1.0
    import pyproj

    geodetic = system.geodetic_crs
    to_angles = pyproj.Transformer.from_crs(system, geodetic, always_xy=True)
    angles = np.array(to_angles.transform(centre[0] + np.array([0, 1, 0]), centre[1] + np.array([0, 0, 1])))
    longitudes, latitudes = np.degrees(angles * geodetic.axis_info[0].unit_conversion_factor)
    lengths = system.get_geod().inv(longitudes[[0, 0]], latitudes[[0, 0]], longitudes[1:], latitudes[1:])[2]
    x, y = scales = lengths / system.axis_info[0].unit_conversion_factor
    is_distorted = np.isfinite(scales).all() and np.abs(scales - 1).max() > _DISTORTED
    return (float(x), float(y)) if is_distorted else (1.0, 1.0)


def _name(metres: float) -> str:
    return next((name for name, size in _METRES.items() if abs(size / metres - 1) < 1e-7), f"units of {metres:g} m")
