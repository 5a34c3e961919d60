"""Bytes to text."""

import codecs
from typing import NamedTuple

from pcnn_triton.errors import require

# A table has too few letters to tell code pages apart. Latin-1 takes any bytes, and writes them back as they were.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


class Decoded(NamedTuple):
    text: str
    encoding: str


def as_utf8(data: bytes) -> bytes:
    """For formats that may be binary, and so are known for wide text only by its byte-order mark."""
    marks = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
    return decode(data).text.encode() if data.startswith(marks) else data


def decode(data: bytes) -> Decoded:
    # Numbers look like noise to the library's statistics. With nothing to sample, it takes the first that is valid.
    options = {"steps": 1, "chunk_size": 1, "threshold": 100, "preemptive_behaviour": False}
    match = require("charset_normalizer").from_bytes(data, cp_isolation=_ENCODINGS, **options).best()
    return Decoded(str(match), "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding)
