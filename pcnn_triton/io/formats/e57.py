"""E57, through pye57: all scans in one cloud, each moved by its pose."""

from pathlib import Path

import numpy as np
from pye57 import E57, ScanHeader, libe57, utils
from pyquaternion import Quaternion

from pcnn_triton.io.appearance import COLOURS, NORMALS
from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.io.columns import Columns, thinned
from pcnn_triton.io.coordinates import stack_points
from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.point_file import Original, PointFile, joined_columns, present
from pcnn_triton.io.reference_systems import Units, system_of_text

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_NAMES = dict(zip(("colorRed", "colorGreen", "colorBlue"), COLOURS, strict=True))
_NAMES |= dict(zip(("nor:normalX", "nor:normalY", "nor:normalZ"), NORMALS, strict=True))
_BATCH = 2**18  # points: the file's size does not bound their number, so memory is taken as they arrive
_LONGEST_RANGE = 10_000  # metres: a pose farther than this from its points is an offset, not a scanner's place


def read(path: Path) -> PointFile:
    with E57(str(path)) as file:
        headers = [header for header in map(file.get_header, range(file.scan_count)) if header.point_count]
        if not headers:
            raise FormatError("holds no points")
        scans = [_scan(file, header) for header in headers]
        # Programs that merge scans write one with no pose, or with the identity, wherever the scanners stood.
        is_placed = any(_is_posed(header) or {"rowIndex", _SPHERICAL[0]} & {*header.point_fields} for header in headers)
        system = file.root["coordinateMetadata"].value() if file.root.isDefined("coordinateMetadata") else ""
        has_images = file.root.isDefined("images2D") and len(file.root["images2D"]) > 0

    points, counts = np.concatenate([scan.points for scan in scans]), [len(scan.points) for scan in scans]
    columns = joined_columns(scans)
    if len(scans) > 1:
        columns["scan"] = np.repeat(np.arange(len(scans), dtype=np.int32), counts)
    places = [scan.viewpoints for scan in scans if scan.viewpoints is not None]
    viewpoints = np.concatenate(places) if is_placed and len(places) == len(scans) else None
    crs, units = system_of_text(system) if system else (None, Units(1.0, 1.0))
    original = Original(rows=len(points), unshared=present({"images": has_images}))
    return PointFile(points, columns, crs=crs, units=units, viewpoints=viewpoints, original=original)


def _pose(header: ScanHeader) -> tuple[np.ndarray, np.ndarray]:
    """The rotation matrix and the translation. Their parts are taken by name, since files order them as they like."""

    def part(path: str, default: float) -> float:
        return float(header.node[f"pose/{path}"].value()) if header.node.isDefined(f"pose/{path}") else default

    rotation = Quaternion([part("rotation/w", 1), *(part(f"rotation/{name}", 0) for name in "xyz")])
    return rotation.rotation_matrix, np.array([part(f"translation/{name}", 0) for name in "xyz"], np.float64)


def _is_posed(header: ScanHeader) -> bool:
    rotation, translation = _pose(header)
    return bool(translation.any() or (rotation != np.eye(3)).any())


def _scan(file: E57, header: ScanHeader) -> PointFile:
    fields = _fields(file, header)
    if fields.keys() >= set(_CARTESIAN):
        local = stack_points([fields.pop(name) for name in _CARTESIAN])
        state = fields.pop("cartesianInvalidState", None)
    elif fields.keys() >= set(_SPHERICAL):
        angles = stack_points([fields.pop(name) for name in _SPHERICAL])
        local = utils.convert_spherical_to_cartesian(angles)
        state = fields.pop("sphericalInvalidState", None)
    else:
        raise FormatError("has a scan with neither Cartesian nor spherical coordinates")
    if state is not None:
        local[state != 0] = np.nan

    rotation, translation = _pose(header)
    columns = {_NAMES.get(name, name): values for name, values in fields.items()}
    if columns.keys() >= set(NORMALS):
        normals = np.stack([columns[name] for name in NORMALS], 1) @ rotation.T
        columns |= dict(zip(NORMALS, normals.T.astype(np.float32), strict=True))
    is_offset = np.fmin.reduce(np.linalg.norm(thinned(local, 1000), axis=1)) > _LONGEST_RANGE
    viewpoints = None if is_offset else np.broadcast_to(translation, local.shape)
    return PointFile(local @ rotation.T + translation, columns, viewpoints=viewpoints)


def _fields(file: E57, header: ScanHeader) -> Columns:
    """Every field of numbers. pye57's own readers drop unknown fields, and refuse colours of more than 8 bits."""
    prototype = libe57.StructureNode(header.points.prototype())
    nodes = {name: utils.get_node(prototype, name) for name in header.point_fields}
    numbers = (libe57.FloatNode, libe57.IntegerNode, libe57.ScaledIntegerNode)
    size, buffers = min(header.point_count, _BATCH), libe57.VectorSourceDestBuffer()
    batch = {
        name: np.empty(size, "q" if isinstance(node, libe57.IntegerNode) else "d")
        for name, node in nodes.items()
        if isinstance(node, numbers)
    }
    for name, array in batch.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, array, size, True, True))
    reader, batches = header.points.reader(buffers), []
    try:
        while count := reader.read():
            batches.append({name: array[:count].copy() for name, array in batch.items()})
    finally:
        reader.close()
    fields = {name: np.concatenate([part[name] for part in batches]) for name in batch}
    for name, values in fields.items():
        if values.dtype.kind == "i":
            limits = (np.min_scalar_type(limit) for limit in (nodes[name].minimum(), nodes[name].maximum()))
            fields[name] = cast_if_exact(values, kind) if (kind := np.result_type(*limits)).kind in "iu" else values
        elif name not in _CARTESIAN + _SPHERICAL:
            fields[name] = cast_if_exact(values, np.float32)
    return fields
