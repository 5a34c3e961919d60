"""Tables of text: .xyz, .pts, .csv, .txt and their like."""

import contextlib
import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton.io import arrow
from pcnn_triton.io.columns import (
    COLOURS,
    NORMALS,
    Columns,
    are_normals,
    axes,
    colour_names,
    common_type,
    name_by_content,
    normal_names,
    renamed,
    stack_points,
    unused,
    without,
)
from pcnn_triton.io.dialect import COMMENT, Dialect, cells, detect
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.reference_systems import system_of_names

_HEAD = 2**14  # characters in which the first row is looked for, before the whole file is
_PTS_COLUMNS = {1: ("intensity",), 4: ("intensity", *COLOURS)}
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NO_ROW = re.compile(rf'\n(?:{COMMENT.pattern}[^\n]*|[ \t,;|"]+(?=\n))'.encode())
_COUNT_LINE = re.compile(rb"\n[ \t]*(\d+)[ \t]*(?=\n)")


def read(path: Path, given: Sequence[str] | None = None) -> PointFile:
    text = path.read_text("utf-8-sig")
    dialect = _dialect(text)
    if given:
        is_choice = dialect.names is not None and len(given) == 3 and set(given) <= set(dialect.names)
        names = dialect.names if dialect.names and is_choice else [*given, *[""] * (dialect.width - len(given))]
        found = [names.index(name) for name in given] if is_choice else [at for at in axes(names) if at is not None]
        if len(found) < 3 or len(names) != dialect.width:
            raise FormatError(f"--columns must name x, y and z among its {dialect.width} columns")
        dialect = dialect._replace(names=names, axes=found)
    start = 0
    for _ in range(dialect.first_row):
        start = text.index("\n", start) + 1
    table, promised = _table(text[start:], dialect)
    if promised is not None and promised != len(table[0]):
        raise FormatError(f"its count line promises {promised:,} points, but it holds {len(table[0]):,}")
    points = stack_points([table[axis] for axis in dialect.axes])
    columns: Columns = {}
    for index, (name, column) in enumerate(zip(dialect.names or [""] * dialect.width, table, strict=True)):
        if index not in dialect.axes and (name or not _is_empty(column)):
            columns[unused(_unescaped(name) or f"column_{index + 1}", columns)] = _restored(column)
    if columns and not dialect.names:
        is_leica = path.suffix.lower() == ".pts" and promised is not None
        columns = _named(points, list(columns.values()), is_leica)
    crs, units = system_of_names([dialect.names[axis] for axis in dialect.axes] if dialect.names else "xyz")
    return PointFile(points, columns, crs=crs, units=units)


def _named(points: np.ndarray, extras: list[np.ndarray], is_leica: bool) -> Columns:
    columns = name_by_content(extras)
    if normal_names(columns):
        return columns
    if is_leica and len(extras) in _PTS_COLUMNS:
        return dict(zip(_PTS_COLUMNS[len(extras)], extras, strict=True))
    if len(points) > 4 and points[0, 0] % 1 == 0 and (np.diff(points[:, 0]) == 1).all():
        raise FormatError("its first column counts the rows, so it may not be x; add a header such as id,x,y,z")
    return columns


def _dialect(text: str) -> Dialect:
    if len(text) > _HEAD:
        with contextlib.suppress(FormatError):
            return detect(text[:_HEAD].split("\n")[:-1])
    return detect(text[: 16 * _HEAD].split("\n"))


def _table(body: str, dialect: Dialect) -> tuple[list[np.ndarray], int | None]:
    """The columns, and how many rows the count lines promise. Most files need no tidying, so it comes second."""
    data, promised = body.encode(), dialect.promised
    if dialect.delimiter == " ":
        data = _single_spaced(data)

    def parse(data: bytes, decimal: str, floats: list[int]) -> list[np.ndarray]:
        types = ["float64" if index in floats else None for index in range(dialect.width)]
        return arrow.parse(data, types, dialect.delimiter, decimal, quote='"')

    with contextlib.suppress(ValueError):
        table = parse(data, dialect.decimal, dialect.axes + dialect.fractions)  # inferring a type is slow
        if not np.isnan(table[dialect.axes[0]]).any():  # else some rows may be bare delimiters
            return table, promised
    data = _NO_ROW.sub(b"\n", b"\n" + data + b"\n")
    if promised is not None:  # PTS files hold one block for each scan
        promised += sum(map(int, _COUNT_LINE.findall(data)))
        data = _COUNT_LINE.sub(b"", data)
    decimal = "," if dialect.delimiter != "," and b"," in data and b"." not in data else dialect.decimal
    try:
        return parse(data, decimal, dialect.axes), promised
    except ValueError:
        if dialect.delimiter == "\t":  # tabs that only align, or end some lines
            with contextlib.suppress(FormatError):
                if len(cells(body.partition("\n")[0], " ")) == dialect.width:
                    return _table(body, dialect._replace(delimiter=" "))
        _name_bad_line(body, dialect._replace(decimal=decimal))
        raise


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ").lstrip()
    text = np.frombuffer(data, np.uint8)
    is_blank = np.append(text <= 32, text[-1:] == 32)  # the end counts as a line break after a space
    if not (is_blank[1:] & is_blank[:-1]).any():
        return data
    text = text[(text != 32) | ~is_blank[1:]]
    return text.tobytes().replace(b"\n ", b"\n")


def _name_bad_line(body: str, dialect: Dialect) -> None:
    for number, line in enumerate(io.StringIO(body), dialect.first_row + 1):
        row = cells(line, dialect.delimiter)
        is_count = dialect.promised is not None and line.strip().isdecimal()
        if not any(row) or is_count or COMMENT.match(line):
            continue
        if len(row) != dialect.width:
            raise FormatError(f"line {number:,} has {len(row)} values, but the rows above it have {dialect.width}")
        for cell in (row[axis] for axis in dialect.axes if row[axis] not in ("", *arrow.MISSING)):
            try:
                float((cell.translate(_SWAPPED_MARKS) if dialect.decimal == "," else cell).encode())
            except ValueError:
                hint = "; use one decimal mark and no thousands separators" * bool(re.fullmatch(r"[-+\d.,' ]+", cell))
                raise FormatError(f"line {number:,} has {cell[:40]!r} where a coordinate should be{hint}") from None


def _is_empty(column: np.ndarray) -> bool:
    if column.dtype.kind == "T":
        return not "".join(column.tolist()).strip()
    return bool(np.isnan(column).all())


def _escaped(text: str) -> str:
    """Spreadsheets run what looks like a formula, unless an apostrophe leads it."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _restored(column: np.ndarray) -> np.ndarray:
    return (
        np.array([_unescaped(cell.strip()) for cell in column.tolist()], column.dtype)
        if column.dtype.kind == "T"
        else column
    )


def write(path: Path, file: PointFile) -> None:
    delimiter = "," if path.suffix.lower() == ".csv" else " "
    columns = dict(zip("xyz", file.points.T, strict=True))
    normals, channels = file.normals, colour_names(file.columns)
    if normals is not None:  # MeshLab takes the three columns after the point as its normal
        columns |= dict(zip(NORMALS, normals.T, strict=True))
    if len(channels) == 3 and all(file.columns[name].dtype.kind in "iu" for name in channels):
        columns |= {name: file.columns[channel] for name, channel in zip(COLOURS, channels, strict=True)}
    elif (colours := file.colours) is not None:
        columns |= dict(zip(COLOURS, colours.T, strict=True))
    rest = without(file.columns, normal_names(file.columns) + channels)
    columns |= renamed(rest, lambda name: re.sub(r"[\r\n]" if delimiter == "," else r"\s", "_", name), columns)

    header = io.StringIO()
    is_evident = len(columns) == 3 or (len(columns) == 6 and normals is not None and are_normals(normals))
    if delimiter == "," or not is_evident:
        header.write("# " * (delimiter == " "))
        csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(map(_escaped, columns))
    with open(path, "wb") as stream:
        stream.write(header.getvalue().encode())
        arrow.write_rows(stream, [_printable(column) for column in columns.values()], delimiter)


def _printable(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return common_type(column)
    lines = (re.sub(r"[\r\n]+", " ", _escaped(cell)) for cell in column.astype(np.dtypes.StringDType()).tolist())
    return np.array(list(lines), object)
