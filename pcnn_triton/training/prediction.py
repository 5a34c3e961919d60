"""A trained run's answers for a file or an array."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcnn_triton import io
from pcnn_triton.errors import InputError
from pcnn_triton.training.hardware import default_device
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.task import Prediction, Report
from pcnn_triton.training.tasks import read_task

PointsOrFile = str | os.PathLike[str] | io.PointFile | np.ndarray | Tensor


class Predictor:
    """A run folder's model, loaded once. `model` is the network and `config` its settings.

    Example:
        >>> predictor = Predictor("run")
        >>> predictor(torch.rand(500, 3)).label in predictor.config.classes
        True
    """

    def __init__(self, run: str | os.PathLike[str], device: torch.device | str | None = None) -> None:
        self.task = read_task(RunFolder(run))
        self.config = self.task.config
        self.model, progress = self.task.read_model()
        self.model.to(device or default_device())
        planned, done = self.config.schedule.epochs, progress.get("done", 1)
        self.epochs = progress.get("epoch", planned or 0)
        if done < 1 or self.epochs < (planned or 0):
            had = f"{self.epochs:g} of its {planned} epochs" if planned else f"{done:.1%} of its training"
            warnings.warn(f"{run} is unfinished: it has had only {had}; pcnn train --resume continues it", stacklevel=2)

    def __call__(self, source: PointsOrFile, **options: Any) -> Prediction:
        """The options are those of `predict`."""
        file = self.task.read(Path(source), options, None) if isinstance(source, str | os.PathLike) else _file(source)
        return self.task.predict(self.model, file, options, Report())


def predict(
    run: str | os.PathLike[str],
    source: PointsOrFile,
    *,
    up: str | None = None,
    category: str | None = None,
    points: int | None = None,
    votes: int | None = None,
    units: str | None = None,
) -> Prediction:
    """A run's answer for one shape or scene, in any units and position. For many, keep a `Predictor`.

    A classifier's answer has a `label` and `probabilities`. Its `unfamiliar` is true for a shape unlike the training
    data, whose label is only a guess, and None if the run has no calibration.

    Args:
        run: a folder that `pcnn train` wrote.
        source: a file's path, what `io.read` returned, or `[N,3]` points.
        up: the shape's vertical axis, such as `"z"` or `"-y"`, if it is not the training data's.
        category: the shape's class, for a segmenter that was trained on several.
        points: how many the network takes at a time; by default, as many as in training.
        votes: averages over this many slightly stretched copies, or turned ones of a scene.
        units: of x and y and then of z, such as `"degree,m"`, where they differ and the file does not say so.

    Example:
        >>> round(sum(predict("run", torch.rand(500, 3)).probabilities.values()), 6)
        1.0
    """
    return Predictor(run)(source, up=up, category=category, points=points, votes=votes, units=units)


def _file(source: io.PointFile | np.ndarray | Tensor) -> io.PointFile:
    if isinstance(source, io.PointFile):
        return source
    points = source.detach().cpu().double().numpy() if isinstance(source, Tensor) else np.asarray(source, np.float64)
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points must have shape [N,3], but got {list(points.shape)}")
    return io.PointFile(points)
