"""Nearest neighbours, spatial order, and the spacing that neighbours show."""

import numpy as np

from pcnn_triton.backends import normal_kernels as kernels


def build_tree(points: np.ndarray) -> kernels.tree.Tree:
    return kernels.tree.build_tree(kernels.tensor(points, np.float64))


def find_nearest(points: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """`[Q,count]` rows of the `[N,3]` points, nearest first. It is fast if the queries are in spatial order."""
    tree, tiles = build_tree(points), -(-len(queries) // kernels.LANES)
    padded = queries.take(np.arange(tiles * kernels.LANES), 0, mode="clip")
    positions = kernels.tree.nearest(tree, kernels.tensor(padded.T, np.float64), tiles, count)
    return tree.order.numpy().take(kernels.untiled(positions, len(queries)).numpy())


def spacing(radii: np.ndarray, count: float) -> np.ndarray:
    """The root of the area for each point, on a surface that has `count` points within these radii."""
    return radii * (np.pi / count) ** 0.5
