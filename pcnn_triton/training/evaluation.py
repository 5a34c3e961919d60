"""Score a model on shapes."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.training import batches
from pcnn_triton.training.batches import Batch
from pcnn_triton.training.task import Records, Scores, Task

_BATCH_POINTS = 1 << 15
_BATCH_SHAPES = 64


@dataclass(frozen=True)
class Trial:
    """How the shapes are sampled for a test."""

    points: int
    votes: int = 1
    noise: float = 0.0
    uneven: float = 1.0
    seed: int = 0

    def draw(self, shapes: Shapes, chosen: np.ndarray, random: np.random.Generator) -> Batch:
        batch = batches.draw(shapes, chosen, self.points, random, self.uneven)
        return batches.with_noise(batch, self.noise, random) if self.noise else batch


def groups(shapes: Shapes, points: int) -> list[np.ndarray]:
    size = min(max(_BATCH_POINTS // min(points, int(np.diff(shapes.ptr).max())), 1), _BATCH_SHAPES)
    return np.split(np.arange(len(shapes)), np.arange(size, len(shapes), size))


def evaluate(task: Task, model: nn.Module, shapes: Shapes, trial: Trial, group: np.ndarray) -> Records:
    """One of the `groups`. Its sample depends only on the seed and its first shape."""
    random = np.random.default_rng([trial.seed, group[0]])
    batch = trial.draw(shapes, group, random)
    outputs, answers = vote(task, model, batch, trial.votes, random)
    return task.records(answers, batch) | {"loss": np.full(len(group), float(task.loss(outputs, batch)))}


def summarise(task: Task, records: list[Records]) -> Scores:
    joined = {name: np.concatenate([group[name] for group in records]) for name in records[0]}
    return {"shapes": len(joined["loss"]), "loss": float(joined["loss"].mean())} | task.scores(joined)


@torch.inference_mode()
def vote(task: Task, model: nn.Module, batch: Batch, votes: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The plain outputs, and the mean answer over them and `votes - 1` copies of the same points.

    Copies are turned only in the ways that training was, and stretched half as much.
    """
    config, device = task.config, next(model.parameters()).device
    how = dataclasses.replace(config.augmentation, stretch=config.augmentation.stretch**0.5)
    outputs = task.outputs(model, batch.to(device)).cpu()
    total = task.answers(outputs, batch, None)
    for _ in range(votes - 1):
        maps = batches.random_maps(len(batch.sizes), how, config.preprocessing.up, random)
        total = total + task.answers(
            task.outputs(model, batches.transformed(batch, maps).to(device)).cpu(), batch, maps
        )
    return outputs, total / votes
