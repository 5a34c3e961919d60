"""How a text table is laid out: its delimiter, its decimal mark, and what the lines above the numbers mean."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pcnn_triton.io.coordinates import OPTION, axes, picked
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.parsing.arrow import MISSING

_SAMPLE = 10  # lines
_HEAD, _LONGEST_HEAD = 2**13, 2**18  # characters
_THREE_NUMBERS = re.compile(r"^(?![#%/])[^\n]{0,200}?\d[^\w.\n]+[\d.]+[^\w.\n]+[\d.]", re.MULTILINE)
_LINE = re.compile(r'((?:(?<![^,;\t|\n])"(?:[^"]|"")*+"(?=[,;\t|\r\n])|[^\n"]+|")*+)\n')  # quoted cells may break
_DELIMITERS = (";", "\t", "|", ",", " ")
_MISSING = "|".join(map(re.escape, MISSING))
_NUMBER = re.compile(rf"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(?i:nan(\(\w*\))?|inf|infinity)|{_MISSING}")
COMMENT = re.compile(rf"[ \t]*(?!{_MISSING})(?:#|//|%)")


class Header(NamedTuple):
    line: int
    delimiter: str  # between its names
    names: list[str]
    axes: list[int]


class Dialect(NamedTuple):
    delimiter: str  # " " stands for any run of spaces and tabs
    decimal: str
    first_row: int  # the index of the first line of numbers
    types: list[str | None]  # Arrow's, or None where it may infer one
    filled: list[int]  # the columns that are not empty in the first rows
    header: Header | None
    units: list[str]  # from a row below the header, or blank
    promised: int | None  # what a count line says
    has_only_words: bool  # between its tabs: no cell of the first rows is empty or holds a space

    @property
    def width(self) -> int:
        return len(self.types)


def cells(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _numbers(row: list[str]) -> list[str]:
    return [cell for cell in row if _NUMBER.fullmatch(cell)]


def _delimiter(line: str) -> str | None:
    """The delimiter that makes this line a row of numbers."""
    if COMMENT.match(line):
        return None
    for delimiter in _DELIMITERS:
        row = cells(line, delimiter) if delimiter in line or delimiter == " " else []
        if len(_numbers(row)) >= 3:
            # Tabs that align columns or mix with spaces are plain white space.
            is_spacing = delimiter == "\t" and any(len(_numbers(cell.split())) > 1 for cell in row)
            return " " if is_spacing else delimiter
    return None


def head(text: str) -> list[str]:
    """Enough whole lines to hold whatever stands above the rows, and the first of those."""
    first = _THREE_NUMBERS.search(text, 0, _LONGEST_HEAD)
    start = text[: text.find("\n", (first.end() if first else 0) + _HEAD) + 1 or len(text)]
    return _LINE.findall(start + "\n") if '"' in start else start.split("\n")


def detect(lines: list[str], given: Sequence[str] | None = None) -> Dialect:
    """From the first lines of a file, and the user's names for its columns."""
    first, delimiter = _first_row(lines)
    sample = [cells(line, delimiter) for line in lines[first : first + _SAMPLE] if not COMMENT.match(line)]
    if delimiter == "\t" and _are_aligned_by_tabs(sample):
        delimiter, sample = " ", [[cell for cell in row if cell] for row in sample]
    row = sample[0]

    above = [(index, line) for index, line in enumerate(lines[:first]) if line.strip(' \t,;|"')]
    header, units = _header(above, delimiter, row, given), [""] * len(row)
    filled = [index for index in range(len(row)) if any(any(other[index : index + 1]) for other in sample)]
    if header is None:
        _refuse_damaged_rows(above, delimiter, len(filled))
        if not given:
            _refuse_unknown_names(above, delimiter, len(filled))
        if delimiter == ",":
            _refuse_ambiguous_commas(sample, first)
    else:
        # With a header there is no doubt that the lines below it are rows, even if they lack a number or two.
        below = [(index, cells(line, delimiter)) for index, line in above if index > header.line]
        first = next((index for index, row in below if _numbers(row)[1:] and not COMMENT.match(lines[index])), first)
        above = [(index, line) for index, line in above if index < first]
        units = next((other + units for index, other in below if index < first and len(other) > 2), units)
    decimal = _decimal(sample, header.axes if header else filled[:3]) or _decimal(sample, filled) or "."
    counts = (line.strip(' \t,;|"') for _, line in reversed(above))
    promised = next((int(count) for count in counts if count.isdecimal()), None)
    types = [_type([other[index] for other in sample if len(other) == len(row)]) for index in range(len(row))]
    has_only_words = delimiter == "\t" and all(len(cell.split()) == 1 for other in sample for cell in other[: len(row)])
    return Dialect(delimiter, decimal, first, types, filled, header, units, promised, has_only_words)


def _decimal(sample: list[list[str]], columns: list[int]) -> str | None:
    numbers = "".join(_numbers([row[index] for row in sample for index in columns if index < len(row)]))
    return next((mark for mark in ".," if mark in numbers), None)


def _type(column: list[str]) -> str | None:
    """Left to itself, Arrow would take 0x13 for 19, respell dates, and round the longest integers."""
    if not all(map(_NUMBER.fullmatch, filter(None, column))):
        return "string"
    largest = max(map(int, filter(str.isdecimal, column)), default=0)
    return None if largest < 2**63 else "uint64" if largest < 2**64 else "string"


def _are_aligned_by_tabs(sample: list[list[str]]) -> bool:
    """Whether every row has as many values, but the first three of them move from cell to cell."""
    places = [[index for index, cell in enumerate(row) if cell] for row in sample if any(row)]
    return len(set(map(len, places))) == 1 and any(row[:3] != places[0][:3] for row in places)


def _first_row(lines: list[str]) -> tuple[int, str]:
    for index, line in enumerate(lines):
        if (delimiter := _delimiter(line)) is None:
            continue
        # A title such as "Scan 2 of 5, 12 May" has numbers too, but the next line is laid out otherwise.
        below = (other for other in lines[index + 1 :] if other.strip() and not COMMENT.match(other))
        row, following = cells(line, delimiter), next(below, line)
        is_like_next = _delimiter(following) == delimiter and len(cells(following, delimiter)) == len(row)
        if is_like_next or all(_NUMBER.fullmatch(cell) for cell in list(filter(None, row))[:3]):
            return index, delimiter
    example = next((f": {line.strip()[:60]!r}" for line in lines if re.search(r"\d.*\d", line)), "")
    raise FormatError(f"holds no points: none of its first lines has three plain numbers{example}")


def _name_rows(line: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """The ways to cut a line into names."""
    comment = COMMENT.match(line)
    bare = re.sub(r"^[\w ]*:\s", "", line[comment.end() :].lstrip("#/%")) if comment else line  # "# columns: x y z"
    for mark in (",", " ") if delimiter in ", " else (delimiter, ",", " "):
        yield mark, cells(re.sub(r" +(?=[(\[])", "", bare) if mark == " " else bare, mark)  # "x (m)" is one name


def _header(above: list[tuple[int, str]], delimiter: str, row: list[str], given: Sequence[str] | None) -> Header | None:
    """The line that names the columns. Other lines are titles, units or comments."""
    candidates = [(index, line, *way) for index, line in reversed(above) for way in _name_rows(line, delimiter)]
    for find in (lambda names: picked(names, given), lambda names: _axes_beside(names, given)):
        for index, line, mark, names in candidates:
            found = find(names)
            if len(found) < 3:
                continue
            while len(names) > len(row) and not names[-1]:
                names.pop()
            if len(names) <= len(row) and not any(row[len(names) :]):
                return Header(index, mark, names + [""] * (len(row) - len(names)), found)
            if not given and (not COMMENT.match(line) or found != [0, 1, 2]):
                is_split = delimiter == "," and len(row) > len(names)
                hint = "with decimal commas, separate the columns with semicolons" if is_split else f"use {OPTION}"
                raise FormatError(f"line {index + 1} names {len(names)} columns, but the rows have {len(row)}; {hint}")
    return None


def _axes_beside(names: list[str], given: Sequence[str] | None) -> list[int]:
    """Where a line has x, y and z, or where the user has them in a name for each of its columns."""
    if given and len(given) == len(names) and not _numbers(names):
        names = list(given) if None not in axes(given) else names
    return [axis for axis in axes(names) if axis is not None]


def _refuse_damaged_rows(above: list[tuple[int, str]], delimiter: str, width: int) -> None:
    """Skipping a damaged first row as a title would lose a point."""
    for index, line in above:
        names = [name for name in cells(line, delimiter) if name]
        if COMMENT.match(line) or len(names) < 2:
            continue
        signs = [bool(_NUMBER.fullmatch(names[0])), len(_numbers(names)) > 1, len(names) == width]
        if signs.count(True) > 1:
            raise FormatError(f"line {index + 1} is neither a header nor a row of numbers: {line.strip()[:60]!r}")


def _refuse_unknown_names(above: list[tuple[int, str]], delimiter: str, width: int) -> None:
    """Skipping a header as a title would take the wrong columns."""
    for index, line in above:
        for mark, row in _name_rows(line, delimiter):
            names = [name for name in row if name]
            if len(names) != width or _numbers(" ".join(names).split()):
                continue
            hints = {place: axis for place, name in enumerate(names) if (axis := _hinted_axis(name)) is not None}
            is_misplaced = any(place != axis for place, axis in hints.items())
            is_geographic = any("longitude" in name.lower() for name in names)
            is_on_top = index == above[-1][0] and mark == delimiter
            if len(hints) > 1:
                is_in_doubt = is_misplaced or is_geographic or (width > 3 and len(hints) < 3)
            else:
                is_in_doubt = is_on_top and (width > 3 or (is_misplaced and not COMMENT.match(line)))
            if is_in_doubt:
                cause = f"has no columns named x, y and z, only {', '.join(names)[:100]}"
                raise FormatError(f"line {index + 1} {cause}; choose them with {OPTION}")


def _hinted_axis(name: str) -> int | None:
    """The axis that a word of this name stands for, as in LONGITUDE_CENTROID."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return next((axis for word in words for axis, place in enumerate(axes([word])) if place is not None), None)


def _refuse_ambiguous_commas(sample: list[list[str]], first: int) -> None:
    counting = [str(index) for index in range(len(sample[0]))]
    are_fractions_below = len(sample) > 1 and all("." in cell for cell in sample[1])
    if sample[0] == ["", *counting[:-1]] or (sample[0] == counting and are_fractions_below):  # as pandas writes
        raise FormatError(f"line {first + 1} may be a point or column numbers; name the columns x, y and z in it")
    # "-0,05" splits into numbers that nobody writes.
    values = [cell for row in sample for cell in row]
    if len(counting) > 3 and "." not in "".join(values) and any(re.fullmatch(r"0\d+|-0", cell) for cell in values):
        raise FormatError("seems to use commas as decimal marks and between columns; separate them with semicolons")
