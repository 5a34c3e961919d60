"""Normals for the rows of a file, which may be a mesh."""

from collections.abc import Callable

import numpy as np

from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.normals import estimator
from pcnn_triton.normals.network import PyramidNetwork

_SURFACE_POINTS = 16384


def file_normals(
    file: PointFile,
    network: PyramidNetwork,
    viewpoint: tuple[float, float, float] | None = None,
    up: np.ndarray | None = None,
    report: Callable[[float], None] = lambda _: None,
) -> np.ndarray:
    """`[N,3]` float32, with NaN for a row that is not finite."""
    finite = file.finite
    points, normals = file.points[finite], np.full(file.points.shape, np.nan, np.float32)
    if file.faces is not None:  # a mesh's vertices alone may be just the corners of its surface
        points = np.concatenate([points, file.cloud(max(_SURFACE_POINTS, len(points)))])
    viewpoints = None if viewpoint is None else np.array(viewpoint)
    try:
        normals[finite] = estimator.estimate(network, points, viewpoints, up, report)[: finite.sum()]
    except ValueError as error:
        raise InputError(f"{file.path or 'the cloud'}: {error}") from error
    return normals
