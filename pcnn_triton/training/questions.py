"""A shape as it is put to a network, and the way from answers at its sampled points back to its file's rows."""

from typing import NamedTuple

import numpy as np
import torch

from pcnn_triton._common.axes import turn_between
from pcnn_triton.datasets.preparing import Sample, Shape, normalised
from pcnn_triton.training.batches import Batch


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
    sizes = tuple(count // pieces + (piece < count % pieces) for piece in range(pieces))
    turn = (turn_between(up, run_up) if up and run_up else np.eye(3)).astype(np.float32)
    batch = Batch(
        torch.from_numpy(normalised(sample.points) @ turn),
        sizes,
        torch.from_numpy(np.full(pieces, shape.label)),
        None if sample.parts is None else torch.from_numpy(sample.parts),
        None if sample.normals is None else torch.from_numpy(sample.normals @ turn),
    )
    return Question(shape, sample, batch, up or run_up, turn)
