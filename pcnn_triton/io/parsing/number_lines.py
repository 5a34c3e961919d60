"""Lines of numbers that need not be equally long, as the text mesh formats have."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.parsing import arrow
from pcnn_triton.io.parsing.decoding import decode

_PIECE = 2**18  # bytes
_WIDEST = 128  # columns
_BLANKS_TO_NEWLINES = bytes.maketrans(bytes(range(33)), b"\n" * 33)


class Rows(NamedTuple):
    values: np.ndarray  # float64
    ptr: np.ndarray  # line i is values[ptr[i] : ptr[i + 1]]; blank lines do not count

    @property
    def lines(self) -> int:
        return len(self.ptr) - 1

    def span(self, first: int, count: int, what: str) -> "Rows":
        check_count(count, self.lines - first, what)
        return Rows(self.values, self.ptr[first : first + count + 1])

    def check_end(self, lines: int) -> None:
        if self.lines > lines:
            raise FormatError(f"holds {self.lines:,} rows, but its header promises only {lines:,}")

    def rewrapped(self, kinds: Sequence[tuple[int, Sequence[bool]]], to_line_end: bool = False) -> "Rows | None":
        """One line for each record, however the file breaks them, or None if the records do not use up the values.

        Each kind of record is a count and, for each of its entries, whether it is a list that starts with its length.
        With `to_line_end`, a record also takes what is left of its last line.
        """
        total, ends = len(self.values), [np.zeros(1, np.int64)]
        if sum(count * len(lists) for count, lists in kinds) > total:
            return None
        values = self.values.tolist() if any(any(lists) for count, lists in kinds if count) else []
        line_ends = np.repeat(self.ptr[1:], np.diff(self.ptr)).tolist() if to_line_end else []
        for count, lists in kinds:
            at, found = int(ends[-1][-1]), []
            if not any(lists) and not to_line_end:
                ends += [at + len(lists) * np.arange(1, count + 1)] if count else []
                continue
            for _ in range(count):
                for is_list in lists:
                    if at >= total or (is_list and not 0 <= values[at] < total - at):
                        return None
                    at += 1 + int(values[at]) if is_list else 1
                at = line_ends[at - 1] if to_line_end else at
                found.append(at)
            ends += [np.array(found)] if count else []
        return Rows(self.values, np.concatenate(ends)) if ends[-1][-1] == total else None

    def table(self, least: int, what: str) -> np.ndarray:
        """As many leading columns as every line has, which must be at least `least`."""
        widths = np.diff(self.ptr)
        width = int(widths.min()) if len(widths) else least
        if width < least:
            raise FormatError(f"{what} {widths.argmin() + 1:,} has {width} values, not {least}")
        if self.ptr[-1] - self.ptr[0] == width * len(widths):
            return self.values[self.ptr[0] : self.ptr[-1]].reshape(-1, width)
        return self.values[self.ptr[:-1, None] + np.arange(width)]

    def lists(self, at: np.ndarray, what: str) -> np.ndarray:
        """The length of the list that each line announces at this index."""
        room = self.ptr[1:] - at - 1
        sizes = self.values.take(at, mode="clip")
        if not (is_whole := (sizes >= 0) & (sizes <= room) & (sizes == np.floor(sizes))).all():
            raise FormatError(f"{what} {is_whole.argmin() + 1:,} has fewer values than it promises")
        return sizes.astype(np.int64)


def word_starts(text: np.ndarray) -> np.ndarray:
    is_start = text > 32
    is_start[1:] &= text[:-1] <= 32
    return is_start


def _line_ends(data: bytes) -> np.ndarray:
    """How many words there are up to the end of each line that has any."""
    text = np.frombuffer(data, np.uint8)
    is_break = text == (10 if b"\n" in data else 13)
    marks = np.flatnonzero(word_starts(text) | is_break)
    breaks = np.flatnonzero(is_break.take(marks))
    ends = np.concatenate([[0], breaks - np.arange(len(breaks)), [len(marks) - len(breaks)]])
    return ends[1:][ends[1:] > ends[:-1]]


def _numbers(data: bytes) -> np.ndarray:
    if not data or data.isspace():
        return np.empty(0)
    try:
        return arrow.parse(data.translate(_BLANKS_TO_NEWLINES), ["float64"])[0]
    except ValueError as error:
        word = re.search(r"invalid value '(.{0,40})", str(error))
        raise FormatError(f"has {word[1].rstrip(chr(39)) if word else 'text'!r} where a number should be") from error


def _pieces(data: bytes, start: int = 0) -> Iterator[bytes]:
    """Whole lines, few enough at a time to stay in the processor's cache."""
    while start < len(data):
        end = data.find(b"\n", start + _PIECE) + 1 or len(data)
        yield data[start:end]
        start = end


def _even_rows(data: bytes) -> Rows | None:
    """Most lines are as wide as their neighbours and singly spaced, and a table parses twice as fast as its words."""
    first = data[: data.find(b"\n")]
    data = data.replace(b" \n", b"\n") if first.endswith(b" ") else data
    if len(data) < _PIECE // 2 or not 0 < (width := len(first.split())) <= _WIDEST:
        return None
    try:
        columns = arrow.parse(data, ["float64"] * width, missing=())
    except ValueError:
        return None
    return Rows(np.stack(columns, 1).ravel(), np.arange(0, len(columns[0]) * width + 1, width))


def read_rows(data: bytes, start: int = 0) -> Rows:
    values, ptrs, count = [np.empty(0)], [np.zeros(1, np.int64)], 0
    for piece in _pieces(data, start):
        rows = _even_rows(piece)
        values.append(rows.values if rows else _numbers(piece))
        ptrs.append((rows.ptr[1:] if rows else _line_ends(piece)) + count)
        count += len(values[-1])
    return Rows(np.concatenate(values), np.concatenate(ptrs))


def declared_integers(values: np.ndarray, dtype: np.typing.DTypeLike, text: bytes, at: np.ndarray) -> np.ndarray:
    """The values in their declared type, if it holds them. Large ones are read again, from these words of the text."""
    if np.dtype(dtype).itemsize == 8 and abs(values).max() >= 2**53:
        with contextlib.suppress(ValueError):
            words = arrow.read_table(text.translate(_BLANKS_TO_NEWLINES), ["string"]).column(0)
            return arrow.to_numpy(words.take(at.ravel()).cast(np.dtype(dtype).name)).reshape(values.shape)
    return cast_if_exact(values, dtype)


def without_comments(path: Path) -> bytes:
    data = decode(path.read_bytes()).text.encode()
    return re.sub(rb"#[^\r\n]*", b"", data) if b"#" in data else data
