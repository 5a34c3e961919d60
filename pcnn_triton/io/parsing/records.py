"""Fixed-size binary rows, as PLY and PCD have."""

from typing import BinaryIO, Literal

import numpy as np

from pcnn_triton.io.columns import Columns
from pcnn_triton.io.failures import check_count

_CHUNK = 2**14  # rows: interleaving is several times faster within the cache


def read_records(data: bytes, offset: int, dtype: np.dtype, count: int, what: str) -> np.ndarray:
    check_count(count, (len(data) - offset) // dtype.itemsize, what)
    return np.frombuffer(data, dtype, count, offset)


def fields(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def write_records(file: BinaryIO, columns: Columns, order: Literal["<", ">"] = "<") -> None:
    """Unpadded. A column may be [N,K]."""
    count = len(next(iter(columns.values())))
    layout = [(name, column.dtype.newbyteorder(order), column.shape[1:]) for name, column in columns.items()]
    chunk = np.empty(min(count, _CHUNK), layout)
    for start in range(0, count, _CHUNK):
        rows = chunk[: count - start]
        for name, column in columns.items():
            rows[name] = column[start : start + _CHUNK]
        file.write(rows.data)
