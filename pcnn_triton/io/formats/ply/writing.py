"""Writing PLY. One that was read keeps its encoding, its comments, its types and its other elements' bytes."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcnn_triton.io.appearance import COLOURS, NORMALS, colour_bytes, colour_names, normal_names
from pcnn_triton.io.casting import cast_if_exact, common_type, numeric
from pcnn_triton.io.columns import Columns, plain_name, renamed, without
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.formats.ply.reading import CODES, FORMATS, TYPES, ByteOrder, Element, Lists, PlyOriginal, Property
from pcnn_triton.io.parsing import arrow
from pcnn_triton.io.parsing.number_lines import word_starts
from pcnn_triton.io.parsing.records import write_records
from pcnn_triton.io.point_file import PointFile

_Values = dict[str, np.ndarray | Lists]


def write(path: Path, file: PointFile) -> list[str]:
    original = file.original if isinstance(file.original, PlyOriginal) else None
    order, comments = (original.order, original.comments) if original else ("<", [])
    vertices, values = _vertices(file, original)
    elements = [vertices if each.name == "vertex" else each for each in original.elements] if original else [vertices]
    has_new_faces = not (original and _keeps_faces(file, original))
    if has_new_faces:
        elements = [element for element in elements if element.name != "face"]
        if file.faces is not None:
            corners = Property("vertex_indices", "i", "B", b"property list uchar int vertex_indices")
            elements.append(Element("face", len(file.faces), [corners], b"element face %d" % len(file.faces)))

    encoding = next(name for name, mark in FORMATS.items() if mark == order)
    lines = [b"ply", f"format {encoding} 1.0".encode(), *comments]
    for element in elements:
        lines += [element.line, *(entry.line for entry in element.properties)]
    with open(path, "wb") as stream:
        stream.write(b"\n".join([*lines, b"end_header\n"]))
        for element in elements:
            if element is vertices:
                _write_vertices(stream, element, values, order)
            elif element.name == "face" and has_new_faces and file.faces is not None:
                columns = dict(zip("abc", file.faces.astype(np.int32).T, strict=True))
                _write_columns(stream, {"length": np.full(len(file.faces), 3, np.uint8)} | columns, order)
            elif original and element.name in original.spans:
                _copy(stream, original, element.name)
    return [what for what in original.unshared if what.startswith("face")] if original and has_new_faces else []


def _keeps_faces(file: PointFile, original: PlyOriginal) -> bool:
    if original.triangles is None or not len(original.triangles):
        return file.faces is None
    return file.faces is not None and np.array_equal(file.faces, original.triangles)


def _vertices(file: PointFile, original: PlyOriginal | None) -> tuple[Element, _Values]:
    properties: list[Property] = []
    values: _Values = {}
    if original:
        held, rest = original.sorted_into_fields(file.points, file.columns)
        for entry in next(element for element in original.elements if element.name == "vertex").properties:
            if entry.length_code:
                properties.append(entry)
                values[entry.name] = original.lists[entry.name]
            elif entry.name in held and (column := held[entry.name][0]).dtype.kind in "biuf":
                holds_any_digits = not original.order and entry.code in "fd" and column.dtype.kind == "f"
                column = column if holds_any_digits else cast_if_exact(column, entry.code)
                is_declared = holds_any_digits or column.dtype == entry.code
                values[entry.name] = column = column if is_declared else _held(entry.name, common_type(column))
                properties.append(entry if is_declared else _property(entry.name, column))
        new = _new_columns(rest)
    else:
        points = dict(zip("xyz", cast_if_exact(file.points, np.float32).T, strict=True))
        new = points | renamed(_new_columns(file.columns), str, points)
    for name, column in renamed(new, str, values).items():
        properties.append(_property(name, column))
        values[name] = column
    return Element("vertex", len(file.points), properties, b"element vertex %d" % len(file.points)), values


def _new_columns(columns: Columns) -> Columns:
    """Under the names and in the types that viewers know."""
    normals, colours = normal_names(columns), colour_bytes(columns)
    new = {
        name: columns[own].astype(np.promote_types(columns[own].dtype, "f4"), copy=False)
        for name, own in zip(NORMALS, normals, strict=False)
    }
    new |= {} if colours is None else dict(zip(COLOURS, colours.T, strict=True))
    rest = renamed(numeric(without(columns, normals + colour_names(columns))), plain_name, new)
    return new | {name: _held(name, column) for name, column in rest.items()}


def _held(name: str, column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "f" or column.itemsize < 8:
        return column
    if column.min() < -(2**53) or column.max() > 2**53:
        raise FormatError(f"PLY cannot hold the 64-bit integers in {name}; write .pcd, .las or .npz")
    return column.astype(np.float64)


def _property(name: str, column: np.ndarray) -> Property:
    code = CODES[column.dtype.name]
    return Property(name, code, None, f"property {TYPES[code]} {name}".encode())


def _write_columns(stream: BinaryIO, columns: Columns, order: ByteOrder) -> None:
    if order:
        write_records(stream, columns, order)
    else:
        arrow.write_rows(stream, list(columns.values()), " ")


def _write_vertices(stream: BinaryIO, element: Element, values: _Values, order: ByteOrder) -> None:
    scalars = {name: column for name, column in values.items() if isinstance(column, np.ndarray)}
    if len(scalars) == len(values):
        _write_columns(stream, scalars, order)
        return

    def printed(items: np.ndarray, code: str) -> bytes:
        if order:
            return items.astype(order + code).tobytes()
        return "".join(f"{item!s} " for item in (items if code in "fd" else items.astype(code))).encode()

    for row in range(element.rows):
        parts = []
        for entry in element.properties:
            column = values[entry.name]
            if isinstance(column, Lists):
                start, size = column.starts[row], column.sizes[row]
                parts.append(printed(np.array([size]), str(entry.length_code)))
                parts.append(printed(column.values[start : start + size], entry.code))
            else:
                parts.append(printed(column[row : row + 1], entry.code))
        stream.write(b"".join(parts) if order else b"".join(parts)[:-1] + b"\n")


def _copy(stream: BinaryIO, original: PlyOriginal, name: str) -> None:
    body, (start, end) = memoryview(original.data)[original.start :], original.spans[name]
    if original.order:
        stream.write(body[start:end])
        return
    starts = np.append(np.flatnonzero(word_starts(np.frombuffer(body, np.uint8))), len(body))
    text = bytes(body[starts[start] : starts[end]]).rstrip()
    stream.write((text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text) + b"\n")
