"""Shapes in memory, as the loop takes them."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton._common.memory import require_memory
from pcnn_triton.datasets import Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.training.shapes import batches
from pcnn_triton.training.shapes.questions import Question, Record, Trial, groups
from pcnn_triton.training.shapes.splitting import History
from pcnn_triton.training.task import Report, TrainingSet

if TYPE_CHECKING:
    from pcnn_triton.training.shapes.task import ShapeTask

_ORDER_STREAM = 0
_CHECKED_FROM_ROWS = 100_000  # smaller steps take too little memory to be worth a trial
_MOST_REPLAYED_ROWS = 1 << 18  # a larger step keeps the GPU busy as it is, and a graph would double its memory
_TRIAL_POINTS = (1024, 4096)
# Measured on a CPU: a step peaks at about this multiple of what autograd keeps, plus each row's geometry.
_TEMPORARIES, _GEOMETRY_BYTES = 1.3, 500


def steps_per_epoch(shapes: Shapes, batch_size: int) -> int:
    """Batches are always full. The shapes left over differ from epoch to epoch."""
    return max(len(shapes) // batch_size, 1)


class ShapeSet(TrainingSet):
    task: "ShapeTask"

    def __init__(self, task: "ShapeTask", training: Shapes, validation: Shapes | None, earlier: History) -> None:
        self.task, self._training, self._validation, self._earlier = task, training, validation, earlier
        self._questions: list[Question] = []
        self._size, self._points = task.config.schedule.batch_size, task.config.preprocessing.points
        self.epoch_steps = steps_per_epoch(training, self._size)
        up, turn = task.config.preprocessing.up or "unknown", task.config.augmentation.turn
        self.description = (
            f"{len(training):,} training and {len(validation or ()):,} validation shapes, "
            f"{self._points:,} points each. Vertical axis (--up): {up}. Turns (--turn): {turn}."
        )

    def batch(self, step: int, share: slice, random: np.random.Generator) -> batches.Batch:
        epoch, place = divmod(step, self.epoch_steps)
        order = np.random.default_rng([self.task.config.seed, _ORDER_STREAM, epoch]).permutation(len(self._training))
        chosen = order.take(place * self._size + np.arange(self._size)[share], mode="wrap")
        return self.task.draw(self._training, chosen, random)

    def replay_key(self, batch: batches.Batch) -> tuple[int, ...] | None:
        return batch.sizes if self.task.can_replay and len(batch.points) <= _MOST_REPLAYED_ROWS else None

    def validate(self, model: nn.Module, share: slice) -> list[Record]:
        if self._validation and not self._questions:  # each shape is thinned to one sample
            mine = range(len(self._validation))[share]
            self._questions = [self.task.ask(Trial(self._points).draw(self._validation, index)) for index in mine]
        return [record for group in groups(self._questions) for _, record in self.task.results(model, group)]

    def curves(self, records: list[Record]) -> dict[str, float]:
        scores = self.task.summary(records, self.task.config.source.published)
        return {name: scores[name] for name in ("loss", *self.task.curves)}

    def store(self) -> None:
        if self.task.config.format > 1 and not self.task.folder.history.exists():
            self._earlier.after(self._training, self._validation).write(self.task.folder)

    def finish(self, model: nn.Module, report: Report) -> None:
        self.task.calibrate(model, self._training, self._validation, report)

    def check_step(self, processes: int, device: torch.device, bfloat16: bool) -> None:
        """On a CPU, a step's memory is foretold from two small ones."""
        if self._size < 2 * processes:
            raise InputError(f"--batch-size must be at least {2 * processes}: two shapes for each process")
        counts = batches.training_counts(self._size, self._points, self.task.config.augmentation)
        rows = sum(np.minimum(np.diff(self._training.ptr), count).mean() for count in counts)
        if device.type == "cpu" and rows >= _CHECKED_FROM_ROWS:
            (few, less), (many, more) = (self._saved(points, bfloat16) for points in _TRIAL_POINTS)
            needed = rows * (_GEOMETRY_BYTES + _TEMPORARIES * (more - less) / max(many - few, 1))
            step = f"a step of {self._size} shapes (--batch-size) of {self._points:,} points (--points)"
            require_memory(needed, step)

    def _saved(self, points: int, bfloat16: bool) -> tuple[int, int]:
        """The rows of a batch of two, and the bytes that its forward pass keeps for the backward one."""
        largest = np.full(2, np.diff(self._training.ptr).argmax())
        batch, storages = batches.draw(self._training, largest, points, np.random.default_rng(0)), {}

        def count(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        hooks = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
        with hooks, torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            self.task.outputs(self.task.build(), batch)
        return len(batch.points), sum(storages.values())
