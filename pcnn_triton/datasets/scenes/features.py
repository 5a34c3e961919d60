"""What a network is told of each point beside its place, in terms that carry over from one sensor to another."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from pcnn_triton.datasets.scenes.scene import Scene, chunks
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.io.columns import find_column
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.restriction import restrict

USUAL = {"returns": 2, "intensity": 1, "colour": 3}
"""Those that are used unasked, and their channels. Any other name is a column of numbers, and one channel."""

Scaling = tuple[float, float]
"""A column's mean and standard deviation in training."""

_SCALINGS = {"returns": (0.0, 1.0), "colour": (128.0, 64.0)}
_INTENSITIES = ("intensity", "reflectance", "remission", "reflectivity", "i")
_SURROUNDINGS = 2.0  # columns: the σ of the area that an intensity is compared with
_LIMIT = 4.0  # standard deviations


class MissingFeature(InputError):
    def __init__(self, file: PointFile, feature: str, cause: str) -> None:
        super().__init__(f"{file.path or 'the cloud'}: lacks the feature {feature}: {cause}")
        self.feature = feature


def channels(names: Sequence[str]) -> dict[str, slice]:
    ends = np.cumsum([0, *(USUAL.get(name, 1) for name in names)]).tolist()
    return {name: slice(*ends[index : index + 2]) for index, name in enumerate(names)}


def channel_count(names: Sequence[str]) -> int:
    return sum(USUAL.get(name, 1) for name in names)


def measurements(file: PointFile, name: str) -> list[np.ndarray]:
    """A feature's `[N]` channels before scaling. LAS has the usual columns in any case, with zeros if unmeasured."""
    if name == "returns":
        number, total = (_numbers(file, name, [column]) for column in ("return_number", "number_of_returns"))
        found, measured = [number > 1, number < total], total
    elif name == "colour":
        if (colours := file.colours) is None:
            raise MissingFeature(file, name, "it has no red, green and blue")
        found, measured = list(colours.T), colours
    else:
        measured = _numbers(file, name, _INTENSITIES if name == "intensity" else [name])
        found = [measured]
    if name in USUAL and not measured.any():
        raise MissingFeature(file, name, "it has only zeros there")
    return found


def scaled_features(
    file: PointFile, rows: np.ndarray, scene: Scene, names: Sequence[str], scalings: Mapping[str, Scaling]
) -> np.ndarray:
    """`[N,F]` for the scene, whose points are these `rows` of the file. A value that is not a number counts as 0."""
    table = np.empty((len(rows), channel_count(names)), np.float16)
    for name, place in channels(names).items():
        for channel, values in enumerate(measurements(file, name), place.start):
            values = values.take(rows)
            mean, deviation = _surroundings(values, scene) if name == "intensity" else {**_SCALINGS, **scalings}[name]
            for part in chunks(len(rows)):
                ptr = scene.ptr.clip(part.start, part.stop)
                table[part, channel] = _standardised(values[part], mean, deviation, ptr)
    return table


def _standardised(
    values: np.ndarray, mean: float | np.ndarray, deviation: float | np.ndarray, ptr: np.ndarray
) -> np.ndarray:
    """The mean and deviation are numbers, or one for each column."""
    mean, deviation = (np.repeat(each, np.diff(ptr)) if np.ndim(each) else each for each in (mean, deviation))
    scores = torch.from_numpy((values - mean) / deviation)
    return scores.nan_to_num_(0).clamp_(-_LIMIT, _LIMIT).half().numpy()


def _surroundings(values: np.ndarray, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation around each column. They cancel a sensor's gain, whatever the file's extent."""
    wide, starts = values.astype(np.float64), scene.ptr[:-1]
    is_known = np.isfinite(wide)
    wide[~is_known] = 0
    counts, sums = np.add.reduceat(is_known, starts, dtype=np.float64), np.add.reduceat(wide, starts)
    moments = torch.from_numpy(np.column_stack([counts, sums, np.add.reduceat(np.square(wide, out=wide), starts)]))
    # In units of the largest, so that float32 holds them: the network has compiled those kernels anyway.
    unit = float((moments[:, 2] / moments[:, 0].clamp_min(1)).max().sqrt()) or 1.0
    moments = (moments / torch.tensor([1, unit, unit**2], dtype=torch.float64)).float()
    columns = Cloud(torch.from_numpy(scene.places - scene.places[len(starts) // 2]).float(), _SURROUNDINGS, check=False)
    count, total, squares = restrict(extend(moments, columns, "uniform")).double().unbind(1)
    mean, mean_square = total / count.clamp_min(1e-9), squares / count.clamp_min(1e-9)
    variance = (mean_square - mean**2).maximum(mean_square * 1e-4).clamp_min(1e-30)
    return (mean * unit).numpy(), (variance.sqrt() * unit).numpy()


def _numbers(file: PointFile, feature: str, names: Sequence[str]) -> np.ndarray:
    """The first of these columns that the file has, in any spelling."""
    found = next(filter(None, (find_column(file.columns, name) for name in names)), None)
    if found is None:
        raise MissingFeature(file, feature, f"it has no column {names[0]}, only {', '.join([*'xyz', *file.columns])}")
    if file.columns[found].dtype.kind not in "biuf":
        raise MissingFeature(file, feature, f"its column {found} holds text")
    return file.columns[found]
