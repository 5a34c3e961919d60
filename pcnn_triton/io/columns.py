"""What columns mean, whatever a format calls them."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pcnn_triton.io.failures import FormatError

Columns = dict[str, np.ndarray]
Fields = dict[str, tuple[str, ...]]  # for each field or array of a file, the columns that it became

NORMALS = ("nx", "ny", "nz")
COLOURS = ("red", "green", "blue")
_GLANCE = 64  # rows: usually enough to refute a guess about a whole column
_CHUNK = 2**14  # rows: interleaving is faster within the cache
_NORMAL_KEYS = (NORMALS, ("normalx", "normaly", "normalz"), ("normalsx", "normalsy", "normalsz"))
_COLOUR_KEYS = (COLOURS, ("r", "g", "b"), ("diffusered", "diffusegreen", "diffuseblue"), ("rf", "gf", "bf"))
_UNIT = "(m|cm|mm|ft|usft|feet|deg|degrees)"
_AXIS_PATTERNS = [  # for each axis, the most explicit first
    (axis, f"(pos|position|point|coord|coordinate|p)?{axis}(pos|coord|coordinate)?", *words)
    for axis, *words in (
        ("x", "points0|e|east|easting", "lon|lng|long|longitude"),
        ("y", "points1|n|north|northing", "lat|latitude"),
        ("z", "points2|h|height|elev|elevation|alt|altitude", "depth"),
    )
]


@functools.lru_cache(1024)
def key(name: str) -> str:
    """A name without its case, punctuation, bracketed unit, or the prefix that CloudCompare gives to scalars."""
    return re.sub(r"^scalar_|[(\[].*[)\]]|[\W_]", "", name.lower())


def unused(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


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
    for start in range(0, len(points), _CHUNK):
        for axis, values in enumerate(coordinates):
            points[start : start + _CHUNK, axis] = values[start : start + _CHUNK]
    return points


def split_points(columns: Columns, given: Sequence[str] | None = None) -> tuple[np.ndarray, Columns, tuple[str, ...]]:
    """The coordinates, copies of the other columns that do not hold on to the file's buffer, and the axes' names."""
    names = list(columns)
    chosen = tuple(names[index] for index in picked(names, given) or axes(names) if index is not None)
    if len(chosen) < 3:
        held = ", ".join(names) or "none"
        raise FormatError(f"has no columns named x, y and z, only {held}; choose three with --columns")
    rest = {name: column.astype(native(column.dtype)) for name, column in columns.items() if name not in chosen}
    return stack_points([columns[name] for name in chosen]), rest, chosen


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def flattened(arrays: dict[str, np.ndarray]) -> tuple[Columns, Fields]:
    """Each [N] array as it is, and each [N,K] as K columns."""
    columns: Columns = {}
    fields: Fields = {}
    for name, values in arrays.items():
        if values.ndim == 1:
            fields[name] = (name,)
        else:
            names = (f"{name}_{index}" for index in range(values.shape[1]))
            fields[name] = tuple(unused(part, arrays) if part in arrays else part for part in names)
        columns |= dict(zip(fields[name], [values] if values.ndim == 1 else values.T, strict=True))
    return columns, fields


def _triple(columns: Columns, spellings: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    names = {key(name): name for name, column in columns.items() if column.dtype.kind in "iuf"}
    return next((tuple(names[word] for word in words) for words in spellings if names.keys() >= set(words)), ())


def normal_names(columns: Columns) -> tuple[str, ...]:
    return _triple(columns, _NORMAL_KEYS)


def colour_names(columns: Columns) -> tuple[str, ...]:
    """Three channels, or the one column into which PCL packs them."""
    return _triple(columns, (*_COLOUR_KEYS, ("rgb",), ("rgba",)))


def under_names(columns: Columns, names: Iterable[str]) -> Columns:
    """The columns, with normals and colours spelt as they are among these names."""
    theirs = dict.fromkeys(names, np.empty(0))
    spellings: dict[str, str] = {}
    for find in (normal_names, colour_names):
        ours, wanted = find(columns), find(theirs)
        if len(ours) == len(wanted) and not columns.keys() & set(wanted):
            spellings |= dict(zip(ours, wanted, strict=True))
    return {spellings.get(name, name): column for name, column in columns.items()}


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
    full = _full_colour(colours)
    return (np.rint(colours * 255) if full == 1 else colours // ((full + 1) // 256)).clip(0, np.int32(255)).astype("u1")


def _full_colour(colours: np.ndarray) -> int:
    """The value of white. Many LAS files hold 8 or 12 bits in their 16, so the type does not tell it."""
    sample, top = colours[:: len(colours) // 4096 + 1], colours.max()
    if colours.dtype.kind == "f":
        if top <= 1 or ((sample % 1).any() and np.median(sample[sample > 0]) <= 1) or top < 2:
            return 1  # highlights may exceed it
        top = np.floor(top * 0.9)
    if top <= 255:
        return 255
    is_widened = not (sample % 257).any() or not (sample % 256).any()
    return 4095 if top <= 4095 and not is_widened else 65535


def fit_in_bytes(columns: Columns) -> bool:
    """Whether `colour_bytes` keeps all that the colours hold."""
    channels = [columns[name][:: len(columns[name]) // 4096 + 1] for name in colour_names(columns)]
    if len(channels) != 3 or all(channel.dtype == np.uint8 for channel in channels):
        return True
    colours = np.stack(channels, 1).astype(np.float64)
    return any(
        bool(((abs(steps - np.rint(steps)) < 0.02) & (steps < 255.5)).all())
        for steps in (colours * 255, colours, colours / 256, colours / 257)
    )


def renamed(columns: Columns, spell: Callable[[str], str], reserved: Iterable[str]) -> Columns:
    """The columns under names that a format allows, none of them reserved and no two alike."""
    result: Columns = {}
    for name, column in columns.items():
        result[unused(spell(name), (*reserved, *result))] = column
    return result


def plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "column"


def numeric(columns: Columns) -> Columns:
    """The columns that a binary format can hold, in types that all of them have."""
    return {name: common_type(column) for name, column in columns.items() if column.dtype.kind in "biuf"}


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
