"""PLY: text and binary in, binary out."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcnn_triton.io.columns import (
    COLOURS,
    NORMALS,
    Columns,
    cast_if_exact,
    colour_names,
    normal_names,
    numeric,
    plain_name,
    renamed,
    split_points,
    without,
)
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.point_file import PointFile
from pcnn_triton.io.records import read_records, write_records
from pcnn_triton.io.rows import Rows, check_count, read_rows
from pcnn_triton.io.surface import triangulate

_NAMES = {"b": "char", "B": "uchar", "h": "short", "H": "ushort", "i": "int", "I": "uint", "f": "float", "d": "double"}
_CODES = {name: code for code, old in _NAMES.items() for name in (old, np.dtype(code).name)} | {
    "int64": "q",
    "uint64": "Q",
}
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_CORNERS = ("vertex_indices", "vertex_index")


class _Property(NamedTuple):
    name: str
    code: str
    length_code: str | None  # for a list


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class _Contents(NamedTuple):
    scalars: Columns
    triangles: np.ndarray | None


def read(path: Path) -> PointFile:
    data = path.read_bytes()
    order, elements, offset = _header(data)
    contents = {}
    if order:
        for element in elements:
            contents[element.name], offset = _binary(data, offset, element, order)
        if data[offset:].strip(b"\0\r\n "):
            raise FormatError(f"holds {len(data) - offset:,} bytes more than its header promises")
    else:
        rows, line = read_rows(data, offset), 0
        for element in elements:
            contents[element.name] = _text(rows.span(line, element.rows, f"{element.name} rows"), element)
            line += element.rows
        rows.check_end(line)
    if "vertex" not in contents:
        raise FormatError("holds no points")
    if "face" in contents and contents["face"].triangles is None:
        raise FormatError(f"its faces have no list named {' or '.join(_CORNERS)}")
    faces = contents["face"].triangles if "face" in contents else None
    return PointFile(*split_points(contents["vertex"].scalars), faces)


def _header(data: bytes) -> tuple[str, list[_Element], int]:
    if not re.match(rb"(\xef\xbb\xbf)?\s*(ply|PLY)\s", data):
        raise FormatError("is not a PLY file: it does not start with 'ply'")
    if not (end := re.search(rb"[\r\n]\s*end_header[ \t]*(\r\n|\n|\r|\Z)", data)):
        raise FormatError("is truncated: its header has no end_header line")
    order = None
    elements: list[_Element] = []
    for line in data[: end.start()].splitlines():
        match line.decode(errors="replace").split():  # comments come in any encoding
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count), []))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _CODES.keys():
                elements[-1].properties.append(_Property(name, _CODES[kind], _CODES[length]))
            case ["property", kind, name] if elements and kind in _CODES:
                elements[-1].properties.append(_Property(name, _CODES[kind], None))
            case ["format" | "element" | "property", *_] as parts:
                raise FormatError(f"has a header line that is not valid PLY: {' '.join(parts)[:80]!r}")
    if order is None:
        raise FormatError("has no format line in its header")
    groups = [[entry.name for entry in element.properties] for element in elements]
    if any(len(set(names)) < len(names) for names in (*groups, [element.name for element in elements])):
        raise FormatError("has a name twice in its header")
    return order, [element for element in elements if element.rows and element.properties], end.end()


def _text(rows: Rows, element: _Element) -> _Contents:
    table = rows.table(len(element.properties), element.name)
    scalars, triangles = {}, None
    at, is_aligned = rows.ptr[:-1], True
    for index, (name, code, length_code) in enumerate(element.properties):
        if length_code:
            sizes = rows.lists(at + index, element.name)
            triangles = triangulate(rows.values, at + index + 1, sizes) if name in _CORNERS else triangles
            at, is_aligned = at + sizes, False
        elif element.name == "vertex":
            values = table[:, index] if is_aligned else rows.values.take(at + index, mode="clip")
            # Coordinates keep every digit, since survey files often declare them as float.
            is_float = code == "f" and name not in ("x", "y", "z")
            scalars[name] = values.astype(code) if is_float else values if code == "f" else cast_if_exact(values, code)
    if element.name == "vertex" and (is_wrong := at + len(element.properties) != rows.ptr[1:]).any():
        raise FormatError(f"vertex {is_wrong.argmax() + 1:,} does not have the values that the header lists")
    return _Contents(scalars, triangles)


def _binary(data: bytes, offset: int, element: _Element, order: str) -> tuple[_Contents, int]:
    """Rows are read as one block if every list is as long as in the first row."""
    what = f"{element.name} rows"
    least = sum(struct.calcsize(length_code or code) for _, code, length_code in element.properties)
    check_count(element.rows, (len(data) - offset) // least, what)
    lengths = {name: int(sizes[0]) for name, sizes in _walk(data, offset, element._replace(rows=1), order)[0].items()}
    layout: list[tuple] = []
    for name, code, length_code in element.properties:
        layout += [(f"{name} length", order + length_code)] if length_code else []
        layout += [(name, order + code, (lengths[name],) if length_code else ())]
    dtype = np.dtype(layout)
    if not lengths or offset + element.rows * dtype.itemsize <= len(data):
        records = read_records(data, offset, dtype, element.rows, what)
        if all((records[f"{name} length"] == length).all() for name, length in lengths.items()):
            scalars = {name: records[name] for name, _, length_code in element.properties if not length_code}
            triangles = next((records[name] for name in _CORNERS if name in lengths), None)
            if triangles is not None and (size := triangles.shape[1]) != 3:
                triangles = triangulate(triangles.ravel(), size * np.arange(element.rows), np.full(element.rows, size))
            return _Contents(scalars, triangles), offset + records.nbytes
    return _uneven(data, offset, element, order)


def _walk(data: bytes, offset: int, element: _Element, order: str) -> tuple[Columns, int]:
    """Every list's length, and where the element ends. Each length decides where the next one is."""
    steps, gap = [], 0
    lengths: dict[str, list[int]] = {}
    for name, code, length_code in element.properties:
        if length_code:
            prefix = struct.Struct(order + length_code.upper())
            steps.append((gap, prefix.unpack_from, prefix.size, struct.calcsize(code), lengths.setdefault(name, [])))
        gap = 0 if length_code else gap + struct.calcsize(code)
    try:
        for _ in range(element.rows):
            for before, unpack, prefix_size, item_size, found in steps:
                (length,) = unpack(data, offset + before)
                found.append(length)
                offset += before + prefix_size + length * item_size
            offset += gap
    except struct.error:
        offset = len(data) + 1
    if offset > len(data):
        raise FormatError(f"is truncated: it ends within its {element.name} rows")
    return {name: np.array(found) for name, found in lengths.items()}, offset


def _uneven(data: bytes, offset: int, element: _Element, order: str) -> tuple[_Contents, int]:
    lengths, end = _walk(data, offset, element, order)
    sizes = [
        struct.calcsize(length_code) + lengths[name] * struct.calcsize(code) if length_code else struct.calcsize(code)
        for name, code, length_code in element.properties
    ]
    row_sizes = np.asarray(sum(sizes))
    at = offset + np.cumsum(row_sizes) - row_sizes
    scalars, triangles = {}, None
    for (name, code, length_code), size in zip(element.properties, sizes, strict=True):
        item_size = struct.calcsize(code)
        at_any_byte = np.ndarray(len(data) - item_size + 1, order + code, data, strides=1)
        if not length_code:
            scalars[name] = at_any_byte[at]
        elif name in _CORNERS:
            counts = lengths[name]
            starts = np.cumsum(counts) - counts
            first_bytes = np.repeat(at + struct.calcsize(length_code) - starts * item_size, counts)
            triangles = triangulate(at_any_byte[first_bytes + item_size * np.arange(counts.sum())], starts, counts)
        at = at + size
    return _Contents(scalars, triangles), end


def write(path: Path, file: PointFile) -> None:
    columns = dict(zip("xyz", cast_if_exact(file.points, np.float32).T, strict=True))
    for names, values in ((NORMALS, file.normals), (COLOURS, file.colours)):
        columns |= {} if values is None else dict(zip(names, values.T, strict=True))
    rest = without(file.columns, normal_names(file.columns) + colour_names(file.columns))
    for name, column in renamed(numeric(rest, "PLY"), plain_name, columns).items():
        if column.dtype.kind in "iu" and column.itemsize == 8:
            if column.min() < -(2**53) or column.max() > 2**53:
                raise FormatError(f"PLY cannot hold the 64-bit integers in {name}; write .pcd, .las or .npz")
            column = column.astype(np.float64)
        columns[name] = column

    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(file.points)}"]
    lines += [f"property {_NAMES[_CODES[column.dtype.name]]} {name}" for name, column in columns.items()]
    if file.faces is not None:
        lines += [f"element face {len(file.faces)}", "property list uchar int vertex_indices"]
    with open(path, "wb") as stream:
        stream.write("\n".join([*lines, "end_header\n"]).encode())
        write_records(stream, columns)
        if file.faces is not None:
            corners = dict(zip("abc", file.faces.astype(np.int32).T, strict=True))
            write_records(stream, {"length": np.full(len(file.faces), 3, np.uint8)} | corners)
