"""Files that hold many shapes of one size as [B,N,3] arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pcnn_triton.datasets.listing import Options, RawShape
from pcnn_triton.datasets.preparing import whole_numbers
from pcnn_triton.io.failures import FormatError

NAMES = {
    "points": ("points", "data"),
    "labels": ("labels", "label"),
    "parts": ("parts", "pid", "seg"),
    "normals": ("normals", "normal"),
}


def find(arrays: Mapping[str, Any], role: str) -> Any:
    """The array that plays this role, or None."""
    return next((arrays[name] for name in NAMES[role] if name in arrays), None)


def labels_of(arrays: Mapping[str, Any]) -> np.ndarray | None:
    labels = find(arrays, "labels")
    return None if labels is None else whole_numbers(np.asarray(labels).ravel(), "labels")


def numbered_classes(labels: np.ndarray) -> tuple[str, ...]:
    return tuple(map(str, range(labels.max(initial=0) + 1)))


def _required(arrays: Mapping[str, Any], role: str) -> np.ndarray:
    if (array := find(arrays, role)) is None:
        raise FormatError(f"has no {role}: expected an array named {' or '.join(NAMES[role])} among {list(arrays)}")
    return np.asarray(array)


def unstack(arrays: Mapping[str, Any], options: Options) -> Iterator[RawShape]:
    extra = _required(arrays, options.per_point) if options.per_point else None
    points = _required(arrays, "points")
    if points.ndim != 3 or points.shape[2] != 3:
        raise FormatError(f"its points have shape {list(points.shape)}, not [shapes, points, 3]")
    labels = labels_of(arrays)
    labels = np.zeros(len(points), np.int64) if labels is None else labels
    if len(labels) != len(points):
        raise FormatError(f"has {len(labels)} labels for {len(points)} shapes")
    expected = points.shape if options.per_point == "normals" else points.shape[:2]
    if extra is not None and extra.shape != expected:
        raise FormatError(f"its {options.per_point} have shape {list(extra.shape)}, not {list(expected)}")
    for index, label in enumerate(labels.tolist()):
        yield RawShape(points[index], label, None if extra is None else extra[index])
