"""From the lines of a table to nothing but its rows, evenly separated."""

import re
from typing import NamedTuple

import numpy as np

from pcnn_triton.io.formats.text.dialect import COMMENT, Dialect

_NO_ROW = rf'{COMMENT.pattern}[^\r\n]*|[ \t,;|"]+'
_COUNT = r"[ \t]*(\d+)[ \t,;|]*"
_PLAIN_STARTS = bytes(range(256)).translate(None, b'#/% \t,;|"')


class Tidy(NamedTuple):
    rows: bytes  # empty lines remain, since Arrow skips them
    delimiter: str
    notes: list[tuple[int, bytes]]  # each comment and count line, after the number of rows above it
    promised: int | None  # the sum of the count lines


def tidy(body: bytes, dialect: Dialect) -> Tidy:
    delimiter, promised = dialect.delimiter, dialect.promised
    text = np.frombuffer(body, np.uint8)
    breaks = np.flatnonzero(text[:-1] == 10)
    initials = text[1:].take(breaks)  # of all lines but the first, which is a row
    is_filled = (initials != 10) & (initials != 13)
    count = int(np.count_nonzero(is_filled)) + 1

    has_blocks = promised is not None and promised != count  # PTS files hold one for each scan
    notes, pieces, end, skipped = [], [], 0, 0
    if has_blocks or initials.tobytes().translate(None, _PLAIN_STARTS):
        breaks = breaks[is_filled]
        pattern = f"{_NO_ROW}|{_COUNT}" if has_blocks else _NO_ROW
        for line in re.finditer(rf"\n(?:{pattern})(?=\r|\n|\Z)".encode(), body):
            if body.count(b'"', end, line.start()) % 2:  # within a quoted cell
                continue
            pieces.append(body[end : line.start()])
            if line[0].strip(b'\n \t,;|"'):
                notes.append((int(breaks.searchsorted(line.start())) + 1 - skipped, line[0][1:]))
            if promised is not None and line.lastindex:
                promised += int(line[1])
            end, skipped = line.end(), skipped + 1
    rows = b"".join([*pieces, body[end:]]) if pieces else body

    # Tabs that only align, or end some lines, are plain white space.
    if dialect.has_only_words and rows.count(b"\t") != (count - skipped) * (dialect.width - 1):
        delimiter = " "
    return Tidy(_single_spaced(rows) if delimiter == " " else rows, delimiter, notes, promised)


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ").replace(b"\r", b"").lstrip()
    text = np.frombuffer(data, np.uint8)
    is_blank = np.append(text <= 32, text[-1:] == 32)  # the end counts as a line break after a space
    if not (is_blank[1:] & is_blank[:-1]).any():
        return data
    is_kept = (text != 32) | ~is_blank[1:]
    if b'"' in data:
        is_kept |= np.logical_xor.accumulate(text == ord('"'))
    return text[is_kept].tobytes().replace(b"\n ", b"\n")
