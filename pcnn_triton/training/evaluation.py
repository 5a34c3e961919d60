"""A model's answers, and their scores. Validation, `eval` and `predict` all get their answers here."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.training import batches
from pcnn_triton.training.batches import Batch
from pcnn_triton.training.questions import Question
from pcnn_triton.training.tasks.task import Record, Scores, Task

_BATCH_POINTS = 1 << 15
_BATCH_SHAPES = 64
_HELD_ROWS = 1 << 22  # of the files in one group


@dataclass(frozen=True)
class Trial:
    """How the shapes are thinned and spoiled for a test."""

    points: int
    votes: int = 1
    noise: float = 0.0
    uneven: float = 1.0
    seed: int = 0

    def draw(self, shapes: Shapes, index: int) -> Shape:
        """The sample depends only on the seed and the shape."""
        random = np.random.default_rng([self.seed, index if shapes.hashes is None else int(shapes.hashes[index])])
        batch = batches.draw(shapes, np.array([index]), self.points, random, self.uneven)
        batch = batches.with_noise(batch, self.noise, random) if self.noise else batch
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
        if points >= _BATCH_POINTS or len(group) >= _BATCH_SHAPES or rows >= _HELD_ROWS:
            yield group
            group, points, rows = [], 0, 0
    if group:
        yield group


def answer(task: Task, model: nn.Module, question: Question, votes: int = 1) -> np.ndarray:
    """The classes' probabilities, or a part or normal for each row of the file."""
    if task.takes_whole_clouds:
        return task.answer_whole(model, question)
    return _vote(task, model, [question], votes, 0)[0][0]


def evaluate(
    task: Task, model: nn.Module, questions: list[Question], votes: int = 1, seed: int = 0
) -> list[tuple[np.ndarray, Record]]:
    """Each question's `answer`, and how right it is."""
    answers, loss = _vote(task, model, questions, 1 if task.takes_whole_clouds else votes, seed, with_loss=True)
    if task.takes_whole_clouds:
        for index, question in enumerate(questions):
            answers[index] = np.zeros_like(answers[index])  # a shape that is refused, such as a line, counts as wrong
            with contextlib.suppress(InputError):
                answers[index] = task.answer_whole(model, question)
    pairs = zip(answers, questions, strict=True)
    return [(found, task.record(found, question.shape) | {"loss": loss}) for found, question in pairs]


def summarise(task: Task, records: list[Record], published: str | None) -> Scores:
    loss = float(np.mean([record["loss"] for record in records]))
    return {"shapes": len(records), "loss": loss} | task.scores(records, published)


@torch.inference_mode()
def _vote(
    task: Task, model: nn.Module, questions: list[Question], votes: int, seed: int, with_loss: bool = False
) -> tuple[list[np.ndarray], float]:
    """The mean answers over the samples and `votes - 1` copies of them, and the loss of the samples themselves.

    Copies are turned only in the ways that training was, and stretched half as much.
    """
    config, device = task.config, next(model.parameters()).device
    how = dataclasses.replace(config.augmentation, stretch=config.augmentation.stretch**0.5)
    batch = Batch.join([question.batch for question in questions])
    outputs = task.outputs(model, batch.to(device)).cpu()
    total = task.ballots(outputs, batch, None)
    # A generator for each shape, so that its answer does not depend on the others.
    draws = [(len(question.batch.sizes), np.random.default_rng(seed)) for question in questions] if votes > 1 else []
    for _ in range(votes - 1):
        maps = torch.cat([batches.random_maps(count, how, config.preprocessing.up, random) for count, random in draws])
        turned = task.outputs(model, batches.transformed(batch, maps).to(device)).cpu()
        total = total + task.ballots(turned, batch, maps)
    rows = [len(question.batch.points if task.per_point else question.batch.sizes) for question in questions]
    means: tuple[Tensor, ...] = (total / votes).split(rows)
    answers = [task.answer(mean.numpy(), question) for mean, question in zip(means, questions, strict=True)]
    return answers, float(task.loss(outputs, batch)) if with_loss else np.nan
