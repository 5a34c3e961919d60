"""LAS stores coordinates as 32-bit steps from an offset. This chooses steps on which no point moves, if any."""

from typing import Any, NamedTuple

import numpy as np

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.io.casting import decimal_places
from pcnn_triton.io.columns import blocks, thinned
from pcnn_triton.io.failures import FormatError

_MOST_STEPS = 2**32 - 4
_MEASURED_PLACES = 4  # up to this many decimal places are a measurement's own, and are never rounded
_RESOLUTION = 1e-6  # of the cloud's size: the coarsest step for coordinates that have more places than fit


class Axis(NamedTuple):
    scale: float
    offset: float
    is_rounded: bool = False

    def steps(self, values: np.ndarray) -> np.ndarray:
        """Not yet rounded."""
        return (values - self.offset) / self.scale


def grid(points: np.ndarray, header: Any = None) -> list[Axis]:
    """For each axis, the header's steps if the points lie on them, or else new ones."""
    if not np.isfinite(points).all():
        rows = np.flatnonzero(~np.isfinite(points).all(1))
        cause = f"the {len(rows):,} rows that are not finite, from row {rows[0] + 1:,} on"
        raise FormatError(f"LAS cannot hold {cause}; write .ply or .pcd")
    axes = []
    for index, values in enumerate(points.T):
        axis = Axis(header.scales[index], header.offsets[index]) if header else None
        if axis is None or not all(_holds(axis, values[rows]) for rows in blocks(len(values))):
            axis = _new_axis(points, index, np.ascontiguousarray(values))
        axes.append(axis)
    return axes


def _holds(axis: Axis, values: np.ndarray) -> bool:
    exact = axis.steps(values)
    steps = np.rint(exact)
    exact -= steps
    noise = 1e-3 + 4 * np.spacing(abs(axis.offset) + 2**31 * axis.scale) / axis.scale
    return bool(steps.min() >= -(2**31) and steps.max() < 2**31 and max(exact.max(), -exact.min()) <= noise)


def _new_axis(points: np.ndarray, index: int, values: np.ndarray) -> Axis:
    """Steps of the values' own last decimal place, or else the finest power of ten that 32 bits allow."""
    low, high, own = float(values.min()), float(values.max()), decimal_places(values)
    finest = int(np.floor(np.log10(_MOST_STEPS / 2) - np.log10(max(high / 2 - low / 2, 1e-9))))
    if own is None or own > finest:
        size, step = _size(points, index), 10.0**-finest
        is_stretched = step > 10.0**-_MEASURED_PLACES and high - low > 10 * size
        if (own is not None and own <= _MEASURED_PLACES) or (size and (step > _RESOLUTION * size or is_stretched)):
            row = int(abs(values - np.median(values)).argmax())
            cause = f"row {row + 1:,} lies so far out ({'xyz'[index]} = {values[row]:.10g})"
            raise FormatError(f"{cause} that LAS would move the other points; remove it, or write .ply")
    places = finest if own is None else min(max(own, 3), finest)
    scale, middle = 10.0**-places, low / 2 + high / 2
    has_room = (high - low + 2) / scale < _MOST_STEPS
    offset = round(middle, min(places, 0) if has_room else places)
    return Axis(scale, offset, own is None or own > finest)


def _size(points: np.ndarray, index: int) -> float:
    """How large the cloud is without its stray rows. For x and y, which may be degrees, heights do not count."""
    sample = thinned(points, 1000)
    sample = sample[group_rows(sample)[0]]
    spreads = 4 * np.median(abs(sample - np.median(sample, 0)), 0)
    return float(spreads[: max(index + 1, 2)].max())
