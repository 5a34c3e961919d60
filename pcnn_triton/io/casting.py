"""Which types and how many digits hold a column's values exactly."""

from collections.abc import Iterable

import numpy as np

from pcnn_triton.io.columns import Columns

_GLANCE = 64  # rows: usually enough to refute a guess about a whole column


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


def is_blank(values: np.ndarray) -> bool:
    """Whether every bit is zero."""
    return not np.count_nonzero(np.ascontiguousarray(values).view(np.uint8))


def are_same(columns: Iterable[np.ndarray], others: Iterable[np.ndarray]) -> bool:
    return all(
        np.array_equal(one, other) or (one.dtype.kind == other.dtype.kind == "f" and np.array_equal(one, other, True))
        for one, other in zip(columns, others, strict=True)
    )


def decimal_places(values: np.ndarray) -> int | None:
    """The fewest places that spell every value, if up to nine do."""
    for places in range(10):
        if all(np.array_equal(part.round(places), part, equal_nan=True) for part in (values[:_GLANCE], values)):
            return places
    return None
