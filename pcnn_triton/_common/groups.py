"""Sums and means over the rows of an array that share a group. `ops.segments` has those for tensors."""

import numpy as np


def group_sums(values: np.ndarray, groups: np.ndarray, count: int = 0) -> np.ndarray:
    """`[G]` or `[G,C]` float64, from `[N]` or `[N,C]`. There are at least `count` groups."""
    if values.ndim == 1:
        return np.bincount(groups, values, count)
    return np.stack([np.bincount(groups, column, count) for column in values.T], 1)


def group_means(values: np.ndarray, groups: np.ndarray, count: int = 0, zeros: int = 0) -> np.ndarray:
    """An empty group's is 0. Each group counts `zeros` more rows of 0, which damps the means of small ones."""
    sizes = np.bincount(groups, minlength=count) + zeros
    return (group_sums(values, groups, count).T / sizes.clip(1)).T


def group_bounds(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of each column of `[N,C]`, as two `[G,C]`."""
    low, high = (np.full((values.shape[1], groups.max() + 1), start) for start in (np.inf, -np.inf))
    for column, least, greatest in zip(values.T, low, high, strict=True):
        np.minimum.at(least, groups, column)
        np.maximum.at(greatest, groups, column)
    return low.T, high.T
