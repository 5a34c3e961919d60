"""STL meshes, binary and text. Every triangle has three vertices of its own."""

import re
from pathlib import Path

import numpy as np

from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.parsing.decoding import as_utf8
from pcnn_triton.io.parsing.number_lines import read_rows
from pcnn_triton.io.parsing.records import read_records
from pcnn_triton.io.point_file import PointFile

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", 9), ("attributes", "<u2")])
_HEADER_SIZE = 84


def read(path: Path) -> PointFile:
    text = as_utf8(data := path.read_bytes())
    # Binary files may start with "solid" too, but the count in their header has a zero byte.
    is_text = re.match(rb"(\xef\xbb\xbf)?\s*solid", text, re.IGNORECASE) and b"\0" not in text[80:1024]
    points = _text(text.lower()) if is_text else _binary(data)
    return PointFile(points, faces=np.arange(len(points)).reshape(-1, 3))


def _binary(data: bytes) -> np.ndarray:
    if len(data) < _HEADER_SIZE:
        raise FormatError("is truncated: it ends within its header")
    count = int.from_bytes(data[80:_HEADER_SIZE], "little")
    facets = read_records(data, _HEADER_SIZE, _FACET, count, "triangles")
    if len(data[_HEADER_SIZE + facets.nbytes :].strip(b"\0")) >= _FACET.itemsize:
        raise FormatError(f"holds more than the {count:,} triangles that its header promises")
    return facets["corners"].astype(np.float64).reshape(-1, 3)


def _text(data: bytes) -> np.ndarray:
    if data.rfind(b"endsolid") < data.rfind(b"facet normal"):
        raise FormatError("is truncated: it has no endsolid line")
    corners = read_rows(b"\n".join(re.findall(rb"vertex[ \t]+([^\r\n]*)", re.sub(rb"solid[^\r\n]*", b"", data))))
    if corners.lines != 3 * data.count(b"endloop"):
        raise FormatError("has a facet that is not a triangle")
    return np.ascontiguousarray(corners.table(3, "vertex")[:, :3])
