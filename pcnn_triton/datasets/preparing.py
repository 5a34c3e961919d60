"""From a shape as its file has it to a shape as the networks take it."""

import numpy as np

from pcnn_triton.datasets.listing import Options, RawShape
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.io.failures import FormatError

# Labels index a network's outputs, so a huge one would ask for a huge network.
_MOST_LABELS = 2**16


def whole_numbers(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise FormatError(f"its {what} must be whole numbers, not text")
    is_valid = (values >= 0) & (values < np.int64(_MOST_LABELS)) & (values == np.floor(values))
    if not is_valid.all():
        raise FormatError(f"its {what} must be whole numbers from 0 to {_MOST_LABELS - 1}, not {values[~is_valid][0]}")
    return values.astype(np.int64)


def prepare(shape: RawShape, options: Options, rng: np.random.Generator) -> tuple[RawShape, int]:
    """The shape subsampled, shuffled and normalised, and how many rows had to be dropped."""
    points, label, extra = shape
    if extra is not None and options.per_point == "normals":
        extra = extra.astype(np.float64)
        with np.errstate(invalid="ignore", divide="ignore"):
            extra /= np.sqrt(np.einsum("ij,ij->i", extra, extra))[:, None]
    if not (np.isfinite(points).all() and (extra is None or _is_usable(extra).all())):
        is_kept = np.isfinite(points).all(1)
        if extra is not None:
            is_kept &= _is_usable(extra).reshape(len(extra), -1).all(1)
            extra = extra[is_kept]
        points = points[is_kept]
    if not len(points):
        raise FormatError(
            "has a shape with no finite points" + (f" that have {options.per_point}" * (extra is not None))
        )
    if len(points) == 1 and options.per_point == "normals":
        raise FormatError("has a shape of one point, which has no surface to learn normals from")

    rows = rng.choice(len(points), min(len(points), options.max_points), replace=False)
    if extra is not None:
        extra = extra.take(rows, 0)
        extra = whole_numbers(extra, "parts") if options.per_point == "parts" else extra.astype(np.float32)
    return RawShape(_normalised(points.take(rows, 0)), label, extra), len(shape.points) - len(points)


def _is_usable(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) if values.dtype.kind == "f" else np.ones(values.shape, bool)


def _normalised(points: np.ndarray) -> np.ndarray:
    axes = points.T.astype(np.float64, order="C")  # NumPy reduces long rows far faster than rows of three
    axes -= (axes.min(1, keepdims=True) + axes.max(1, keepdims=True)) / 2
    axes /= np.sqrt(np.einsum("ij,ij->j", axes, axes).max()) or 1.0
    return axes.astype(np.float32).T


def pack(shapes: list[RawShape], options: Options) -> Shapes:
    ptr = np.cumsum([0, *(len(shape.points) for shape in shapes)], dtype=np.int64)
    points = np.concatenate([shape.points for shape in shapes], out=np.empty((ptr[-1], 3), np.float32))
    labels = np.array([shape.label for shape in shapes], np.int64)
    extras = [shape.per_point for shape in shapes if shape.per_point is not None]
    return Shapes(points, ptr, labels, **{options.per_point: np.concatenate(extras)} if options.per_point else {})
