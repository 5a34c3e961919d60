"""A trained run's answers for a file or an array."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pcnn_triton import checks, io
from pcnn_triton.axes import turn_between
from pcnn_triton.errors import InputError
from pcnn_triton.normals.network import PyramidNetwork
from pcnn_triton.training import evaluation
from pcnn_triton.training.batches import Batch
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.segment import Segment

FEWEST_POINTS = 4
_CLASS_SAMPLES = 4
_POINT_SAMPLES = 32

Source = str | os.PathLike[str] | io.PointFile | np.ndarray | Tensor


@dataclass(frozen=True)
class Prediction:
    """Only the fields of the run's task are set. Arrays have a row for each of the input's."""

    label: str | None = None
    probabilities: dict[str, float] | None = None  # from the likeliest class down
    parts: np.ndarray | None = None  # int64 part ids; -1 for a row that is not finite
    normals: np.ndarray | None = None  # float32 unit vectors; NaN for a row that is not finite


class Predictor:
    """A run folder's model, loaded once. `model` is the network and `config` its settings."""

    def __init__(self, run: str | os.PathLike[str], device: torch.device | str | None = None) -> None:
        folder = RunFolder(run)
        self.task = folder.read_task()
        self.config = self.task.config
        self.model, self.epochs = folder.read_model(self.task)
        self.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def __call__(
        self,
        source: Source,
        *,
        up: str | None = None,
        category: str | None = None,
        points: int | None = None,
        votes: int = 1,
    ) -> Prediction:
        """See `predict`."""
        points = max(self.config.preprocessing.points, FEWEST_POINTS) if points is None else points
        checks.whole_number("points", points, FEWEST_POINTS)
        checks.whole_number("votes", votes)
        turn, label, file = self._turn(up), self._label(category), _read(source)
        if isinstance(self.model, PyramidNetwork):  # takes a cloud whole, in any orientation
            from pcnn_triton.normals.files import file_normals  # scipy is slow to import

            return Prediction(normals=file_normals(file, self.model))

        # A large cloud is several samples of the size that the network knows.
        sample = file.cloud(points * (_POINT_SAMPLES if self.task.per_point else _CLASS_SAMPLES))
        if len(sample) < FEWEST_POINTS or not np.ptp(sample, axis=0).any():
            raise InputError(f"{file.path or 'the cloud'} needs at least {FEWEST_POINTS} finite points, not all equal")
        random = np.random.default_rng(0)
        sizes = tuple(map(len, np.array_split(sample, max(round(len(sample) / points), 1))))
        centred = (sample - sample.mean(0)) @ turn
        unit = torch.from_numpy(centred / np.abs(centred).max()).float()
        batch = Batch(unit, sizes, torch.full((len(sizes),), label))
        answers = evaluation.vote(self.task, self.model, batch, votes, random)[1].numpy()

        if not self.task.per_point:
            return self._classes(answers.mean(0))
        if isinstance(self.task, Segment):
            return Prediction(parts=_to_rows(self.task.ids.numpy()[answers.argmax(1)], sample, file, -1))
        normals = answers / np.linalg.norm(answers, axis=1, keepdims=True) @ turn.T.astype(np.float32)
        return Prediction(normals=_to_rows(normals, sample, file, np.nan))

    def check(self, up: str | None, category: str | None) -> None:
        """Raise now what every shape would."""
        self._turn(up)
        self._label(category)

    def _classes(self, answer: np.ndarray) -> Prediction:
        # Label smoothing teaches the network (1 - ε)p + ε/K, which this inverts.
        excess = (answer.astype(float) - self.config.schedule.label_smoothing / len(answer)).clip(0)
        ranked = {self.config.classes[k]: float(excess[k] / excess.sum()) for k in np.argsort(-answer, kind="stable")}
        return Prediction(next(iter(ranked)), ranked)

    def _turn(self, up: str | None) -> np.ndarray:
        """The rotation of rows that takes the input's vertical axis to the run's."""
        if up is None:
            return np.eye(3)
        if self.config.preprocessing.up is None:
            raise InputError("this run does not know its own vertical axis, so up cannot be used; train it with --up")
        return turn_between(up, self.config.preprocessing.up)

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
) -> Prediction:
    """A run's answer for one shape, in any units and position. For many shapes, keep a `Predictor`.

    Args:
        run: a folder that `pcnn train` wrote.
        source: a file's path, what `io.read` returned, or `[N,3]` points.
        up: the shape's vertical axis, such as `"z"` or `"-y"`, if it is not the training data's.
        category: the shape's class, for a segmenter that was trained on several.
        points: how many the network takes at a time; by default, as many as in training.
        votes: averages over this many slightly stretched copies.
    """
    return Predictor(run)(source, up=up, category=category, points=points, votes=votes)


def _read(source: Source) -> io.PointFile:
    if isinstance(source, io.PointFile):
        return source
    if isinstance(source, str | os.PathLike):
        return io.read(source)
    points = source.detach().cpu().double().numpy() if isinstance(source, Tensor) else np.asarray(source, np.float64)
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points must have shape [N,3], but got {list(points.shape)}")
    return io.PointFile(points)


def _to_rows(values: np.ndarray, sample: np.ndarray, file: io.PointFile, missing: float) -> np.ndarray:
    """Each finite row takes the value of the nearest sampled point, which in a small cloud is itself."""
    from scipy.spatial import KDTree  # slow to import

    finite = file.finite
    rows = np.full((len(finite), *values.shape[1:]), missing, values.dtype)
    rows[finite] = values[KDTree(sample).query(file.points[finite], workers=torch.get_num_threads())[1]]
    return rows
