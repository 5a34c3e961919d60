"""What every layout is read into."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Shapes:
    """B shapes, packed. Each is centred on its box and scaled to radius 1, and its points are in random order."""

    points: np.ndarray  # [P,3] float32
    ptr: np.ndarray  # [B+1] int64
    labels: np.ndarray  # [B] int64, into the data set's classes
    parts: np.ndarray | None = None  # [P] int64
    normals: np.ndarray | None = None  # [P,3] float32, of length 1

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, shapes: np.ndarray) -> "Shapes":
        """The shapes with these indices, in that order."""
        sizes = np.diff(self.ptr)[shapes]
        ptr = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.ptr[shapes] - ptr[:-1], sizes) + np.arange(ptr[-1])
        parts, normals = (None if column is None else column[rows] for column in (self.parts, self.normals))
        return Shapes(self.points[rows], ptr, self.labels[shapes], parts, normals)


@dataclass(frozen=True)
class Dataset:
    """A split is None where the folder has none. Files that are not split at all are `train`."""

    layout: str  # in words, for messages
    classes: tuple[str, ...]
    train: Shapes | None
    validation: Shapes | None = None
    test: Shapes | None = None
    up: str | None = None  # "y" or "z", where the layout says
