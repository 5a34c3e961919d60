"""What every layout is read into."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_PER_POINT = ("points", "parts", "normals")


@dataclass(frozen=True)
class Shapes:
    """B shapes, packed. Each is centred on its box and scaled to radius 1, and its points are in random order.

    Example:
        >>> len(Shapes(np.eye(3), ptr=np.array([0, 2, 3]), labels=np.array([7, 9])))
        2
    """

    points: np.ndarray  # [P,3] float32
    ptr: np.ndarray  # [B+1] int64
    labels: np.ndarray  # [B] int64, into the data set's classes
    parts: np.ndarray | None = None  # [P] int64; -1 is unlabelled
    normals: np.ndarray | None = None  # [P,3] float32, of length 1; zero is unknown
    fingerprints: np.ndarray | None = None  # [B,17] float32, which know a shape again in another format
    hashes: np.ndarray | None = None  # [B] uint64, of the exact coordinates
    stems: np.ndarray | None = None  # [B] int64, alike for files whose paths differ only in their extensions

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that are set."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def select(self, shapes: np.ndarray) -> "Shapes":
        """The shapes with these indices, in that order.

        Example:
            >>> Shapes(np.eye(3), np.array([0, 2, 3]), np.array([7, 9])).select(np.array([1])).labels
            array([9])
        """
        sizes = np.diff(self.ptr)[shapes]
        ptr = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.ptr[shapes] - ptr[:-1], sizes) + np.arange(ptr[-1])
        taken = {name: array.take(rows if name in _PER_POINT else shapes, 0) for name, array in self.arrays().items()}
        return Shapes(**taken | {"ptr": ptr})

    @staticmethod
    def join(groups: Sequence["Shapes"]) -> "Shapes":
        """The groups' shapes, one after another.

        Example:
            >>> Shapes.join([Shapes(np.eye(3), np.array([0, 3]), np.array([7]))] * 2).ptr
            array([0, 3, 6])
        """
        joined = Shapes(**{name: np.concatenate([vars(each)[name] for each in groups]) for name in groups[0].arrays()})
        sizes = np.concatenate([[0], *(each.ptr[1:] - each.ptr[:-1] for each in groups)])
        return dataclasses.replace(joined, ptr=np.cumsum(sizes))


@dataclass(frozen=True)
class Dataset:
    """A split is None where the folder has none. Files that are not split at all are `train`.

    Example:
        >>> np.savez("shapes.npz", points=np.random.rand(4, 100, 3), labels=[0, 0, 1, 1])
        >>> datasets.load("shapes.npz").classes
        ('0', '1')
    """

    layout: str  # in words, for messages
    classes: tuple[str, ...]
    train: Shapes | None
    validation: Shapes | None = None
    test: Shapes | None = None
    up: str | None = None  # known only for a published set
    published: str | None = None  # "ModelNet" or "ShapeNetPart"
    label: str | None = None  # the column that the parts are from
