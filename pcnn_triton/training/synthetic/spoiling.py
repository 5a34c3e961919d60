"""Spoil a clean surface in the ways that real clouds are spoiled."""

import numpy as np
from numpy.random import Generator

from pcnn_triton.training.synthetic.solids import direction, log_uniform

FEWEST_POINTS = 256  # that a shape is thinned to


def spoil(
    rng: Generator, points: np.ndarray, normals: np.ndarray, count: int, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` points of a shape of radius 1, and their normals, which are zero for stray points."""
    chosen = _choose(rng, points, count)
    points, normals = points[chosen].astype(np.float64), normals[chosen]
    if rng.random() < 0.72:
        points = _with_noise(rng, points, noise)
    if len(np.unique(chosen)) < len(chosen):
        points += log_uniform(rng, 0.0002, 0.005) * rng.normal(size=points.shape)
    if rng.random() < 0.15:
        strays = rng.random(len(points)) < log_uniform(rng, 0.002, 0.06)
        points[strays] += rng.normal(size=(strays.sum(), 3)) * log_uniform(rng, 0.1, 1.5)
        normals[strays] = 0
    return points.astype(np.float32), normals


def _choose(rng: Generator, points: np.ndarray, count: int) -> np.ndarray:
    priority, style = rng.exponential(size=len(points)), rng.random()
    if style < 0.15:  # denser in some places
        wave = np.sin(points @ direction(rng) * rng.uniform(1, 6) + rng.uniform(0, 2 * np.pi))
        priority *= np.exp(rng.uniform(0.5, 2.5) * (wave if rng.random() < 0.6 else np.sign(wave)))
    order = np.argsort(priority)
    if style > 0.9:  # evenly spread
        cells = np.floor(points[order] / (1.8 / count**0.5)).astype(np.int64)
        order = order[np.sort(np.unique(cells @ [1, 1 << 20, 1 << 40], return_index=True)[1])]
    order = order[:count]
    if 0.87 < style < 0.9:  # measured several times over
        order = rng.choice(order[: max(len(order) // rng.integers(2, 24), 150)], len(order))
    if rng.random() < 0.12:  # with a hole
        distances = np.linalg.norm(points[order] - points[rng.integers(len(points))], axis=1)
        order = order[distances >= np.quantile(distances, rng.uniform(0.02, 0.3))]
    return order


def _with_noise(rng: Generator, points: np.ndarray, noise: float) -> np.ndarray:
    deviation = noise * (rng.uniform(0.3, 1) if rng.random() < 0.8 else log_uniform(rng, 0.03, 3))
    style, ray = rng.random(), direction(rng)
    if style < 0.85 or not deviation:
        return points + deviation * rng.normal(size=points.shape)
    depths = points @ ray
    measured = depths + deviation * rng.normal(size=len(points))
    if style > 0.93:  # a depth camera's terraces
        step = deviation * rng.uniform(3, 10)
        measured = step * np.rint(measured / step)
    return points + np.outer(measured - depths, ray)
