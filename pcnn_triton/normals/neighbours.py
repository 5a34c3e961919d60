"""Nearest neighbours, and the spacing that they show."""

import numpy as np
import torch


def find_nearest(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`[Q,count]` distances and rows of the points, nearest first."""
    from scipy.spatial import KDTree  # slow to import

    return KDTree(points, balanced_tree=False).query(queries, range(1, count + 1), workers=torch.get_num_threads())


def spacing(radii: np.ndarray, count: float) -> np.ndarray:
    """The root of the area for each point, on a surface that has `count` points within these radii."""
    return radii * (np.pi / count) ** 0.5
