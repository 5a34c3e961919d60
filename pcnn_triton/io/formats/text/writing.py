"""Writing a table. One that was read keeps the spelling of every cell whose column has not changed."""

import csv
import io
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton.io.appearance import COLOURS, NORMALS, colour_bytes, colour_names, normal_names
from pcnn_triton.io.casting import are_same, common_type
from pcnn_triton.io.columns import Columns, renamed, without
from pcnn_triton.io.coordinates import are_normals, axes
from pcnn_triton.io.formats.text.reading import FORMULA, TextOriginal, parse
from pcnn_triton.io.parsing import arrow
from pcnn_triton.io.point_file import PointFile, present


def write(path: Path, file: PointFile) -> None:
    original = file.original if isinstance(file.original, TextOriginal) else None
    if original and original.suffix == path.suffix.lower():
        _write_own(path, file, original)
        return
    delimiter = "," if path.suffix.lower() == ".csv" else " "
    # The table's own names may state units or degrees, so they stay if reading will know them again.
    axis_names = original.axes if original and axes(original.axes) == [0, 1, 2] else ("x", "y", "z")
    points = renamed(dict(zip(axis_names, file.points.T, strict=True)), lambda name: _spelt(name, delimiter), ())
    columns = points | _new_columns(file.columns, delimiter, list(points))
    header = _header(list(columns), delimiter, "\n") if _needs_header(columns, delimiter) else ""
    if original is None:
        with open(path, "wb") as stream:
            stream.write(header.encode())
            arrow.write_rows(stream, [_printable(column, delimiter) for column in columns.values()], delimiter)
        return
    from pyarrow import compute

    # Numbers keep their spelling, as in 0001 or 1.10, where that is also a plain number's in the new layout.
    held = original.sorted_into_fields(file.points, file.columns)[0]
    spellings = {
        _address(held[field][0]): compute.ascii_trim_whitespace(cells)
        for field, cells in _unchanged_cells(original, held).items()
        if original.dialect.decimal == "." and held[field][0].dtype.kind in "iuf" and np.isfinite(held[field][0]).all()
    }
    table = [
        spellings[at] if (at := _address(column)) in spellings else _cells(column, delimiter)
        for column in columns.values()
    ]
    with open(path, "w", encoding="utf-8", newline="") as text:
        text.writelines(itertools.chain([header], arrow.lines(table, delimiter, ".", "\n")))


def _address(column: np.ndarray) -> tuple[int, tuple[int, ...]]:
    """The same for two views of one column, whatever it is called by now."""
    return column.ctypes.data, column.strides


def _write_own(path: Path, file: PointFile, original: TextOriginal) -> None:
    dialect, newline = original.dialect, original.newline
    delimiter = dialect.delimiter
    held, new = original.sorted_into_fields(file.points, file.columns)
    unchanged = _unchanged_cells(original, held)
    names = {field: original.fields[field][0] for field in held}
    new = _new_columns(new, delimiter, list(names.values()))
    if b'"' in original.table.rows:
        unchanged = {field: _quoted(cells, delimiter, is_first=field == "0") for field, cells in unchanged.items()}
    table = [unchanged[field] if field in unchanged else _cells(column, delimiter) for field, (column,) in held.items()]
    table += [_cells(column, delimiter) for column in new.values()]

    above, header = [line + newline for line in original.above], dialect.header
    if header is None:
        columns = {names[field]: column for field, (column,) in held.items()} | new
        if new and _needs_header(columns, delimiter):
            above.append(_header(list(columns), delimiter, newline))
    else:
        last = max(index for index, name in enumerate(header.names) if name)
        kept = [header.names[int(field)] for field in held]
        if kept[: last + 1] == header.names[: last + 1]:
            line, added = original.above[header.line].rstrip(f" \t{header.delimiter}"), [*kept[last + 1 :], *new]
            line += header.delimiter + _row(added, header.delimiter) if added else ""
            above[header.line] = line + newline
        else:
            above[header.line] = _header([*kept, *new], delimiter, newline)
        for index in range(header.line + 1, len(above)):  # a row of units stays as wide as the table
            if delimiter != " " and original.above[index].count(delimiter) == dialect.width - 1:
                above[index] = original.above[index] + delimiter * (len(table) - dialect.width) + newline

    with open(path, "w", encoding=original.encoding, newline="") as text:
        text.writelines(above)
        start = 0
        for end, note in (*original.table.notes, (original.rows, None)):
            text.writelines(arrow.lines([cells[start:end] for cells in table], delimiter, dialect.decimal, newline))
            text.write("" if note is None else note.decode() + newline)
            start = end


def _unchanged_cells(original: TextOriginal, held: dict[str, list[np.ndarray]]) -> dict[str, Any]:
    """By field. The arrays may have been changed in place, so the text is parsed again to compare."""
    table, values = original.table, parse(original.table, original.dialect)
    cells = arrow.read_table(table.rows, ["string"] * len(values), table.delimiter, quote='"').columns
    return {field: cells[int(field)] for field, column in held.items() if are_same(column, [values[int(field)]])}


def _quoted(cells: Any, delimiter: str, is_first: bool) -> Any:
    """Cells of the file itself, quoted only where reading needs it."""
    needs = {f'["\\r\\n{re.escape(delimiter)}]': True, "^$": delimiter == " ", r"^\s*(#|//|%)": is_first}
    return arrow.quoted(cells, "|".join(present(needs)))


def _new_columns(columns: Columns, delimiter: str, taken: list[str]) -> Columns:
    """Normals come first, since MeshLab takes the three columns after the point as its normal."""
    normals, channels = normal_names(columns), colour_names(columns)
    new = {name: columns[own] for name, own in zip(NORMALS, normals, strict=False)}
    if len(channels) == 3:
        new |= {name: columns[own] for name, own in zip(COLOURS, channels, strict=True)}
    elif (colours := colour_bytes(columns)) is not None:
        new |= dict(zip(COLOURS, colours.T, strict=True))
    new |= renamed(without(columns, normals + channels), str, new)
    return renamed(new, lambda name: _spelt(name, delimiter), taken)


def _spelt(name: str, delimiter: str) -> str:
    return re.sub(r"\s" if delimiter == " " else r"[\r\n]", "_", name)


def _needs_header(columns: Columns, delimiter: str) -> bool:
    names = tuple(columns)
    if delimiter != " " or names[:3] != ("x", "y", "z"):
        return True
    has_only_normals = names[3:] == NORMALS and are_normals(np.stack([columns[name] for name in NORMALS], 1))
    return len(names) > 3 and not has_only_normals


def _header(names: list[str], delimiter: str, newline: str) -> str:
    return ("# " if delimiter == " " else "") + _row(names, delimiter) + newline


def _row(names: list[str], delimiter: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="").writerow(map(_escaped, names))
    return line.getvalue()


def _escaped(text: str) -> str:
    """Spreadsheets run what looks like a formula, unless an apostrophe leads it."""
    return f"'{text}" if FORMULA.match(text) else text


def _printable(column: np.ndarray, delimiter: str) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return common_type(column)
    cells = map(_escaped, column.astype(np.dtypes.StringDType()).tolist())
    return np.array([re.sub(r"[\r\n]+", " ", cell) for cell in cells] if delimiter == " " else list(cells), object)


def _cells(column: np.ndarray, delimiter: str) -> Any:
    cells = arrow.from_numpy(_printable(column, delimiter))
    return cells if column.dtype.kind in "biuf" else arrow.quoted(cells, "")
