"""The two cases that noise makes most alike: a closed shape that is nearly flat, and an open piece of a surface."""

import numpy as np
from numpy.random import Generator

from pcnn_triton.training.synthetic.solids import direction, log_uniform


def blade(rng: Generator, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape squashed along its shorter axes, and perhaps curved. Its points stay evenly spread."""
    centred = points - points.mean(0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors
    points, normals = centred @ axes, normals @ axes
    scales = [log_uniform(rng, 0.012, 0.12), log_uniform(rng, 0.06, 0.9), 1] / np.abs(points).max(0)
    points, normals = points * scales, normals / scales
    areas = np.linalg.norm(normals, axis=1)
    is_kept = rng.random(len(points)) * np.quantile(areas, 0.8) < areas
    points, normals = points[is_kept], normals[is_kept]
    bends = rng.normal(0, 0.3, 2)
    if rng.random() < 0.5:
        points[:, 0] += points[:, 1:] ** 2 @ bends
        normals[:, 1:] -= 2 * bends * points[:, 1:] * normals[:, :1]
    return points, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def piece(rng: Generator, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part beyond a plane, or the part that faces one way."""
    along = (points if rng.random() < 0.5 else normals + 0.3 * points) @ direction(rng)
    is_kept = along >= np.quantile(along, rng.uniform(0.4, 0.8))
    return points[is_kept], normals[is_kept]
