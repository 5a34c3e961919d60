"""Reading a table."""

import dataclasses
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton.io.coordinates import OPTION, distinct, name_as_given, name_by_content, picked, stack_points
from pcnn_triton.io.failures import FormatError, doubt
from pcnn_triton.io.formats.text.dialect import COMMENT, Dialect, cells, detect, head
from pcnn_triton.io.formats.text.tidying import Tidy, tidy
from pcnn_triton.io.parsing import arrow
from pcnn_triton.io.parsing.decoding import decode
from pcnn_triton.io.point_file import Original, PointFile, present
from pcnn_triton.io.reference_systems import system_of_names

_SWAPPED_MARKS = str.maketrans(",.", ".,")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TextOriginal(Original):
    """Its fields are named by their column's index."""

    encoding: str
    newline: str
    above: list[str]  # the lines before the first row
    dialect: Dialect
    table: Tidy


def read(path: Path, given: Sequence[str] | None = None) -> PointFile:
    text, encoding = decode(path.read_bytes())
    newline = ending[0][-2:] if (ending := re.search(r"\r*\n|\r", text)) else "\n"
    text = text.replace("\r", "\n") if newline == "\r" else text
    lines = head(text)
    dialect = detect(lines if newline == "\n" else [line.rstrip("\r") for line in lines], given)
    above = lines[: dialect.first_row]
    body = text[sum(map(len, above)) + len(above) :].encode()
    del text

    names, found = _names(dialect, given)
    table = tidy(body, dialect)
    if table.delimiter != "," and b"," in table.rows and b"." not in table.rows:
        dialect = dialect._replace(decimal=",")
    dialect = dialect._replace(types=["float64" if at in found else kind for at, kind in enumerate(dialect.types)])
    try:
        values = parse(table, dialect)
    except ValueError:
        _name_bad_line(body.decode(), dialect._replace(delimiter=table.delimiter), found)
        raise
    if table.promised is not None and table.promised != len(values[0]):
        raise FormatError(f"its count line promises {table.promised:,} points, but it holds {len(values[0]):,}")
    if dialect.types[0] == "string":
        _refuse_names_like_comments(table, dialect.width)
    _refuse_totals(table, [values[axis] for axis in found])

    used = [index for index, name in enumerate(names) if name or index in found or not _is_empty(values[index])]
    if not dialect.header and not given:
        is_leica = path.suffix.lower() == ".pts"
        guessed = name_by_content([values[index] for index in used], is_leica)
        guessed[3:] = ["intensity"] if is_leica and table.promised and len(used) == 4 else guessed[3:]
        names = [dict(zip(used, guessed, strict=True)).get(index, "") for index in range(len(names))]
    names = distinct([_unescaped(name) for name in names])
    above = [line.rstrip("\r") for line in above]
    original = TextOriginal(
        rows=len(values[0]),
        fields={str(index): (names[index],) for index in used},
        axes=tuple(names[axis] for axis in found),
        unshared=present({"titles and comments": _has_remarks(above, dialect, table)}),
        suffix=path.suffix.lower(),
        encoding=encoding,
        newline=newline,
        above=above,
        dialect=dialect,
        table=table,
    )
    units = [dialect.units[axis].strip("()[]") for axis in found]
    titles = [f"{name} ({unit})" if unit else name for name, unit in zip(original.axes, units, strict=True)]
    crs, lengths = system_of_names(titles)
    columns = {names[index]: values[index] for index in used if index not in found}
    return PointFile(stack_points([values[axis] for axis in found]), columns, crs=crs, units=lengths, original=original)


def parse(table: Tidy, dialect: Dialect) -> list[np.ndarray]:
    columns = arrow.parse(table.rows, dialect.types, table.delimiter, dialect.decimal, quote='"')
    return [_restored(column) if column.dtype.kind == "T" else column for column in columns]


def _names(dialect: Dialect, given: Sequence[str] | None) -> tuple[list[str], list[int]]:
    """Each column's name, blank where it has none yet, and where x, y and z are."""
    header = dialect.header
    if header and (not given or picked(header.names, given)):
        return header.names, header.axes
    if not given:
        return [""] * dialect.width, dialect.filled[:3]
    if header and len(given) < len(dialect.filled):
        held = ", ".join(header.names)[:100]
        raise FormatError(f"--columns must name all {len(dialect.filled)} of its columns, or three of {held}")
    return name_as_given(given, dialect.width)


def _refuse_names_like_comments(table: Tidy, width: int) -> None:
    """Where rows start with a name, one called #7 would be skipped."""
    for line in (note.decode() for _, note in table.notes):
        if len(cells(line, table.delimiter)) == width and len(re.findall(r"\d[\d.]*", line)) >= 3:
            doubt(f"{line[:60]!r} may be a row or a comment; quote its first cell, or remove it")


def _refuse_totals(table: Tidy, coordinates: list[np.ndarray]) -> None:
    """Spreadsheets often end in a row of sums or means."""
    last = table.rows[-4096:].rstrip().rpartition(b"\n")[2].decode(errors="ignore")
    words = filter(_TOTAL.fullmatch, cells(last.replace("\r", ""), table.delimiter))
    is_named = any(table.rows.count(word.encode()) == 1 for word in words)
    is_sum = all(len(axis) > 4 and abs(axis[:-1].sum() - axis[-1]) < 1e-6 * abs(axis[-1]) for axis in coordinates)
    if is_named or is_sum:
        doubt(f"its last row seems to be a total, not a point; remove it: {last[:60]!r}")


def _has_remarks(above: list[str], dialect: Dialect, table: Tidy) -> bool:
    lines = [line for index, line in enumerate(above) if not dialect.header or index != dialect.header.line]
    return any(re.search(r"[^\W\d]", line) for line in (*lines, *(note.decode() for _, note in table.notes)))


def _name_bad_line(body: str, dialect: Dialect, found: list[int]) -> None:
    for number, line in enumerate(io.StringIO(body), dialect.first_row + 1):
        row = cells(line.rstrip("\r\n"), dialect.delimiter)
        is_count = dialect.promised is not None and line.strip().isdecimal()
        if not any(row) or is_count or COMMENT.match(line):
            continue
        if len(row) != dialect.width:
            raise FormatError(f"line {number:,} has {len(row)} values, but the rows above it have {dialect.width}")
        for cell in (row[axis] for axis in found if row[axis] not in ("", *arrow.MISSING)):
            try:
                float((cell.translate(_SWAPPED_MARKS) if dialect.decimal == "," else cell).encode())
            except ValueError:
                hint = f"; name the columns with {OPTION}" if not dialect.header and dialect.width > 3 else ""
                if re.fullmatch(r"[-+\d.,' ]+", cell):
                    hint = "; use one decimal mark and no thousands separators"
                raise FormatError(f"line {number:,} has {cell[:40]!r} where a coordinate should be{hint}") from None


def _is_empty(column: np.ndarray) -> bool:
    if column.dtype.kind == "T":
        return not "".join(column.tolist()).strip()
    return bool(np.isnan(column).all())


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def _restored(column: np.ndarray) -> np.ndarray:
    return np.array([_unescaped(cell.strip()) for cell in column.tolist()], column.dtype)
