"""Numbers to and from text through Arrow, which parses twice as fast as NumPy and prints five times as fast."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from pcnn_triton.errors import require

_BLOCK = 2**20
MISSING = (
    *("NA", "N/A", "n/a", "null", "NULL", "None"),
    *("#N/A", "#VALUE!", "#DIV/0!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),  # spreadsheets
    *("1.#QNAN", "-1.#QNAN", "1.#IND", "-1.#IND"),  # old Windows programs
)


def parse(
    data: bytes,
    types: Sequence[str | None],
    delimiter: str = " ",
    decimal: str = ".",
    quote: str | bool = False,
    missing: Sequence[str] = ("", *MISSING),
) -> list[np.ndarray]:
    """One array per column. A type of None is inferred: integers, floats or text. Raises ValueError on a bad row."""
    arrow, csv = require("pyarrow"), require("pyarrow.csv")
    names = [str(index) for index in range(len(types))]
    table = csv.read_csv(
        arrow.py_buffer(data),
        csv.ReadOptions(column_names=names, block_size=_BLOCK, use_threads=len(data) > 2 * _BLOCK),
        csv.ParseOptions(delimiter=delimiter, quote_char=quote),
        csv.ConvertOptions(
            column_types={name: arrow.type_for_alias(kind) for name, kind in zip(names, types, strict=True) if kind},
            decimal_point=decimal,
            null_values=list(missing),
            true_values=[],
            false_values=[],
        ),
    )
    is_date = [arrow.types.is_temporal(column.type) for column in table.columns]
    if any(is_date):
        as_text = ["string" if date else kind for date, kind in zip(is_date, types, strict=True)]
        return parse(data, as_text, delimiter, decimal, quote, missing)
    return [_to_numpy(arrow, column) for column in table.columns]


def _to_numpy(arrow: Any, column: Any) -> np.ndarray:
    if arrow.types.is_string(column.type):
        return np.array(column.to_pylist(), np.dtypes.StringDType())
    if column.null_count or not len(column):
        return np.array(column.cast(arrow.float64(), safe=False).to_numpy())
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])  # to_numpy would import pandas


def write_rows(file: BinaryIO, columns: Sequence[np.ndarray], delimiter: str) -> None:
    """Each float is printed with the fewest digits that read back as itself."""
    arrow, csv = require("pyarrow"), require("pyarrow.csv")

    def to_arrow(column: np.ndarray) -> Any:
        if column.dtype.kind not in "iuf":
            return arrow.array(column.tolist(), arrow.string())
        buffer = arrow.py_buffer(np.ascontiguousarray(column, column.dtype.newbyteorder("=")))
        return arrow.Array.from_buffers(arrow.type_for_alias(column.dtype.name), len(column), [None, buffer])

    table = arrow.Table.from_arrays([to_arrow(column) for column in columns], list(map(str, range(len(columns)))))
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=8192))
