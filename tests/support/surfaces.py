"""Points with known normals."""

import numpy as np

from pcnn_triton import estimate_normals


def torus(count, seed=0):
    around, across = np.random.default_rng(seed).uniform(0, 2 * np.pi, (2, count))
    ring = np.stack([np.cos(around), np.sin(around), 0 * around], 1)
    normals = ring * np.cos(across)[:, None] + np.outer(np.sin(across), [0, 0, 1])
    return ring + 0.4 * normals, normals


def sphere(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def box(count, seed=0):
    random = np.random.default_rng(seed)
    normals = np.eye(3)[random.integers(3, size=count)] * random.choice([-1, 1], (count, 1))
    return np.where(normals, normals, random.uniform(-1, 1, (count, 3))), normals


def hills(count):
    x, y = np.random.default_rng(0).uniform(-4, 4, (2, count))
    normals = np.stack([-0.5 * np.cos(x) * np.cos(y), 0.5 * np.sin(x) * np.sin(y), np.ones(count)], 1)
    return np.stack([x, y, 0.5 * np.sin(x) * np.cos(y)], 1), normals / np.linalg.norm(normals, axis=1)[:, None]


def cosines(points, truth, **options):
    return np.vecdot(estimate_normals(points, **options), truth)
