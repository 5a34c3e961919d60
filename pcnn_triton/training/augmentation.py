"""Turn and stretch clouds, and spoil them in the ways that real ones are spoiled."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pcnn_triton.training.synthetic.solids import direction, log_uniform

TURNS = ("none", "mirror", "quarter", "up", "any")
"""Nothing; mirrors in the two upright planes; those and quarter turns; any turn about up; any rotation."""

FEWEST_POINTS = 256  # that a shape is thinned to


@dataclass(frozen=True)
class Augmentation:
    turn: str = "none"  # one of `TURNS`
    stretch: float = 1.0  # each axis is scaled by up to this, or its inverse
    noise: float = 0.0  # the largest standard deviation, in radii
    uneven: float = 1.0  # the largest ratio of densities across a shape
    thinned: float = 0.0  # the share of each batch that has fewer points
    thinning: float = 1.0  # by up to this factor


def random_maps(count: int, how: Augmentation, up: str | None, random: Generator) -> Tensor:
    """`[count,3,3]` stretches and turns, to multiply rows of points."""
    maps: np.ndarray = np.eye(3) * how.stretch ** random.uniform(-1, 1, (count, 1, 3))
    if how.turn == "any":
        maps = maps @ (np.linalg.qr(random.standard_normal((count, 3, 3))).Q * random.choice([-1, 1], (count, 1, 3)))
        maps *= np.sign(np.linalg.det(maps))[:, None, None]
    elif how.turn != "none":
        assert up is not None
        a, b = (axis for axis in range(3) if axis != "xyz".index(up))
        angle: np.ndarray
        if how.turn == "up":
            angle = random.uniform(0, 2 * np.pi, count)
        else:
            # Half the shapes keep their heading, so the network can still learn which ones are usual.
            is_turned = random.random(count) < 0.5
            angle = np.where(is_turned, random.integers(4, size=count), 0) * np.pi / (1 if how.turn == "mirror" else 2)
            maps[is_turned, :, a] *= random.choice([-1, 1], (np.count_nonzero(is_turned), 1))
        turns = np.tile(np.eye(3), (count, 1, 1))
        turns[:, a, a], turns[:, a, b] = np.cos(angle), np.sin(angle)
        turns[:, b, a], turns[:, b, b] = -np.sin(angle), np.cos(angle)
        maps = maps @ turns
    return torch.from_numpy(maps).float()


def jittered(random: Generator, values: np.ndarray, deviation: float | np.ndarray) -> np.ndarray:
    return values + deviation * random.standard_normal(values.shape, values.dtype)


def spoil(
    random: Generator, points: np.ndarray, normals: np.ndarray, count: int, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` points of a shape of radius 1, and their normals, which are zero for stray points."""
    chosen = _choose(random, points, count)
    points, normals = points[chosen].astype(np.float64), normals[chosen]
    if random.random() < 0.72:
        points = _with_noise(random, points, noise)
    if len(np.unique(chosen)) < len(chosen):
        points = jittered(random, points, log_uniform(random, 0.0002, 0.005))
    if random.random() < 0.15:
        strays = random.random(len(points)) < log_uniform(random, 0.002, 0.06)
        points[strays] += random.normal(size=(strays.sum(), 3)) * log_uniform(random, 0.1, 1.5)
        normals[strays] = 0
    return points.astype(np.float32), normals


def _choose(random: Generator, points: np.ndarray, count: int) -> np.ndarray:
    priority, style = random.exponential(size=len(points)), random.random()
    if style < 0.15:  # denser in some places
        wave = np.sin(points @ direction(random) * random.uniform(1, 6) + random.uniform(0, 2 * np.pi))
        priority *= np.exp(random.uniform(0.5, 2.5) * (wave if random.random() < 0.6 else np.sign(wave)))
    order = np.argsort(priority)
    if style > 0.9:  # evenly spread
        cells = np.floor(points[order] / (1.8 / count**0.5)).astype(np.int64)
        order = order[np.sort(np.unique(cells @ [1, 1 << 20, 1 << 40], return_index=True)[1])]
    order = order[:count]
    if 0.87 < style < 0.9:  # measured several times over
        order = random.choice(order[: max(len(order) // random.integers(2, 24), 150)], len(order))
    if random.random() < 0.12:  # with a hole
        distances = np.linalg.norm(points[order] - points[random.integers(len(points))], axis=1)
        order = order[distances >= np.quantile(distances, random.uniform(0.02, 0.3))]
    return order


def _with_noise(random: Generator, points: np.ndarray, noise: float) -> np.ndarray:
    deviation = noise * (random.uniform(0.3, 1) if random.random() < 0.8 else log_uniform(random, 0.03, 3))
    style, ray = random.random(), direction(random)
    if style < 0.85 or not deviation:
        return jittered(random, points, deviation)
    depths = points @ ray
    measured = jittered(random, depths, deviation)
    if style > 0.93:  # a depth camera's terraces
        step = deviation * random.uniform(3, 10)
        measured = step * np.rint(measured / step)
    return points + np.outer(measured - depths, ray)
