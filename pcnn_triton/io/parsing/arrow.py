"""Numbers to and from text through Arrow, which parses twice as fast as NumPy and prints five times as fast."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

_BLOCK = 2**20  # bytes
_BATCH = 8192  # rows
MISSING = (
    *("NA", "N/A", "n/a", "null", "NULL", "None"),
    *("#N/A", "#VALUE!", "#DIV/0!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),  # spreadsheets
    *("1.#QNAN", "-1.#QNAN", "1.#IND", "-1.#IND"),  # old Windows programs
)


def read_table(
    data: bytes,
    types: Sequence[str | None],
    delimiter: str = " ",
    decimal: str = ".",
    quote: str | bool = False,
    missing: Sequence[str] = ("", *MISSING),
) -> Any:
    """Arrow's table. A type of None is inferred: integers, floats or text. Raises ValueError on a bad row."""
    from pyarrow import csv, py_buffer, type_for_alias

    names = [str(index) for index in range(len(types))]
    return csv.read_csv(
        py_buffer(data),
        csv.ReadOptions(column_names=names, block_size=_BLOCK, use_threads=len(data) > 2 * _BLOCK),
        csv.ParseOptions(delimiter=delimiter, quote_char=quote, newlines_in_values=bool(quote) and b'"' in data),
        csv.ConvertOptions(
            column_types={name: type_for_alias(kind) for name, kind in zip(names, types, strict=True) if kind},
            decimal_point=decimal,
            null_values=list(missing),
            true_values=[],
            false_values=[],
        ),
    )


def parse(data: bytes, types: Sequence[str | None], *layout: Any, **options: Any) -> list[np.ndarray]:
    """`read_table`, as one array for each column."""
    return [to_numpy(column) for column in read_table(data, types, *layout, **options).columns]


def to_numpy(column: Any) -> np.ndarray:
    """Integers with gaps become floats with NaN, or text if floats would round them."""
    from pyarrow import types

    if types.is_integer(column.type) and column.null_count:
        held = to_numpy(column.fill_null(0))
        column = column.cast("string") if held.min() < -(2**53) or held.max() > 2**53 else column
    if types.is_string(column.type) or types.is_temporal(column.type):
        return np.array([cell or "" for cell in column.cast("string").to_pylist()], np.dtypes.StringDType())
    if column.null_count or not len(column):
        return np.array(column.cast("float64", safe=False).to_numpy())
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])  # to_numpy would import pandas


def from_numpy(column: np.ndarray) -> Any:
    from pyarrow import Array, array, py_buffer, string, type_for_alias

    if column.dtype.kind not in "iuf":
        return array(column.tolist(), string())
    buffer = py_buffer(np.ascontiguousarray(column, column.dtype.newbyteorder("=")))
    return Array.from_buffers(type_for_alias(column.dtype.name), len(column), [None, buffer])


def write_rows(file: BinaryIO, columns: Sequence[np.ndarray], delimiter: str) -> None:
    """Each float is printed with the fewest digits that read back as itself, and text is quoted."""
    from pyarrow import Table, csv

    table = Table.from_arrays([from_numpy(column) for column in columns], list(map(str, range(len(columns)))))
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=_BATCH))


def quoted(cells: Any, pattern: str) -> Any:
    """The cells, with quotes around those that match."""
    from pyarrow import compute

    is_match = compute.match_substring_regex(cells, pattern)
    if not compute.any(is_match).as_py():
        return cells
    doubled = compute.replace_substring(cells, '"', '""')
    return compute.if_else(is_match, compute.binary_join_element_wise('"', doubled, '"', ""), cells)


def lines(columns: Sequence[Any], delimiter: str, decimal: str, newline: str) -> Iterator[str]:
    """The rows of Arrow arrays, many at a time. Text is printed as it is, and numbers as `write_rows` prints them."""
    from pyarrow import ListArray, Table, compute, types

    def printed(values: Any) -> Any:
        if decimal == "." or not types.is_floating(values.type):
            return values.cast("string")
        cells = compute.replace_substring(values.cast("string"), ".", decimal)
        return quoted(cells, decimal) if decimal == delimiter else cells

    for batch in Table.from_arrays(list(columns), list(map(str, range(len(columns))))).to_batches(_BATCH):
        if len(batch):
            rows = compute.binary_join_element_wise(*map(printed, batch.columns), delimiter)
            whole = ListArray.from_arrays(from_numpy(np.array([0, len(rows)], np.int32)), rows)
            yield compute.binary_join(whole, newline)[0].as_py() + newline
