"""Binary glTF, through trimesh: every mesh and cloud of the scene, where its node puts it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from pcnn_triton.io.appearance import COLOURS, NORMALS
from pcnn_triton.io.columns import Columns
from pcnn_triton.io.failures import FormatError, check_count
from pcnn_triton.io.point_file import Original, PointFile, joined_columns

_COMPRESSIONS = ("draco", "meshopt")  # trimesh returns zeros for what it cannot unpack
_UNSHARED = ("materials", "textures", "animations", "skins", "cameras")


def read(path: Path) -> PointFile:
    description = _description(path)
    for extension in description.get("extensionsRequired", ()):
        if any(word in extension for word in _COMPRESSIONS):
            raise FormatError(f"is compressed with {extension}; export it without compression")
    scene = trimesh.load_scene(path, file_type="glb", process=False, skip_materials=True)
    primitives = [primitive for mesh in description.get("meshes", ()) for primitive in mesh["primitives"]]
    has_normals = all("NORMAL" in primitive["attributes"] for primitive in primitives)  # else trimesh makes some up
    parts, faces, count = [], [], 0
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        shape, normals = scene.geometry[name], {}
        if isinstance(shape, trimesh.Trimesh):
            is_mirrored = np.linalg.det(transform) < 0  # glTF then winds its faces the other way
            faces.append(count + np.asarray(shape.faces[:, ::-1] if is_mirrored else shape.faces))
            if has_normals:
                turned = trimesh.util.unitize(shape.vertex_normals @ np.linalg.pinv(transform[:3, :3]))
                normals = dict(zip(NORMALS, turned.T.astype(np.float32), strict=True))
        elif not isinstance(shape, trimesh.PointCloud):
            continue
        points = np.asarray(shape.vertices) @ transform[:3, :3].T + transform[:3, 3]
        parts.append(PointFile(points, _colours(shape) | normals))
        count += len(points)
    if not parts:
        raise FormatError("holds no points")
    original = Original(rows=count, unshared=tuple(name for name in _UNSHARED if description.get(name)))
    points = np.concatenate([part.points for part in parts])
    return PointFile(points, joined_columns(parts), np.concatenate(faces) if faces else None, original=original)


def _description(path: Path) -> dict[str, Any]:
    with open(path, "rb") as stream:
        start = stream.read(20)
        if not start.startswith(b"glTF"):
            raise FormatError("is not a GLB file: it does not start with glTF")
        check_count(max(int.from_bytes(start[8:12], "little"), 20), path.stat().st_size, "bytes")
        return dict(json.loads(stream.read(int.from_bytes(start[12:16], "little"))))


def _colours(shape: Any) -> Columns:
    colours = np.asarray(shape.visual.vertex_colors if shape.visual.kind == "vertex" else ())
    return dict(zip((*COLOURS, "alpha"), colours.T.copy(), strict=False)) if len(colours) == len(shape.vertices) else {}
