"""Bytes to text."""

from typing import NamedTuple

from pcnn_triton.errors import require

# A table has too few letters to tell code pages apart. Latin-1 takes any bytes, and writes them back as they were.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(data: bytes) -> Decoded:
    # Numbers look like noise to the library's statistics. With nothing to sample, it takes the first that is valid.
    options = {"steps": 1, "chunk_size": 1, "threshold": 100, "preemptive_behaviour": False}
    match = require("charset_normalizer").from_bytes(data, cp_isolation=_ENCODINGS, **options).best()
    return Decoded(str(match), "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding)
