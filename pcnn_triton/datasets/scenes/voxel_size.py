"""The voxel size that suits a survey."""

import numpy as np

_POINTS_IN_A_VOXEL = 3.0
_LEAST_PURITY = 0.99
_MOST_GROWTH = 5  # steps of √2
_FEWEST_POINTS = 32
_ODD = 0x2545F4914F6CDD1D


def suitable_voxel_size(points: np.ndarray, labels: np.ndarray) -> float | None:
    """The size at which an occupied voxel has about three points, or more while voxels still hold one class each.

    The second rule lets the network see far enough on very dense surveys. A negative label is none.
    """
    sample = points[:: len(points) // 4096 + 1]
    extent = float(np.ptp(np.quantile(sample, [0.05, 0.95], axis=0), axis=0).max())
    if not extent or (distinct := _occupied(points, extent * 1e-7)) < _FEWEST_POINTS:
        return None
    size = extent / distinct**0.5
    for _ in range(20):
        excess = distinct / _occupied(points, size) / _POINTS_IN_A_VOXEL
        size /= excess**0.7
        if abs(excess - 1) < 0.02:
            break
    labelled = np.flatnonzero(labels >= 0)
    labelled = labelled[:: len(labelled) // 1_000_000 + 1]
    points, labels = points[labelled], np.unique(labels[labelled], return_inverse=True)[1]
    for _ in range(_MOST_GROWTH if labels.any() else 0):
        if _purity(points, labels, size * 2**0.5) < _LEAST_PURITY:
            break
        size *= 2**0.5
    return size


def _hashes(points: np.ndarray, size: float) -> np.ndarray:
    """Of each point's voxel."""
    keys = np.zeros(len(points), np.int64)
    for axis in points.T:
        keys += np.floor(axis / size).clip(-(2**62), 2**62).astype(np.int64)
        keys *= _ODD
    return keys


def _occupied(points: np.ndarray, size: float) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(_hashes(points, size)))))


def _purity(points: np.ndarray, labels: np.ndarray, size: float) -> float:
    """The mean IoU of giving each voxel its commonest label."""
    voxels, classes = np.unique(_hashes(points, size), return_inverse=True)[1], labels.max() + 1
    pairs, counts = np.unique(voxels * classes + labels, return_counts=True)
    pairs = pairs[counts.argsort(kind="stable")]
    commonest = np.empty(voxels.max() + 1, np.int64)
    commonest[pairs // classes] = pairs % classes  # the last of repeated indices stays
    found = commonest[voxels]
    both, given, true = (np.bincount(each, minlength=classes) for each in (labels[found == labels], found, labels))
    return float(np.mean(both / (given + true - both)))
