"""Reading PLY."""

import dataclasses
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.columns import Columns
from pcnn_triton.io.coordinates import split_points
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.parsing.decoding import as_utf8
from pcnn_triton.io.parsing.number_lines import Rows, declared_integers, read_rows
from pcnn_triton.io.parsing.records import read_records
from pcnn_triton.io.point_file import Original, PointFile, present, recut, snapshot
from pcnn_triton.io.reference_systems import system_of_names
from pcnn_triton.io.surface import fans, triangulate, uncut, unfolded

ByteOrder = Literal["", "<", ">"]  # text has none

TYPES = {"b": "char", "B": "uchar", "h": "short", "H": "ushort", "i": "int", "I": "uint", "f": "float", "d": "double"}
CODES = {name: code for code, old in TYPES.items() for name in (old, np.dtype(code).name)}
CODES |= {"int64": "q", "uint64": "Q"}
FORMATS: dict[str, ByteOrder] = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_CORNERS = ("vertex_indices", "vertex_index")
_LARGE = 1024  # above this, the text of a float often has more digits than float32


class Property(NamedTuple):
    name: str
    code: str
    length_code: str | None  # for a list
    line: bytes  # of the header


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[Property]
    line: bytes


class Lists(NamedTuple):
    """One list for each row."""

    values: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


class _Contents(NamedTuple):
    scalars: Columns
    lists: dict[str, Lists]  # of the vertices only
    triangles: np.ndarray | None = None
    sizes: np.ndarray = np.empty(0, int)  # of the polygons


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlyOriginal(Original):
    suffix: str = ".ply"
    order: ByteOrder
    comments: list[bytes]
    elements: list[Element]
    lists: dict[str, Lists]
    triangles: np.ndarray | None
    data: bytes  # the file, unless it holds only vertices
    start: int  # of its body
    spans: dict[str, tuple[int, int]]  # where each element is in the body: in bytes, or in words of text


def read(path: Path, given: Sequence[str] | None = None) -> PointFile:
    data = as_utf8(path.read_bytes())
    order, comments, elements, start = _header(data)
    filled = [element for element in elements if element.rows and element.properties]
    contents, spans = {}, {}
    if order:
        offset = start
        for element in filled:
            contents[element.name], end = _binary(data, offset, element, order)
            spans[element.name], offset = (offset - start, end - start), end
        if data[offset:].strip(b"\0\r\n "):
            raise FormatError(f"holds {len(data) - offset:,} bytes more than its header promises")
    else:
        rows, line = read_rows(data, start), 0
        if rows.lines != sum(element.rows for element in filled):
            kinds = [(element.rows, [bool(entry.length_code) for entry in element.properties]) for element in filled]
            rows = rows.rewrapped(kinds) or rows
        for element in filled:
            span = rows.span(line, element.rows, f"{element.name} rows")
            contents[element.name] = _text(span, element, memoryview(data)[start:], given)
            spans[element.name], line = (int(span.ptr[0]), int(span.ptr[-1])), line + element.rows
        rows.check_end(line)
    if "vertex" not in contents:
        raise FormatError("holds no points")
    faces = contents.get("face", _Contents({}, {}))
    if "face" in contents and faces.triangles is None:
        raise FormatError(f"its faces have no list named {' or '.join(_CORNERS)}")

    vertices = contents["vertex"]
    points, columns, axis_names = split_points(vertices.scalars, given)
    triangles = None if faces.triangles is None else unfolded(points, faces.triangles, faces.sizes)
    original = PlyOriginal(
        rows=len(points),
        fields={name: (name,) for name in vertices.scalars},
        axes=axis_names,
        unshared=present({"comments": comments}) + uncut(faces.sizes) + _unshared(filled),
        recut=recut(faces.triangles, triangles),
        order=order,
        comments=comments,
        elements=elements,
        lists=vertices.lists,
        triangles=snapshot(triangles),
        data=data if len(filled) > 1 else b"",
        start=start,
        spans=spans,
    )
    crs, units = system_of_names(axis_names)
    return PointFile(points, columns, triangles, crs=crs, units=units, original=original)


def _unshared(elements: list[Element]) -> tuple[str, ...]:
    names = []
    for element in elements:
        if element.name == "vertex":
            names += [f"vertex list {entry.name}" for entry in element.properties if entry.length_code]
        elif element.name == "face":
            names += [f"face property {entry.name}" for entry in element.properties if entry.name not in _CORNERS]
        else:
            names.append(f"element {element.name}")
    return tuple(names)


def _header(data: bytes) -> tuple[ByteOrder, list[bytes], list[Element], int]:
    if not (magic := re.match(rb"(\xef\xbb\xbf)?\s*(ply|PLY)\s", data)):
        raise FormatError("is not a PLY file: it does not start with 'ply'")
    if not (end := re.search(rb"[\r\n]\s*end_header[ \t]*(\r\n|\n|\r|\Z)", data)):
        raise FormatError("is truncated: its header has no end_header line")
    order, comments = None, []
    elements: list[Element] = []
    for line in map(bytes.strip, data[magic.end() : end.start()].splitlines()):
        match line.decode(errors="backslashreplace").split():  # each line is written again as the bytes that it is
            case ["format", name, _] if name in FORMATS:
                order = FORMATS[name]
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name, int(count), [], line))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= CODES.keys():
                elements[-1].properties.append(Property(name, CODES[kind], CODES[length], line))
            case ["property", kind, name] if elements and kind in CODES:
                elements[-1].properties.append(Property(name, CODES[kind], None, line))
            case ["format" | "element" | "property", *_] as parts:
                raise FormatError(f"has a header line that is not valid PLY: {' '.join(parts)[:80]!r}")
            case [word, *_]:
                comments.append(line if word in ("comment", "obj_info") else b"comment " + line)
    if order is None:
        raise FormatError("has no format line in its header")
    groups = [[entry.name for entry in element.properties] for element in elements]
    if any(len(set(names)) < len(names) for names in (*groups, [element.name for element in elements])):
        raise FormatError("has a name twice in its header")
    return order, comments, elements, end.end()


def _contents(element: Element, scalars: Columns, lists: dict[str, Lists]) -> _Contents:
    if element.name == "face" and (corners := next((lists[name] for name in _CORNERS if name in lists), None)):
        return _Contents({}, {}, triangulate(*corners), corners.sizes)
    return _Contents(scalars, lists)


def _text(rows: Rows, element: Element, body: memoryview, given: Sequence[str] | None) -> _Contents:
    table = rows.table(len(element.properties), element.name)
    scalars, lists = {}, {}
    at = rows.ptr[:-1]
    for index, (name, code, length_code, _) in enumerate(element.properties):
        if length_code:
            lists[name] = Lists(rows.values, at + index + 1, rows.lists(at + index, element.name))
            at = at + lists[name].sizes
        elif element.name == "vertex":
            values = rows.values.take(at + index, mode="clip") if lists else table[:, index]
            if code in "qQ":
                values = declared_integers(values, code, bytes(body), at + index)
            elif code != "f":
                values = cast_if_exact(values, code)
            # Coordinates keep every digit, since survey files often declare them as float. So do times.
            elif name.lower() not in ("x", "y", "z") and name not in (given or ()):
                is_large = np.fmax.reduce(abs(values)) > _LARGE
                values = cast_if_exact(values, code) if is_large else values.astype(code)
            scalars[name] = values
    if element.name == "vertex" and (is_wrong := at + len(element.properties) != rows.ptr[1:]).any():
        raise FormatError(f"vertex {is_wrong.argmax() + 1:,} does not have the values that the header lists")
    return _contents(element, scalars, lists)


def _binary(data: bytes, offset: int, element: Element, order: str) -> tuple[_Contents, int]:
    """Rows are read as one block if every list is as long as in the first row."""
    what = f"{element.name} rows"
    least = sum(struct.calcsize(length_code or code) for _, code, length_code, _ in element.properties)
    check_count(element.rows, (len(data) - offset) // least, what)
    lengths = {name: int(sizes[0]) for name, sizes in _walk(data, offset, element._replace(rows=1), order)[0].items()}
    layout: list[tuple] = []
    for name, code, length_code, _ in element.properties:
        layout += [(f"{name} length", order + length_code)] if length_code else []
        layout += [(name, order + code, (lengths[name],) if length_code else ())]
    dtype = np.dtype(layout)
    if lengths and offset + element.rows * dtype.itemsize > len(data):
        return _uneven(data, offset, element, order)
    records = read_records(data, offset, dtype, element.rows, what)
    if not all((records[f"{name} length"] == length).all() for name, length in lengths.items()):
        return _uneven(data, offset, element, order)

    end = offset + records.nbytes
    if element.name == "face" and (corners := next((name for name in _CORNERS if name in lengths), None)):
        return _Contents({}, {}, fans(records[corners]), np.broadcast_to(lengths[corners], element.rows)), end
    scalars = {entry.name: records[entry.name] for entry in element.properties if not entry.length_code}
    lists = {
        name: Lists(records[name].ravel(), size * np.arange(element.rows), np.full(element.rows, size))
        for name, size in lengths.items()
    }
    return _Contents(scalars, lists), end


def _walk(data: bytes, offset: int, element: Element, order: str) -> tuple[Columns, int]:
    """Every list's length, and where the element ends. Each length decides where the next one is."""
    steps, gap = [], 0
    lengths: dict[str, list[int]] = {}
    for name, code, length_code, _ in element.properties:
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


def _uneven(data: bytes, offset: int, element: Element, order: str) -> tuple[_Contents, int]:
    lengths, end = _walk(data, offset, element, order)
    sizes = [
        struct.calcsize(length_code) + lengths[name] * struct.calcsize(code) if length_code else struct.calcsize(code)
        for name, code, length_code, _ in element.properties
    ]
    row_sizes = np.asarray(sum(sizes))
    at = offset + np.cumsum(row_sizes) - row_sizes
    scalars, lists = {}, {}
    for (name, code, length_code, _), size in zip(element.properties, sizes, strict=True):
        item_size = struct.calcsize(code)
        at_any_byte = np.ndarray(len(data) - item_size + 1, order + code, data, strides=1)
        if not length_code:
            scalars[name] = at_any_byte[at]
        elif name in _CORNERS or element.name == "vertex":
            counts = lengths[name]
            starts = np.cumsum(counts) - counts
            first_bytes = np.repeat(at + struct.calcsize(length_code) - starts * item_size, counts)
            lists[name] = Lists(at_any_byte[first_bytes + item_size * np.arange(counts.sum())], starts, counts)
        at = at + size
    return _contents(element, scalars, lists), end
