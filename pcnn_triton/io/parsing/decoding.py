"""Bytes to text."""

import codecs
from typing import NamedTuple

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
    from charset_normalizer import from_bytes

    # Numbers look like noise to the library's statistics. With nothing to sample, it takes the first that is valid.
    match = from_bytes(data, 1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    assert match is not None
    return Decoded(str(match), "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding)
