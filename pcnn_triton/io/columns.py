"""What columns mean, whatever a format calls them."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pcnn_triton.io.failures import FormatError

Columns = dict[str, np.ndarray]

NORMALS = ("nx", "ny", "nz")
COLOURS = ("red", "green", "blue")
_GLANCE = 64  # rows: usually enough to refute a guess about a whole column
_NORMAL_KEYS = (NORMALS, ("normalx", "normaly", "normalz"), ("normalsx", "normalsy", "normalsz"))
_COLOUR_KEYS = (COLOURS, ("r", "g", "b"), ("diffusered", "diffusegreen", "diffuseblue"), ("rf", "gf", "bf"))
_AXIS_PATTERNS = [  # for each axis, the most explicit first
    (axis, f"(pos|position|point|coord|coordinate|p)?{axis}(pos|coord|coordinate|m|cm|mm|ft)?", *words)
    for axis, *words in (
        ("x", "points0|e|east|easting", "lon|long|longitude"),
        ("y", "points1|n|north|northing", "lat|latitude"),
        ("z", "points2|h|height|elev|elevation|alt|altitude", "depth"),
    )
]


def key(name: str) -> str:
    """A name without its case, punctuation, bracketed unit, or the prefix that CloudCompare gives to scalars."""
    return re.sub(r"^scalar_|[(\[].*[)\]]|[\W_]", "", name.lower())


def unused(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def axes(names: Sequence[str]) -> list[int | None]:
    """Where x, y and z are among these names."""
    keys, found = [key(name) for name in names], []
    for patterns in _AXIS_PATTERNS:
        matches = ([index for index, word in enumerate(keys) if re.fullmatch(pattern, word)] for pattern in patterns)
        best = next(filter(None, matches), [])
        found.append([index for index in best if names[index] in ("x", "y", "z")] or best)
    if all(found) and (twice := next((best for best in found if len(best) > 1), None)):
        raise FormatError(f"columns {names[twice[0]]!r} and {names[twice[1]]!r} name the same axis; rename one")
    return [best[0] if best else None for best in found]


def stack_points(coordinates: Sequence[np.ndarray]) -> np.ndarray:
    points = np.empty((len(coordinates[0]), 3))
    for axis, values in enumerate(coordinates):
        points[:, axis] = values
    return points


def split_points(columns: Columns) -> tuple[np.ndarray, Columns]:
    """The coordinates, and copies of the other columns that do not hold on to the file's buffer."""
    names = list(columns)
    chosen = [names[index] for index in axes(names) if index is not None]
    if len(chosen) < 3:
        raise FormatError(f"has no columns named x, y and z, only {', '.join(names) or 'none'}")
    rest = {
        name: column.astype(column.dtype.newbyteorder("=")) for name, column in columns.items() if name not in chosen
    }
    return stack_points([columns[name] for name in chosen]), rest


def flattened(name: str, values: np.ndarray) -> Columns:
    """[N] as it is, and [N,K] as K columns."""
    return {name: values} if values.ndim == 1 else {f"{name}_{index}": column for index, column in enumerate(values.T)}


def _triple(columns: Columns, spellings: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    names = {key(name): name for name, column in columns.items() if column.dtype.kind in "iuf"}
    return next((tuple(names[word] for word in words) for words in spellings if names.keys() >= set(words)), ())


def normal_names(columns: Columns) -> tuple[str, ...]:
    return _triple(columns, _NORMAL_KEYS)


def colour_names(columns: Columns) -> tuple[str, ...]:
    """Three channels, or the one column into which PCL packs them."""
    return _triple(columns, (*_COLOUR_KEYS, ("rgb",), ("rgba",)))


def without(columns: Columns, names: Sequence[str]) -> Columns:
    return {name: column for name, column in columns.items() if name not in names}


def packed_colours(values: np.ndarray) -> np.ndarray:
    """0xAARRGGBB as uint32. PCL stores those bits as a float32, and prints them as an integer or as that float."""
    if values.dtype.kind in "iu":
        return values.astype(np.uint32)
    whole = cast_if_exact(values, np.uint32) if values.itemsize == 8 else values
    return whole if whole.dtype == np.uint32 else values.astype(np.float32).view(np.uint32)


def colour_bytes(columns: Columns) -> np.ndarray | None:
    """[N,3] uint8, from channels that are packed, bytes, 16-bit, or fractions."""
    channels = [columns[name] for name in colour_names(columns)]
    if not channels:
        return None
    if len(channels) == 1:
        packed = packed_colours(channels[0])
        return np.stack([(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)], 1)
    colours = np.stack(channels, 1)
    if colours.dtype == np.uint8:
        return colours
    if colours.dtype.kind == "f":
        colours = np.nan_to_num(colours, posinf=0, neginf=0)
        colours = np.rint(colours * 255 if colours.max() <= 1 else colours)
    # Many LAS files hold 8-bit colours in their 16-bit fields, so the type does not tell the depth.
    return (colours // 256 if colours.max() > 255 else colours).clip(0, np.int32(255)).astype(np.uint8)


def are_normals(vectors: np.ndarray) -> bool:
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    is_unit = abs(squares - 1) < 0.05
    # Real files have a few zero or NaN normals, but a column of zeros and ones is more likely a one-hot label.
    is_mostly_unit = 2 * is_unit.sum() > len(vectors) and is_unit.sum() >= 0.99 * (squares > 0).sum()
    return bool(is_mostly_unit and ((vectors != 0) & (vectors != 1)).any())


def _are_bytes(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and 1 < values.max() <= 255 and (values == np.floor(values)).all())


def name_by_content(extras: Sequence[np.ndarray]) -> Columns:
    """Names for the columns after x, y and z: normals and colours where only one place fits them, else numbers."""
    names = [f"column_{index + 4}" for index in range(len(extras))]
    is_free = [column.dtype.kind in "iuf" for column in extras]
    for role, fits in ((NORMALS, are_normals), (COLOURS, _are_bytes)):
        starts = [start for start in range(len(extras) - 2) if all(is_free[start : start + 3])]
        starts = [start for start in starts if fits(np.stack(extras[start : start + 3]).T)]
        if role is NORMALS and len(starts) > 1:  # on a plane, a zero component can be swapped for a column of zeros
            starts = [start for start in starts if start % 3 == 0]
        if len(starts) == 1:
            names[starts[0] : starts[0] + 3], is_free[starts[0] : starts[0] + 3] = role, [False] * 3
    return dict(zip(names, extras, strict=True))


def renamed(columns: Columns, spell: Callable[[str], str], reserved: Iterable[str]) -> Columns:
    """The columns under names that a format allows, none of them reserved and no two alike."""
    result: Columns = {}
    for name, column in columns.items():
        result[unused(spell(name), (*reserved, *result))] = column
    return result


def plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "column"


def numeric(columns: Columns, format_name: str) -> Columns:
    """The columns that a binary format can hold, in types that all of them have."""
    if text := [name for name, column in columns.items() if column.dtype.kind not in "biuf"]:
        warnings.warn(f"{format_name} cannot hold text, so {', '.join(text)} is left out; .csv keeps it", stacklevel=5)
    return {name: common_type(column) for name, column in without(columns, text).items()}


def common_type(column: np.ndarray) -> np.ndarray:
    """Viewers know no booleans or half floats, and few know 64-bit integers."""
    if column.dtype.kind in "iu" and column.itemsize == 8:
        return cast_if_exact(column, np.int32)
    return column.astype({"?": np.uint8, "e": np.float32}.get(column.dtype.char, column.dtype), copy=False)


def cast_if_exact(values: np.ndarray, dtype: np.typing.DTypeLike) -> np.ndarray:
    if values.dtype == dtype:
        return values
    for part in (values[:_GLANCE], values):
        with np.errstate(invalid="ignore", over="ignore"):
            cast = part.astype(dtype)
        if not ((is_same := cast == part).all() or (is_same | (np.isnan(cast) & np.isnan(part))).all()):
            return values
    return cast


def decimal_places(values: np.ndarray) -> int | None:
    """The fewest places that spell every value, if up to nine do."""
    for places in range(10):
        if all(np.array_equal(part.round(places), part, equal_nan=True) for part in (values[:_GLANCE], values)):
            return places
    return None
