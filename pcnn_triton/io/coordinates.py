"""Which columns are the point: by their names, by the user's word, or by values that leave no doubt."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from pcnn_triton.io.appearance import COLOURS, NORMALS
from pcnn_triton.io.columns import Columns, blocks, key, thinned, unused
from pcnn_triton.io.failures import FormatError, doubt

OPTION = "--columns (columns= in Python)"
_FAR, _EPOCH = 1e5, 1e8  # the least that a map's eastings are, and times counted from an epoch


_UNIT = "(m|cm|mm|ft|usft|feet|deg|degrees)"
_AXIS_PATTERNS = [  # for each axis, the most explicit first
    (axis, f"(pos|position|point|coord|coordinate|p)?{axis}(pos|coord|coordinate)?", *words)
    for axis, *words in (
        ("x", "points0|e|east|easting", "lon|lng|long|longitude"),
        ("y", "points1|n|north|northing", "lat|latitude"),
        ("z", "points2|h|height|elev|elevation|alt|altitude", "depth"),
    )
]


def axes(names: Sequence[str]) -> list[int | None]:
    """Where x, y and z are among these names."""
    keys = [key(re.sub(rf"[_ ]{_UNIT}$|(?<=^[xyz]){_UNIT}$", "", name.lower())) for name in names]
    matches = [
        [[index for index, word in enumerate(keys) if re.fullmatch(pattern, word)] for pattern in patterns]
        for patterns in _AXIS_PATTERNS
    ]
    # x and y of one kind come first, so that a count called n is not the partner of a longitude.
    pairs = [(x, y) for x, y in zip(matches[0], matches[1], strict=True) if x and y]
    x, y, z = (next(filter(None, axis), []) for axis in matches)
    found = [[at for at in best if names[at] in ("x", "y", "z")] or best for best in (*next(iter(pairs), (x, y)), z)]
    if all(found) and (twice := next((best for best in found if len(best) > 1), None)):
        both = f"{names[twice[0]]!r} and {names[twice[1]]!r}"
        raise FormatError(f"columns {both} name the same axis; choose x, y and z with --columns")
    return [best[0] if best else None for best in found]


def picked(names: Sequence[str], given: Sequence[str] | None) -> list[int]:
    """Where the three given names are among these, in any letter case, or nothing if they are not."""
    if given is None or len(given) != 3:
        return []
    for spell in (str, lambda name: name.lower().replace(" ", ""), key):
        spelt = [spell(name) for name in names]
        if all(spelt.count(spell(name)) == 1 for name in given):
            return [spelt.index(spell(name)) for name in given]
    return []


def stack_points(coordinates: Sequence[np.ndarray]) -> np.ndarray:
    points = np.empty((len(coordinates[0]), 3))
    for rows in blocks(len(points)):
        for axis, values in enumerate(coordinates):
            points[rows, axis] = values[rows]
    return points


def split_points(columns: Columns, given: Sequence[str] | None = None) -> tuple[np.ndarray, Columns, tuple[str, ...]]:
    """The coordinates, copies of the other columns that do not hold on to the file's buffer, and the axes' names."""
    names = list(columns)
    chosen = tuple(names[index] for index in picked(names, given) or axes(names) if index is not None)
    if len(chosen) < 3:
        held = ", ".join(names) or "none"
        raise FormatError(f"has no columns named x, y and z, only {held}; choose three with --columns")
    rest = {
        name: column.astype(column.dtype.newbyteorder("=")) for name, column in columns.items() if name not in chosen
    }
    return stack_points([columns[name] for name in chosen]), rest, chosen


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
    leica_starts = [4] if is_leica and 4 in starts and not names[3] and all(names[7:]) else []
    if len(starts) > 1:  # a label or an alpha beside the colours has far fewer values than any of them
        kinds = [min(len(np.unique(thinned(column))) for column in table[start : start + 3]) for start in starts]
        starts = [starts[np.argmax(kinds)]] if max(kinds) >= 2 * sorted(kinds)[-2] else leica_starts
    if starts == leica_starts == [4]:
        names[3] = "intensity"
    if len(starts) == 1:
        names[starts[0] : starts[0] + 3] = COLOURS
    return names


def _is_map_place_later(first: float, second: float, third: float) -> bool:
    """The third column is as large as a northing, which a height is only from the Earth's centre."""
    is_geocentric = 6.3e6 < math.hypot(first, second, third) < 6.5e6 and first > _FAR
    return min(second, third) > _FAR and third > second / 30 and not is_geocentric


def _refuse_false_point(table: list[np.ndarray]) -> None:
    """Tables often start with an id, a label, a pixel or a time, and then the point comes later."""
    table = [column for column in table if column.dtype.kind in "iuf"]
    if len(table) < 4:
        return
    samples = [thinned(column).astype(np.float64, copy=False) for column in table]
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
