"""OFF meshes, with the colour and normal variants."""

import re
from pathlib import Path

import numpy as np

from pcnn_triton.io.appearance import COLOURS, NORMALS
from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.coordinates import stack_points
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.parsing.number_lines import read_rows, without_comments
from pcnn_triton.io.point_file import Original, PointFile, present, recut
from pcnn_triton.io.surface import triangulate, uncut, unfolded

# Many of ModelNet's files have no line break after OFF.
_HEADER = re.compile(rb"\s*(?:ST)?(C?)(N?)OFF\s*(\d+)[ \t]+(\d+)[ \t\d]*(?=[\r\n]|\Z)")


def read(path: Path) -> PointFile:
    data = without_comments(path)
    if not (header := _HEADER.match(data)):
        raise FormatError("is not a text OFF file: it must start with OFF and the numbers of vertices and faces")
    has_colours, has_normals, *counts = header.groups()
    vertex_count, face_count = map(int, counts)
    rows = read_rows(data, header.end())
    names = (NORMALS if has_normals else ()) + (COLOURS if has_colours else ())
    if rows.lines != vertex_count + face_count:
        kinds = [(vertex_count, [False] * (3 + len(names))), (face_count, [True])]
        rows = rows.rewrapped(kinds) or rows.rewrapped(kinds, to_line_end=True) or rows
    vertices = rows.span(0, vertex_count, "vertices").table(3 + len(names), "vertex").T
    polygons = rows.span(vertex_count, face_count, "faces")
    rows.check_end(vertex_count + face_count)
    sizes = polygons.lists(polygons.ptr[:-1], "face")
    points = stack_points(list(vertices[:3]))
    fans = triangulate(rows.values, polygons.ptr[:-1] + 1, sizes)
    faces = unfolded(points, fans, sizes)
    unshared = uncut(sizes) + present({"face colours": (np.diff(polygons.ptr) > sizes + 1).any()})
    columns = dict(zip((*names, "alpha") if has_colours else names, vertices[3:].copy(), strict=False))
    if has_colours and vertex_count and max(columns[name].max() for name in COLOURS) > 1:
        columns |= {name: cast_if_exact(columns[name], np.uint8) for name in columns if name not in NORMALS}
    original = Original(rows=vertex_count, unshared=unshared, recut=recut(fans, faces))
    return PointFile(points, columns, faces, original=original)
