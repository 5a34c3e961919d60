"""A file's columns, and their names."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

Columns = dict[str, np.ndarray]
Fields = dict[str, tuple[str, ...]]  # for each field or array of a file, the columns that it became


@functools.lru_cache(1024)
def key(name: str) -> str:
    """A name without its case, punctuation, bracketed unit, or the prefix that CloudCompare gives to scalars."""
    return re.sub(r"^scalar_|[(\[].*[)\]]|[\W_]", "", name.lower())


def find_column(columns: Columns, name: str) -> str | None:
    """The column of this name, in this spelling or else in any other."""
    return name if name in columns else {key(other): other for other in columns}.get(key(name))


def unused(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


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


def without(columns: Columns, names: Sequence[str]) -> Columns:
    return {name: column for name, column in columns.items() if name not in names}


def renamed(columns: Columns, spell: Callable[[str], str], reserved: Iterable[str]) -> Columns:
    """The columns under names that a format allows, none of them reserved and no two alike."""
    result: Columns = {}
    for name, column in columns.items():
        result[unused(spell(name), (*reserved, *result))] = column
    return result


def plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "column"


def blocks(count: int, size: int = 2**14) -> Iterator[slice]:
    """Rows in runs that fit the processor's cache, where interleaving columns is several times faster."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def thinned(rows: np.ndarray, most: int = 4096) -> np.ndarray:
    """Up to `most` rows, evenly spaced: enough to judge all of them by."""
    return rows[:: len(rows) // most + 1]
