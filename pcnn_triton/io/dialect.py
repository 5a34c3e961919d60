"""How a text table is laid out: its delimiter, its decimal mark, and what the lines above the numbers mean."""

import csv
import re
from typing import NamedTuple

from pcnn_triton.io.columns import axes, unused
from pcnn_triton.io.failures import FormatError

_DELIMITERS = (";", "\t", "|", ",", " ")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan(\(\w*\))?|inf|infinity)", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(#|//|%)")


class Dialect(NamedTuple):
    delimiter: str  # " " stands for any run of spaces and tabs
    decimal: str
    first_row: int  # the index of the first line of numbers
    width: int
    names: list[str] | None
    axes: list[int]
    promised: int | None  # what a count line says


def cells(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _numbers(row: list[str]) -> list[str]:
    return [cell for cell in row if _NUMBER.fullmatch(cell)]


def _delimiter(line: str) -> str | None:
    """The delimiter that makes this line a row of numbers."""
    if _COMMENT.match(line):
        return None
    for delimiter in _DELIMITERS:
        row = cells(line, delimiter) if delimiter in line or delimiter == " " else []
        if len(_numbers(row)) >= 3:
            # Tabs that align columns or mix with spaces are plain white space.
            is_spacing = delimiter == "\t" and any(len(_numbers(cell.split())) > 1 for cell in row)
            return " " if is_spacing else delimiter
    return None


def detect(lines: list[str]) -> Dialect:
    """From the first lines of a file."""
    first, delimiter = _first_row(lines)
    sample = [cells(line, delimiter) for line in lines[first : first + 20] if not _COMMENT.match(line)]
    if delimiter == "\t" and not all(sample[0][:3]) and len({len(row) for row in sample if any(row)}) > 1:
        delimiter, sample = " ", [cells(line, " ") for line in lines[first : first + 20]]
    row, numbers = sample[0], [number for row in sample for number in _numbers(row)]
    decimal = "," if any("," in cell for cell in numbers) and not any("." in cell for cell in numbers) else "."

    above = [(index, line) for index, line in enumerate(lines[:first]) if line.strip(' \t,;|"')]
    header = _header(above, delimiter, row)
    if header is None:
        used = [index for index, cell in enumerate(row) if cell or any(other[index:][:1] > [""] for other in sample)]
        names, found = None, used[:3]
        _refuse_ambiguous_rows(sample, delimiter, first)
    else:
        top, names, found = header
        # With a header there is no doubt that the lines below it are rows, even if they lack a number or two.
        first = next((index for index, line in above if index > top and _numbers(cells(line, delimiter))[1:]), first)
        above = [(index, line) for index, line in above if index < first]
    counts = (line.strip(' \t,;|"') for _, line in reversed(above))
    promised = next((int(count) for count in counts if count.isdecimal()), None)
    return Dialect(delimiter, decimal, first, len(row), names, found, promised)


def _first_row(lines: list[str]) -> tuple[int, str]:
    for index, line in enumerate(lines):
        if (delimiter := _delimiter(line)) is None:
            continue
        # A title such as "Scan 2 of 5, 12 May" has numbers too, but the next line is laid out otherwise.
        row, following = cells(line, delimiter), next((line for line in lines[index + 1 :] if line.strip()), line)
        is_like_next = _delimiter(following) == delimiter and len(cells(following, delimiter)) == len(row)
        if is_like_next or all(_NUMBER.fullmatch(cell) for cell in row[:3]):
            return index, delimiter
    raise FormatError("holds no points: no line near its start has three numbers")


def _header(above: list[tuple[int, str]], delimiter: str, row: list[str]) -> tuple[int, list[str], list[int]] | None:
    """The line that names the axes, its names, and where the axes are. Other lines are titles, units or comments."""
    width = len(row)
    filled = max(index for index, cell in enumerate(row) if cell) + 1
    for index, line in reversed(above):
        bare = line[comment.end() :] if (comment := _COMMENT.match(line)) else line
        spellings = (
            cells(re.sub(r" +(?=[(\[])", "", bare) if mark == " " else bare, mark) for mark in (delimiter, ",", " ")
        )
        for names in spellings:
            found = [axis for axis in axes(names) if axis is not None]
            if len(found) < 3:
                continue
            while len(names) > width and not names[-1]:
                names.pop()
            if filled <= len(names) <= width:
                return index, _distinct(names + [""] * (width - len(names))), found
            if not comment or found != [0, 1, 2]:
                hint = "; with decimal commas, separate the columns with semicolons" * (
                    delimiter == "," and width > len(names)
                )
                raise FormatError(f"line {index + 1} names {len(names)} columns, but the rows have {width}{hint}")
    for index, line in above:
        names = [name for name in cells(line, delimiter) if name]
        if _COMMENT.match(line) or len(names) < 2:
            continue
        if _NUMBER.fullmatch(names[0]) and (len(_numbers(names)) > 1 or len(names) == filled):
            raise FormatError(f"line {index + 1} does not have three numbers: {line.strip()[:60]!r}")
        is_in_doubt = filled > 3 or any(axis not in (None, place) for place, axis in enumerate(axes(names)))
        if len(names) == filled and is_in_doubt and index == above[-1][0]:
            raise FormatError(f"line {index + 1} has no columns named x, y and z, only {', '.join(names)[:100]}")
    return None


def _distinct(names: list[str]) -> list[str]:
    result: list[str] = []
    for name in names:
        result.append(unused(name, result) if name else "")
    return result


def _refuse_ambiguous_rows(sample: list[list[str]], delimiter: str, first: int) -> None:
    if delimiter != ",":
        return
    counting = [str(index) for index in range(len(sample[0]))]
    if sample[0] == ["", *counting[:-1]] or (
        sample[0] == counting and sample[1:] and all("." in cell for cell in sample[1])
    ):
        raise FormatError(f"line {first + 1} may be a point or column numbers; name the columns x, y and z")
    has_points = any("." in cell for row in sample for cell in row)
    if (
        len(sample[0]) > 3
        and not has_points
        and any(re.fullmatch(r"0\d+|-0", cell) for row in sample for cell in row[1:] + row[:1] * (row[:1] == ["-0"]))
    ):
        raise FormatError(
            "seems to use commas both as decimal marks and between columns; separate them with semicolons"
        )
