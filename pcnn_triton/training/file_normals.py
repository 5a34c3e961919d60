"""Normals for the rows of a file, by what it says of itself: its faces, its units and where the scanner stood."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pcnn_triton._common.frames import choose_frame
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.surface import sample_surface
from pcnn_triton.normals import estimator, meshes
from pcnn_triton.normals.network import PyramidNetwork

_SURFACE_POINTS = 16384


def file_normals(
    file: PointFile,
    network: PyramidNetwork,
    viewpoint: ArrayLike | None = None,
    up: np.ndarray | None = None,
    report: Callable[[float], None] = lambda _: None,
    units: str | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> np.ndarray:
    """`[N,3]` float32, with NaN for a row that is not finite. `note` is told what was taken from the file."""
    try:
        frame = choose_frame(file.points, units, file.crs, file.units)
        if frame.description:
            note(f"Taking {frame.description}.")
        if viewpoint is None and up is None and file.viewpoints is not None:
            note("Turning the normals to the scanner, whose places are in the file.")
            viewpoint = file.viewpoints
        points = frame.place(file.points)
        eyes = None if viewpoint is None else np.broadcast_to(frame.place(np.asarray(viewpoint, float)), points.shape)
        if eyes is not None and not np.isfinite(eyes).all():
            raise InputError("the viewpoint must be a finite place in the points' own coordinates")
        if file.faces is None:
            normals = estimator.estimate(network, points, eyes, up, report)
        else:
            note("Taking the normals from the mesh's faces.")
            normals = _mesh_normals(points, file.faces, network, up, report)
            normals = normals if eyes is None else estimator.facing(normals, points, eyes)
    except InputError as error:
        raise InputError(f"{file.path}: {error}" if file.path else str(error)) from error
    return frame.restore(normals, file.points)


def _mesh_normals(
    points: np.ndarray,
    faces: np.ndarray,
    network: PyramidNetwork,
    up: np.ndarray | None,
    report: Callable[[float], None],
) -> np.ndarray:
    normals = meshes.vertex_normals(points, faces, up)
    is_loose = np.isnan(normals[:, 0]) & np.isfinite(points).all(1)
    if is_loose.any():  # these vertices have no face, so they are points beside the surface
        surface = sample_surface(points, faces, _SURFACE_POINTS, np.random.default_rng(0))
        cloud = points[is_loose] if surface is None else np.concatenate([points[is_loose], surface.points])
        normals[is_loose] = estimator.estimate(network, cloud, None, up, report)[: is_loose.sum()]
    return normals
