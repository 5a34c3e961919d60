"""How a text table is laid out: its delimiter, its decimal mark, and what the lines above the numbers mean."""

import csv
import re
from typing import NamedTuple

from pcnn_triton.io.arrow import MISSING
from pcnn_triton.io.columns import axes
from pcnn_triton.io.failures import FormatError

_SAMPLE = 10  # lines
_DELIMITERS = (";", "\t", "|", ",", " ")
_MISSING = "|".join(map(re.escape, MISSING))
_NUMBER = re.compile(rf"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(?i:nan(\(\w*\))?|inf|infinity)|{_MISSING}")
COMMENT = re.compile(rf"[ \t]*(?!{_MISSING})(?:#|//|%)")


class Dialect(NamedTuple):
    delimiter: str  # " " stands for any run of spaces and tabs
    decimal: str
    first_row: int  # the index of the first line of numbers
    width: int
    fractions: list[int]  # the columns whose first value has a decimal mark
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
    if COMMENT.match(line):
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
    sample = [cells(line, delimiter) for line in lines[first : first + _SAMPLE] if not COMMENT.match(line)]
    if delimiter == "\t" and _are_aligned_by_tabs(sample):
        delimiter, sample = " ", [[cell for cell in row if cell] for row in sample]
    row, numbers = sample[0], [number for row in sample for number in _numbers(row)]
    decimal = "," if any("," in cell for cell in numbers) and not any("." in cell for cell in numbers) else "."

    above = [(index, line) for index, line in enumerate(lines[:first]) if line.strip(' \t,;|"')]
    header = _header(above, delimiter, row)
    if header is None:
        used = [
            index for index, cell in enumerate(row) if cell or any(any(other[index : index + 1]) for other in sample)
        ]
        names, found = None, used[:3]
        _refuse_false_titles(above, delimiter, len(used))
        if delimiter == ",":
            _refuse_ambiguous_commas(sample, first)
    else:
        top, names, found = header
        # With a header there is no doubt that the lines below it are rows, even if they lack a number or two.
        first = next((index for index, line in above if index > top and _numbers(cells(line, delimiter))[1:]), first)
        above = [(index, line) for index, line in above if index < first]
    counts = (line.strip(' \t,;|"') for _, line in reversed(above))
    promised = next((int(count) for count in counts if count.isdecimal()), None)
    fractions = [index for index, cell in enumerate(row) if decimal in cell and _NUMBER.fullmatch(cell)]
    return Dialect(delimiter, decimal, first, len(row), fractions, names, found, promised)


def _are_aligned_by_tabs(sample: list[list[str]]) -> bool:
    """Whether every row has as many values, but the first three of them move from cell to cell."""
    places = [[index for index, cell in enumerate(row) if cell] for row in sample if any(row)]
    return len(set(map(len, places))) == 1 and any(row[:3] != places[0][:3] for row in places)


def _first_row(lines: list[str]) -> tuple[int, str]:
    for index, line in enumerate(lines):
        if (delimiter := _delimiter(line)) is None:
            continue
        # A title such as "Scan 2 of 5, 12 May" has numbers too, but the next line is laid out otherwise.
        row, following = cells(line, delimiter), next((line for line in lines[index + 1 :] if line.strip()), line)
        is_like_next = _delimiter(following) == delimiter and len(cells(following, delimiter)) == len(row)
        if is_like_next or all(_NUMBER.fullmatch(cell) for cell in list(filter(None, row))[:3]):
            return index, delimiter
    example = next((f": {line.strip()[:60]!r}" for line in lines if re.search(r"\d.*\d", line)), "")
    raise FormatError(f"holds no points: none of its first lines has three plain numbers{example}")


def _header(above: list[tuple[int, str]], delimiter: str, row: list[str]) -> tuple[int, list[str], list[int]] | None:
    """The line that names the axes, its names, and where the axes are. Other lines are titles, units or comments."""
    for index, line in reversed(above):
        comment = COMMENT.match(line)
        bare = re.sub(r"^[\w ]*:\s", "", line[comment.end() :]) if comment else line  # "# columns: x y z"
        for mark in (delimiter, ",", " "):
            names = cells(re.sub(r" +(?=[(\[])", "", bare) if mark == " " else bare, mark)  # "x (m)" is one name
            found = [axis for axis in axes(names) if axis is not None]
            if len(found) < 3:
                continue
            while len(names) > len(row) and not names[-1]:
                names.pop()
            if len(names) <= len(row) and not any(row[len(names) :]):
                return index, names + [""] * (len(row) - len(names)), found
            if not comment or found != sorted(found):
                hint = "; with decimal commas, separate the columns with semicolons"
                hint *= delimiter == "," and len(row) > len(names)
                raise FormatError(f"line {index + 1} names {len(names)} columns, but the rows have {len(row)}{hint}")
    return None


def _refuse_false_titles(above: list[tuple[int, str]], delimiter: str, width: int) -> None:
    """Skipping a damaged first row, or a header with unknown names, would be a silent misread."""
    for index, line in above:
        names = [name for name in cells(line, delimiter) if name]
        if COMMENT.match(line) or len(names) < 2:
            continue
        signs = [bool(_NUMBER.fullmatch(names[0])), len(_numbers(names)) > 1, len(names) == width]
        if sum(signs) > 1:
            raise FormatError(f"line {index + 1} is neither a header nor a row of numbers: {line.strip()[:60]!r}")
        is_in_doubt = width > 3 or any(axis not in (None, place) for place, axis in enumerate(axes(names)))
        if len(names) == width and is_in_doubt and index == above[-1][0]:
            raise FormatError(f"line {index + 1} has no columns named x, y and z, only {', '.join(names)[:100]}")


def _refuse_ambiguous_commas(sample: list[list[str]], first: int) -> None:
    counting = [str(index) for index in range(len(sample[0]))]
    are_fractions_below = len(sample) > 1 and all("." in cell for cell in sample[1])
    if sample[0] == ["", *counting[:-1]] or (sample[0] == counting and are_fractions_below):  # as pandas writes
        raise FormatError(f"line {first + 1} may be a point or column numbers; name the columns x, y and z")
    # "-0,05" splits into numbers that nobody writes.
    values = [cell for row in sample for cell in row]
    if len(counting) > 3 and "." not in "".join(values) and any(re.fullmatch(r"0\d+|-0", cell) for cell in values):
        raise FormatError("seems to use commas as decimal marks and between columns; separate them with semicolons")
