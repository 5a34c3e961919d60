"""Boosted trees on hand-made features of each point: the usual way to classify a survey without a network."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.ensemble import HistGradientBoostingClassifier

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.datasets.scenes.features import measurements

_NEIGHBOURS = 12
_SCALES = (0.5, 1, 2, 4, 8)  # voxels
_WINDOWS = (1, 3, 7, 15, 31)  # cells of two voxels
_MOST_ROWS = 400_000


def describe(file, reading):
    """The shape of each point's surroundings at five scales, its heights above the lowest point, and its returns."""
    points = file.points - file.points.min(0)
    columns = [column for scale in _SCALES for column in _shapes(points, scale * reading.voxel_size)]
    x, y = (points[:, :2] // (2 * reading.voxel_size)).astype(int).T
    lowest = np.full((x.max() + 1, y.max() + 1), np.inf)
    np.minimum.at(lowest, (x, y), points[:, 2])
    columns += [points[:, 2] - ndimage.minimum_filter(lowest, window)[x, y] for window in _WINDOWS]
    columns += measurements(file, "returns") if "returns" in reading.features else []
    return np.column_stack(columns).astype(np.float32)


def _shapes(points, cell):
    first, owners = group_rows(np.floor(points / cell))
    thinned = points[first]
    distances, nearest = KDTree(thinned, balanced_tree=False).query(thinned, _NEIGHBOURS, workers=-1)
    around = thinned[nearest] - thinned[nearest].mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(around.mT @ around)
    small, middle, large = (values.clip(1e-12) / values.clip(1e-12).sum(1, keepdims=True)).T
    shapes = [1 - middle / large, (middle - small) / large, small, abs(vectors[:, 2, 0]), abs(vectors[:, 2, 2])]
    shapes += [distances[:, -1], np.ptp(around[..., 2], axis=1), around[:, 0, 2]]
    return [shape[owners] for shape in shapes]


def fit(tables, labels):
    table, label = np.concatenate(tables), np.concatenate(labels)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(label >= 0))[:_MOST_ROWS]
    weights = np.bincount(label[rows]).clip(1) ** -0.35
    trees = HistGradientBoostingClassifier(max_iter=150, l2_regularization=1.0, random_state=0)
    return trees.fit(table[rows], label[rows], sample_weight=weights[label[rows]] / weights[label[rows]].mean())
