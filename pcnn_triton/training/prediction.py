"""A trained run's answers for a file or an array."""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pcnn_triton import io
from pcnn_triton._common import checks
from pcnn_triton._common.axes import AXES
from pcnn_triton.datasets.preparing import LEFT_OUT, Shape
from pcnn_triton.errors import InputError
from pcnn_triton.training import evaluation
from pcnn_triton.training.run_folder import RunFolder

FEWEST_POINTS = 4

Source = str | os.PathLike[str] | io.PointFile | np.ndarray | Tensor


@dataclass(frozen=True)
class Prediction:
    """Only the fields of the run's task are set. Arrays have a row for each of the input's."""

    label: str | None = None
    probabilities: dict[str, float] | None = None  # from the likeliest class down
    parts: np.ndarray | None = None  # int64 part ids; -1 for a row that is left out
    normals: np.ndarray | None = None  # float32 unit vectors; NaN for a row that is left out


class Predictor:
    """A run folder's model, loaded once. `model` is the network and `config` its settings.

    Example:
        >>> predictor = Predictor("run")
        >>> predictor(torch.rand(500, 3)).label in predictor.config.classes
        True
    """

    def __init__(self, run: str | os.PathLike[str], device: torch.device | str | None = None) -> None:
        folder = RunFolder(run)
        self.task = folder.read_task()
        self.config = self.task.config
        self.model, self.epochs = folder.read_model(self.task)
        self.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if self.epochs < (planned := self.config.schedule.epochs):
            progress = f"has had only {self.epochs} of its {planned} epochs"
            warnings.warn(f"{run} is unfinished: it {progress}; pcnn train --resume continues it", stacklevel=2)

    def __call__(
        self,
        source: Source,
        *,
        up: str | None = None,
        category: str | None = None,
        points: int | None = None,
        votes: int = 1,
        units: str | None = None,
    ) -> Prediction:
        """See `predict`."""
        points = max(self.config.preprocessing.points, FEWEST_POINTS) if points is None else points
        checks.whole_number("points", points, FEWEST_POINTS)
        checks.whole_number("votes", votes)
        self.check(up, category)
        shape = Shape.of(_read(source), self._label(category), units)
        name, question = shape.file.path or "the cloud", self.task.ask(shape, points, up)
        if len(question.sample.points) < FEWEST_POINTS or not question.batch.points.any():
            raise InputError(f"{name} needs at least {FEWEST_POINTS} finite points, not all equal")
        if shape.left_out:
            counted = f"{shape.left_out:,} of {len(shape.file.points):,} rows"
            warnings.warn(f"{name}: left out {counted}, which {LEFT_OUT}", stacklevel=2)
        answer = evaluation.answer(self.task, self.model, question, votes)
        if self.task.per_point is None:
            return self._classes(answer)
        return Prediction(parts=answer) if self.task.per_point == "parts" else Prediction(normals=answer)

    def check(self, up: str | None, category: str | None) -> None:
        """Raise now what every shape would."""
        self.check_up(up)
        self._label(category)

    def check_up(self, up: str | None) -> None:
        if up is None:
            return
        checks.choice("up", up, AXES)
        if self.config.preprocessing.up is None and not self.task.takes_whole_clouds:
            raise InputError("this run does not know its own vertical axis, so up cannot be used; train it with --up")

    def _classes(self, answer: np.ndarray) -> Prediction:
        # Label smoothing teaches the network (1 - ε)p + ε/K, which this inverts.
        excess = (answer.astype(float) - self.config.schedule.label_smoothing / len(answer)).clip(0)
        ranked = {self.config.classes[k]: float(excess[k] / excess.sum()) for k in np.argsort(-answer, kind="stable")}
        return Prediction(next(iter(ranked)), ranked)

    def _label(self, category: str | None) -> int:
        if not self.config.parts:
            if category is not None:
                raise InputError(f"a category is for part segmentation, and this run's task is {self.config.task}")
            return 0
        trained = [name for name, parts in zip(self.config.classes, self.config.parts, strict=True) if parts]
        matches = [name for name in trained if category is None or name.casefold() == category.casefold()]
        if category in trained or len(matches) == 1:
            return self.config.classes.index(category if category in trained else matches[0])
        found = "" if category is None else f", not {category!r}"
        raise InputError(f"give the shape's category (--category), one of {', '.join(trained)}{found}")


def predict(
    run: str | os.PathLike[str],
    source: Source,
    *,
    up: str | None = None,
    category: str | None = None,
    points: int | None = None,
    votes: int = 1,
    units: str | None = None,
) -> Prediction:
    """A run's answer for one shape, in any units and position. For many shapes, keep a `Predictor`.

    Args:
        run: a folder that `pcnn train` wrote.
        source: a file's path, what `io.read` returned, or `[N,3]` points.
        up: the shape's vertical axis, such as `"z"` or `"-y"`, if it is not the training data's.
        category: the shape's class, for a segmenter that was trained on several.
        points: how many the network takes at a time; by default, as many as in training.
        votes: averages over this many slightly stretched copies.
        units: of x and y and then of z, such as `"degree,m"`, where they differ and the file does not say so.

    Example:
        >>> round(sum(predict("run", torch.rand(500, 3)).probabilities.values()), 6)
        1.0
    """
    return Predictor(run)(source, up=up, category=category, points=points, votes=votes, units=units)


def _read(source: Source) -> io.PointFile:
    if isinstance(source, io.PointFile):
        return source
    if isinstance(source, str | os.PathLike):
        return io.read(source)
    points = source.detach().cpu().double().numpy() if isinstance(source, Tensor) else np.asarray(source, np.float64)
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points must have shape [N,3], but got {list(points.shape)}")
    return io.PointFile(points)
