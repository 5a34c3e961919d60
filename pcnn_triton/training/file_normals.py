"""Normals for the rows of a file, by what it says of itself: its faces, its units and where the scanner stood."""

from collections.abc import Callable

import numpy as np

from pcnn_triton._common.frames import choose_frame
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.surface import sample_surface
from pcnn_triton.normals.estimator import Oriented, Side, estimate, facing
from pcnn_triton.normals.meshes import vertex_normals
from pcnn_triton.normals.network import PyramidNetwork

_SURFACE_POINTS = 16384


def file_normals(
    file: PointFile,
    network: PyramidNetwork,
    side: Side,
    report: Callable[[float], None] = lambda _: None,
    units: str | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> Oriented:
    """Viewpoints are in the file's own coordinates. `note` is told what was taken from the file."""
    try:
        frame = choose_frame(file.points, units, file.crs, file.units)
        if frame.description:
            note(f"Taking {frame.description}.")
        if side.is_unknown and file.viewpoints is not None:
            note("Turning the normals to the scanner, whose places are in the file.")
            side = Side(file.viewpoints)
        if side.viewpoints is not None:
            side = Side(eyes := frame.place(side.viewpoints))
            if not np.isfinite(eyes).all():
                raise InputError("the viewpoint must be a finite place in the points' own coordinates")
        if file.faces is None:
            normals, confidence = estimate(network, frame.place(file.points), side, report)
        else:
            note("Taking the normals from the mesh's faces.")
            normals, confidence = _mesh_normals(frame.place(file.points), file.faces, network, side, report)
    except InputError as error:
        raise InputError(f"{file.path}: {error}" if file.path else str(error)) from error
    return Oriented(frame.restore(normals, file.points), confidence)


def _mesh_normals(
    points: np.ndarray, faces: np.ndarray, network: PyramidNetwork, side: Side, report: Callable[[float], None]
) -> Oriented:
    normals = vertex_normals(points, faces, side.up, side.inside)
    confidence = np.where(np.isnan(normals[:, 0]), np.float32(0), np.float32(1))
    loose = np.flatnonzero((confidence == 0) & np.isfinite(points).all(1))
    if len(loose):  # these vertices have no face, so they are points beside the surface
        surface = sample_surface(points, faces, _SURFACE_POINTS, np.random.default_rng(0))
        cloud = points[loose] if surface is None else np.concatenate([points[loose], surface.points])
        found = estimate(network, cloud, side._replace(viewpoints=None), report)
        normals[loose], confidence[loose] = (rows[: len(loose)] for rows in found)
    return Oriented(facing(normals, points, side.viewpoints), confidence)
