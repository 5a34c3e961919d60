"""A class for each row of a file. `eval` scores what `predict` writes, since both get it here."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
from torch import nn

from pcnn_triton.datasets.scenes.classes import IGNORED
from pcnn_triton.datasets.scenes.features import MissingFeature
from pcnn_triton.datasets.scenes.reading import name_of
from pcnn_triton.datasets.scenes.scene import Arrangement
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.training.scenes.config import Asking, SceneConfig
from pcnn_triton.training.scenes.labelling import label_columns
from pcnn_triton.training.task import Report

_DENSITY_SLACK = 3  # times, either way


class Labelled(NamedTuple):
    labels: np.ndarray  # [N] int16; `IGNORED` for a row that was not asked about, or is not finite
    confidence: np.ndarray  # [N] float32


def arrange_file(config: SceneConfig, file: PointFile, asking: Asking) -> Arrangement:
    try:
        arranged = dataclasses.replace(config.reading, up=asking.up or config.reading.up).arrange(file, asking.units)
    except MissingFeature as error:
        raise InputError(f"{error}; for such files, train a run whose --features leave it out") from error
    density, (low, high) = arranged.scene.density, config.densities
    if not low / _DENSITY_SLACK <= density <= high * _DENSITY_SLACK:
        trained = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (low, high)))
        found = f"has {density:.3g} points a square metre, where training had {trained}"
        warnings.warn(f"{name_of(file)}: {found}, so its classes may be poor. Is --units needed?", stacklevel=2)
    return arranged


def label_rows(
    model: nn.Module, arranged: Arrangement, count: int, columns: np.ndarray, votes: int, report: Report
) -> Labelled:
    """For a file of `count` rows, those in these columns."""
    scene, sources, dropped, stand_ins = arranged
    found = Labelled(np.full(count, IGNORED, np.int16), np.zeros(count, np.float32))
    done, total = 0, int(scene.sizes[columns].sum())
    for rows, labels, confidence in label_columns(model, scene, columns, votes):
        own = sources.take(rows)
        found.labels[own], found.confidence[own] = labels, confidence
        done += len(rows)
        report.progress(done, total)
    for column in found:
        column[dropped] = column[sources[stand_ins]]
    return found
