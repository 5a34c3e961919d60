"""Lidar sweeps as bare floats, which do not say how wide their rows are."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcnn_triton.io.columns import find_column, thinned
from pcnn_triton.io.coordinates import OPTION, distinct, name_as_given, stack_points
from pcnn_triton.io.failures import FormatError, doubt
from pcnn_triton.io.point_file import PointFile

_KITTI = ("x", "y", "z", "intensity")
_NUSCENES = (*_KITTI, "ring")
_SAMPLE = 512  # rows


def read(path: Path, given: Sequence[str] | None = None) -> PointFile:
    """KITTI's four float32 a row. nuScenes, whose names end in .pcd.bin, adds the laser's ring."""
    size, values = path.stat().st_size, np.fromfile(path, "<f4")
    names = given or (_NUSCENES if path.name.lower().endswith(".pcd.bin") else _KITTI)
    if size % 8 == 0 and _are_halves_of_doubles(values):
        if given:
            values = values.view("<f8")
        else:
            doubt(f"seems to hold float64; name its columns, as x,y,z, with {OPTION}")
    if size % (values.itemsize * len(names)):
        rows = f"{size:,} bytes are not rows of {len(names)} {values.dtype.name} values"
        raise FormatError(f"is truncated, or has other columns: {rows}; name them with {OPTION}")
    if names is not given and names == _KITTI and not _has_rows_of_four(values):
        doubt(f"may not have KITTI's four values a row; name its columns, as x,y,z, with {OPTION}")
    if len(names) == 3 and values.itemsize == 4 and len(values) % 4 == 0 and _has_rows_of_four(values):
        raise FormatError("seems to have four values a row; --columns must name them all, as x,y,z,intensity")
    names, found = name_as_given(names, len(names))
    table = values.reshape(-1, len(names)).T
    points = stack_points([table[axis] for axis in found])
    if _are_wild(thinned(points, _SAMPLE)).mean() > 0.1:
        raise FormatError("does not hold little-endian floats")
    columns = {name: table[at].copy() for at, name in enumerate(distinct(names)) if at not in found}
    if not find_column(columns, "label") and (labels := labels_beside(path)):
        if (held := labels.stat().st_size) != 4 * len(points):
            raise FormatError(f"has {len(points):,} points, but {labels} has {held:,} bytes, not four for each")
        columns["label"] = np.fromfile(labels, "<u4").astype(np.uint16)  # the high half numbers the instances
    return PointFile(points, columns)


def labels_beside(path: Path) -> Path | None:
    """SemanticKITTI keeps the labels of `velodyne/a.bin` in `labels/a.label`."""
    if path.suffix.lower() != ".bin":
        return None
    labels = Path(os.path.abspath(path)).parent.parent / "labels" / f"{path.stem}.label"
    return labels if labels.is_file() else None


def _are_wild(values: np.ndarray) -> np.ndarray:
    """Magnitudes that nobody measures, but half of all bit patterns have. The largest floats are placeholders."""
    sizes = abs(values)
    return ((sizes > 0) & (sizes < 1e-20)) | ((sizes > 1e20) & (sizes < 3e38))


def _are_halves_of_doubles(values: np.ndarray) -> bool:
    """The low half of a float64 is random bits, or nearly all zeros if the value was a float32 or a whole number."""
    pairs = _some(values.reshape(-1, 2))
    pairs = pairs[pairs[:, 1] != 0]
    if not len(pairs) or _are_wild(pairs[:, 1]).mean() > 0.02:
        return False
    return bool(_are_wild(pairs[:, 0]).mean() > 0.1 or not (pairs.view("<u4")[:, 0] << 3).any())


def _has_rows_of_four(values: np.ndarray) -> bool:
    """Rows of another width, cut into fours, mix the same quantities into the second and the fourth column."""
    rows = values.reshape(-1, 4)
    periods = [period for period in (2, 3, 5, 7, 11, 13) if len(rows) % period == 0]
    sample = _some(rows)
    if set(periods) - {2} and _distance(sample[:, 1], sample[:, 3]) < 2 / np.sqrt(len(sample)):
        return False
    for period in periods:  # and the same column holds different quantities in turn
        turns = _some(rows.reshape(-1, period, 4))
        distance = max(_distance(turns[:, 0, column], turns[:, 1, column]) for column in (0, 1, 3))
        if distance > 0.25 + 2 / np.sqrt(len(turns)):
            return False
    return True


def _some(rows: np.ndarray) -> np.ndarray:
    """Runs of 16 rows from all over the file, since single rows at a stride can fall in step with a pattern."""
    if len(rows) <= _SAMPLE:
        return rows
    starts = np.linspace(0, len(rows) - 16, _SAMPLE // 16, dtype=int)
    return rows[(starts[:, None] + np.arange(16)).ravel()]


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    """Kolmogorov and Smirnov's, between two samples of one size."""
    one, other = np.sort(one), np.sort(other)
    both = np.concatenate([one, other])
    return float(abs(one.searchsorted(both, "right") - other.searchsorted(both, "right")).max() / len(one))
