"""How much memory a training step will take, foretold from two small ones."""

import numpy as np
import torch
from torch import Tensor

from pcnn_triton._common.memory import require_memory
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.training import batches
from pcnn_triton.training.tasks.task import Task

_CHECKED_FROM_ROWS = 100_000  # smaller steps take too little to be worth the trial
_TRIAL_POINTS = (1024, 4096)
# Measured on a CPU: a step peaks at about this multiple of what autograd keeps, plus each row's geometry.
_TEMPORARIES, _GEOMETRY_BYTES = 1.3, 500


def check_step(task: Task, training: Shapes, shapes: int, bfloat16: bool) -> None:
    """Refuse a step of this many shapes if the CPU's memory cannot hold it."""
    points = task.config.preprocessing.points
    counts = batches.training_counts(shapes, points, task.config.augmentation)
    rows = sum(np.minimum(np.diff(training.ptr), count).mean() for count in counts)
    if rows >= _CHECKED_FROM_ROWS:
        what = f"a step of {shapes} shapes (--batch-size) of {points:,} points (--points)"
        require_memory(step_bytes(task, training, rows, bfloat16), what)


def step_bytes(task: Task, training: Shapes, rows: float, bfloat16: bool) -> float:
    (few, less), (many, more) = (_saved(task, training, points, bfloat16) for points in _TRIAL_POINTS)
    return rows * (_GEOMETRY_BYTES + _TEMPORARIES * (more - less) / max(many - few, 1))


def _saved(task: Task, training: Shapes, points: int, bfloat16: bool) -> tuple[int, int]:
    """The rows of a batch of two, and the bytes that its forward pass keeps for the backward one."""
    largest = np.full(2, np.diff(training.ptr).argmax())
    batch, storages = batches.draw(training, largest, points, np.random.default_rng(0)), {}

    def count(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
    with hooks, torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        task.outputs(task.build(), batch)
    return len(batch.points), sum(storages.values())
