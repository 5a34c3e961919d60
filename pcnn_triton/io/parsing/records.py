"""Fixed-size binary rows, as PLY and PCD have."""

from typing import BinaryIO, Literal

import numpy as np

from pcnn_triton.io.columns import Columns, blocks
from pcnn_triton.io.failures import check_count


def read_records(data: bytes, offset: int, dtype: np.dtype, count: int, what: str) -> np.ndarray:
    check_count(count, (len(data) - offset) // dtype.itemsize, what)
    return np.frombuffer(data, dtype, count, offset)


def fields(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def write_records(file: BinaryIO, columns: Columns, order: Literal["<", ">"] = "<") -> None:
    """Unpadded. A column may be [N,K]."""
    count = len(next(iter(columns.values())))
    layout = [(name, column.dtype.newbyteorder(order), column.shape[1:]) for name, column in columns.items()]
    dtype = np.dtype(layout)
    for rows in blocks(count):
        records = np.empty(rows.stop - rows.start, dtype)
        for name, column in columns.items():
            records[name] = column[rows]
        file.write(records.data)
