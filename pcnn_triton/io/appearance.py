"""Normals and colours, whatever a format calls them and however it stores them."""

from collections.abc import Iterable

import numpy as np

from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.columns import Columns, key, thinned

NORMALS = ("nx", "ny", "nz")
COLOURS = ("red", "green", "blue")
_NORMAL_KEYS = (NORMALS, ("normalx", "normaly", "normalz"), ("normalsx", "normalsy", "normalsz"))
_COLOUR_KEYS = (COLOURS, ("r", "g", "b"), ("diffusered", "diffusegreen", "diffuseblue"), ("rf", "gf", "bf"))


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
    sample, top = thinned(colours), colours.max()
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
    channels = [thinned(columns[name]) for name in colour_names(columns)]
    if len(channels) != 3 or all(channel.dtype == np.uint8 for channel in channels):
        return True
    colours = np.stack(channels, 1).astype(np.float64)
    return any(
        bool(((abs(steps - np.rint(steps)) < 0.02) & (steps < 255.5)).all())
        for steps in (colours * 255, colours, colours / 256, colours / 257)
    )
