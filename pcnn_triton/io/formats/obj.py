"""Wavefront OBJ meshes: the `v` lines in order, neither merged nor split, and the faces of all groups."""

import re
from pathlib import Path

import numpy as np

from pcnn_triton.io.appearance import COLOURS, NORMALS
from pcnn_triton.io.coordinates import stack_points
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.parsing.number_lines import Rows, read_rows, without_comments, word_starts
from pcnn_triton.io.point_file import Original, PointFile, present, recut
from pcnn_triton.io.surface import triangulate, uncut, unfolded

_UNSHARED = {b"vt": "texture coordinates", b"usemtl": "materials", b"g": "groups", b"l": "lines"}


class _Lines:
    """The lines of a file, to be picked by their first word."""

    def __init__(self, data: bytes) -> None:
        self.text = np.frombuffer(b"\n" + data + b"\n\n\n", np.uint8)
        self.starts = np.flatnonzero(self.text[:-3] == 10) + 1
        self.initials = self.text.take(self.starts)

    def starting_with(self, keyword: bytes) -> np.ndarray:
        is_match = self.initials == keyword[0]
        starts = self.starts[is_match]
        is_whole = self.text.take(starts + len(keyword), mode="clip") <= 32
        for index, letter in enumerate(keyword[1:], 1):
            is_whole &= self.text.take(starts + index, mode="clip") == letter
        is_match[is_match] = is_whole
        return is_match

    def after(self, keyword: bytes) -> bytes:
        """What follows the keyword on each of its lines."""
        is_match = self.starting_with(keyword)
        text = self.text.copy()
        for index in range(len(keyword)):
            text[self.starts[is_match] + index] = 32
        return text[1:][np.repeat(is_match, np.diff(self.starts, append=len(text)))].tobytes()


def read(path: Path) -> PointFile:
    data = without_comments(path)
    if b"\\" in data:
        data = re.sub(rb"\\[ \t]*\r?\n\s*(?=[-+.\d])", b" ", data)
    data = (data if b"\n" in data else data.replace(b"\r", b"\n")).lstrip()
    lines = _Lines(data)
    if np.isin(lines.initials, (9, 32)).any():
        lines = _Lines(re.sub(rb"\n[ \t]+", b"\n", data))

    vertices = read_rows(lines.after(b"v")).table(3, "vertex").T
    is_vertex = lines.starting_with(b"v")
    if vertices.shape[1] != is_vertex.sum():
        raise FormatError("has a vertex with no coordinates")
    columns = dict(zip(COLOURS, vertices[3:6].copy(), strict=True)) if len(vertices) >= 6 else {}
    fans, sizes, shares_indices = _faces(lines, np.cumsum(is_vertex)[lines.starting_with(b"f")])
    points, unshared = stack_points(list(vertices[:3])), uncut(sizes)
    # Normals belong to corners, and to vertices only where each corner gives both the same index.
    if shares_indices and lines.starting_with(b"vn").sum() == vertices.shape[1]:
        columns |= dict(zip(NORMALS, read_rows(lines.after(b"vn")).table(3, "normal").T[:3].copy(), strict=True))
    elif lines.starting_with(b"vn").any():
        unshared += ("normals of corners",)
    unshared += present({what: lines.starting_with(keyword).any() for keyword, what in _UNSHARED.items()})
    faces = unfolded(points, fans, sizes)
    original = Original(rows=vertices.shape[1], unshared=unshared, recut=recut(fans, faces))
    return PointFile(points, columns, faces, original=original)


def _faces(lines: _Lines, vertices_before: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The fans, the polygons' sizes, and whether each corner's last index is the same as its first."""
    text = lines.after(b"f")
    spaced = text.replace(b"/", b" ")
    values, ptr = corners = read_rows(spaced)
    shares_indices = True
    if b"/" in text:
        starts = np.flatnonzero(word_starts(np.frombuffer(spaced, np.uint8)))
        firsts = np.flatnonzero(np.frombuffer(text, np.uint8).take(starts - 1) != ord("/"))
        corners = Rows(values[firsts], np.searchsorted(firsts, ptr))
        shares_indices = np.array_equal(corners.values, values[np.append(firsts[1:], len(values)) - 1])
    sizes = np.diff(corners.ptr)
    if len(sizes) != len(vertices_before) or (sizes < 3).any():
        raise FormatError("has a face with fewer than three corners")
    indices = corners.values - 1
    if (corners.values < 0).any():  # counted back from the latest vertex
        indices = np.where(corners.values < 0, corners.values + np.repeat(vertices_before, sizes), indices)
    return triangulate(indices, corners.ptr[:-1], sizes), sizes, shares_indices
