"""A shape as it is put to a network, and the way from answers at its sampled points back to its file's rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pcnn_triton._common.axes import turn_between
from pcnn_triton.datasets.preparing import Sample, Shape, normalised
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.io import PointFile
from pcnn_triton.training.shapes.batches import Batch, draw, with_noise

_GROUP_POINTS, _GROUP_SHAPES = 1 << 15, 64
_GROUP_ROWS = 1 << 22  # of the files, which are held meanwhile

Record = dict[str, Any]  # how right one shape's answer is


class Question(NamedTuple):
    shape: Shape
    sample: Sample
    batch: Batch  # the sample, normalised, upright, and cut into clouds
    up: str | None  # the shape's vertical axis
    turn: np.ndarray  # the rotation of rows that took it to the run's

    def to_rows(self, values: np.ndarray, missing: float) -> np.ndarray:
        """Each row that counts takes the value of the nearest sampled point, which in a small cloud is itself."""
        file, kept = self.shape.file, self.shape.kept
        rows = np.full((len(file.points), *values.shape[1:]), missing, values.dtype)
        if file.faces is None and len(values) == len(kept):
            rows[self.sample.rows] = values
            return rows
        from scipy.spatial import KDTree  # slow to import

        nearest = KDTree(self.sample.points).query(file.points.take(kept, 0), workers=torch.get_num_threads())[1]
        rows[kept] = values[nearest]
        return rows


def ask(shape: Shape, points: int, clouds: int, up: str | None, run_up: str | None, seed: int = 0) -> Question:
    """A large shape becomes up to `clouds` samples of the size that the network knows. `up` is None for the run's."""
    sample = shape.sample(points * clouds, seed)
    count = len(sample.points)
    pieces = max(round(count / points), 1)
    sizes = tuple(len(range(piece, count, pieces)) for piece in range(pieces))
    turn = (turn_between(up, run_up) if up and run_up else np.eye(3)).astype(np.float32)
    batch = Batch(
        torch.from_numpy(normalised(sample.points) @ turn),
        sizes,
        torch.from_numpy(np.full(pieces, shape.label)),
        None if sample.parts is None else torch.from_numpy(sample.parts),
        None if sample.normals is None else torch.from_numpy(sample.normals @ turn),
    )
    return Question(shape, sample, batch, up or run_up, turn)


@dataclass(frozen=True)
class Trial:
    """How the shapes are thinned and spoiled for a test."""

    points: int = 0  # by default, as in training
    votes: int = 1
    noise: float = 0.0
    uneven: float = 1.0
    seed: int = 0

    def draw(self, shapes: Shapes, index: int) -> Shape:
        """The sample depends only on the seed and the shape."""
        random = np.random.default_rng([self.seed, index if shapes.hashes is None else int(shapes.hashes[index])])
        batch = draw(shapes, np.array([index]), self.points, random, self.uneven)
        batch = with_noise(batch, self.noise, random) if self.noise else batch
        parts, normals = (None if column is None else column.numpy() for column in (batch.parts, batch.normals))
        file = PointFile(batch.points.double().numpy())
        return Shape(file, np.arange(len(file.points)), int(shapes.labels[index]), parts, normals)


def groups(questions: Iterable[Question]) -> Iterator[list[Question]]:
    """As many at a time as make a good batch."""
    group: list[Question] = []
    points = rows = 0
    for question in questions:
        group.append(question)
        points, rows = points + len(question.batch.points), rows + len(question.shape.file.points)
        if points >= _GROUP_POINTS or len(group) >= _GROUP_SHAPES or rows >= _GROUP_ROWS:
            yield group
            group, points, rows = [], 0, 0
    if group:
        yield group
