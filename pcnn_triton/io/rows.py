"""Lines of numbers that need not be equally long, as the text mesh formats have."""

import re
from typing import NamedTuple

import numpy as np

from pcnn_triton.io import arrow
from pcnn_triton.io.failures import FormatError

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


def check_count(promised: int, held: int, what: str) -> None:
    if not 0 <= promised <= held:
        raise FormatError(f"is truncated: its header promises {promised:,} {what}, but it holds {max(held, 0):,}")


def words(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The byte at which each word starts, and each line's first word as a ptr."""
    text = np.frombuffer(data, np.uint8)
    is_start = text > 32
    is_start[1:] &= text[:-1] <= 32
    is_break = text == (10 if b"\n" in data else 13)
    marks = np.flatnonzero(is_start | is_break)
    is_word = is_start.take(marks)
    breaks = np.flatnonzero(~is_word)
    starts = marks[is_word]
    ends = np.concatenate([[0], breaks - np.arange(len(breaks)), [len(starts)]])
    return starts, ends[np.diff(ends, prepend=-1) > 0]


def numbers(data: bytes) -> np.ndarray:
    if not data or data.isspace():
        return np.empty(0)
    try:
        return arrow.parse(data.translate(_BLANKS_TO_NEWLINES), ["float64"])[0]
    except ValueError as error:
        word = re.search(r"invalid value '(.{0,40})", str(error))
        raise FormatError(f"has {word[1].rstrip(chr(39)) if word else 'text'!r} where a number should be") from error


def read_rows(data: bytes) -> Rows:
    return Rows(numbers(data), words(data)[1])


def without_comments(data: bytes) -> bytes:
    data = data.removeprefix(b"\xef\xbb\xbf")
    return re.sub(rb"#[^\r\n]*", b"", data) if b"#" in data else data
