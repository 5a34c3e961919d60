"""Names for the columns of a file that has none: from the user, or from the values where those leave no doubt."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pcnn_triton.io.columns import COLOURS, NORMALS, axes, picked, unused
from pcnn_triton.io.failures import FormatError, doubt

OPTION = "--columns (columns= in Python)"
_SAMPLE = 4096  # rows
_FAR, _EPOCH = 1e5, 1e8  # the least that a map's eastings are, and times counted from an epoch


def numbered(width: int) -> list[str]:
    return [f"column_{index + 1}" for index in range(width)]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with numbers for the blank ones and no two alike."""
    result: list[str] = []
    for name, number in zip(names, numbered(len(names)), strict=True):
        result.append(unused(name or number, result))
    return result


def name_as_given(given: Sequence[str], width: int) -> tuple[list[str], list[int]]:
    """Every column's name, which is blank where the user gave none, and where x, y and z are."""
    if found := picked(numbered(width), given):
        return ["xyz"[found.index(index)] if index in found else "" for index in range(width)], found
    if len(given) > width:
        raise FormatError(f"has {width} columns, but --columns names {len(given)}")
    found = [axis for axis in axes(given) if axis is not None]
    if len(found) < 3:
        raise FormatError(f"has no header with {', '.join(given)}, so --columns must have x, y and z among its names")
    return [*given, *[""] * (width - len(given))], found


def are_normals(vectors: np.ndarray) -> bool:
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    is_unit = abs(squares - 1) < 0.05
    # Real files have a few zero or NaN normals, but a column of zeros and ones is more likely a one-hot label.
    is_mostly_unit = 2 * is_unit.sum() > len(vectors) and is_unit.sum() >= 0.99 * (squares > 0).sum()
    return bool(is_mostly_unit and ((vectors != 0) & (vectors != 1)).any())


def _are_bytes(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and 1 < values.max() <= 255 and (values == np.floor(values)).all())


def name_by_content(table: Sequence[np.ndarray], is_leica: bool = False) -> list[str]:
    """The first three columns are the point. Normals and colours are named where only one place fits them."""
    names = ["x", "y", "z", *[""] * (len(table) - 3)]

    def places(fits: Callable[[np.ndarray], bool]) -> list[int]:
        is_free = [not name and column.dtype.kind in "iuf" for name, column in zip(names, table, strict=True)]
        starts = [start for start in range(3, len(table) - 2) if all(is_free[start : start + 3])]
        return [start for start in starts if fits(np.stack(table[start : start + 3]).T)]

    starts = places(are_normals)
    if len(starts) > 1:  # on a plane, a zero component can be swapped for a column of zeros
        starts = [start for start in starts if start % 3 == 0]
    if len(starts) == 1:
        names[starts[0] : starts[0] + 3] = NORMALS
    _refuse_false_point([column for name, column in zip(names, table, strict=True) if name not in NORMALS])

    starts = places(_are_bytes)
    is_leica = is_leica and 4 in starts and not names[3] and all(names[7:])
    if len(starts) > 1:  # a label or an alpha beside the colours has far fewer values than any of them
        kinds = [min(len(np.unique(_sample(column))) for column in table[start : start + 3]) for start in starts]
        starts = [starts[np.argmax(kinds)]] if max(kinds) >= 2 * sorted(kinds)[-2] else [4] * is_leica
    if is_leica and starts == [4]:
        names[3] = "intensity"
    if len(starts) == 1:
        names[starts[0] : starts[0] + 3] = COLOURS
    return names


def _sample(column: np.ndarray) -> np.ndarray:
    return column[:: len(column) // _SAMPLE + 1]


def _is_map_place_later(first: float, second: float, third: float) -> bool:
    """The third column is as large as a northing, which a height is only from the Earth's centre."""
    is_geocentric = 6.3e6 < math.hypot(first, second, third) < 6.5e6 and first > _FAR
    return min(second, third) > _FAR and third > second / 30 and not is_geocentric


def _refuse_false_point(table: list[np.ndarray]) -> None:
    """Tables often start with an id, a label, a pixel or a time, and then the point comes later."""
    table = [column for column in table if column.dtype.kind in "iuf"]
    if len(table) < 4:
        return
    samples = [_sample(column).astype(np.float64, copy=False) for column in table]
    is_whole = [not (np.floor(sample) < sample).any() for sample in samples]
    steps = np.diff(samples[0])
    if is_whole[0]:
        is_sorted = (steps > 0).all() or (steps < 0).all()
        is_dense = len(np.unique(samples[0])) == len(samples[0]) and np.ptp(samples[0]) < 4 * len(table[0])
        is_point_later = not any(is_whole[1:3]) or is_whole.count(False) >= 3
        is_in_doubt = is_point_later or (len(steps) > 3 and (is_sorted or is_dense))
    else:
        is_rising = (steps > 0).mean() > 0.5 and not any(is_whole[1:4])
        is_clock = samples[0][0] > _EPOCH or 0 < steps.max(initial=0) < 1.001 * steps.min(initial=np.inf)
        is_in_doubt = len(steps) > 8 and (steps >= 0).all() and (is_rising or is_clock)
    if is_in_doubt or _is_map_place_later(*(abs(np.median(sample)) for sample in samples[:3])):
        doubt(f"its first column may be an id or a time, not x; name the columns, as id,x,y,z, with {OPTION}")
