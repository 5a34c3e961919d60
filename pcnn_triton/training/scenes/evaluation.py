"""Score a run on labelled tiles. No point that it was trained on is scored, unless that is asked for."""

from pathlib import Path

import numpy as np
from torch import nn

from pcnn_triton import io
from pcnn_triton.datasets.scenes.classes import IGNORED
from pcnn_triton.datasets.scenes.layouts import list_tiles
from pcnn_triton.datasets.scenes.scene import Arrangement
from pcnn_triton.datasets.scenes.tiles import codes_of
from pcnn_triton.errors import InputError
from pcnn_triton.training.scenes import views
from pcnn_triton.training.scenes.answers import arrange_file, label_rows
from pcnn_triton.training.scenes.config import SceneConfig, Scoring
from pcnn_triton.training.scenes.scores import as_text, confusion_of, scores_of
from pcnn_triton.training.task import Evaluation, Report, counted

_DRAWN_TILES = 3


def evaluate(config: SceneConfig, model: nn.Module, data: Path, scoring: Scoring, report: Report) -> Evaluation:
    splits, classes = list_tiles(data), config.labels
    split = scoring.split or next((name for name in ("test", "validation") if name in splits), None)
    if split == "test" and split not in splits:
        raise InputError(f"{data}: has no test folder; without --split, whatever was not trained on is scored")
    paths = splits.get(split or "train") or splits.get("train", [])
    confusion, sheets, trained = np.zeros((len(classes), len(classes)), np.int64), list[views.Sheet](), 0
    for index, path in enumerate(paths):
        file = io.read(path, columns=scoring.columns or config.reading.columns)
        truth = classes.of(codes_of(file, scoring.label or config.reading.label))
        arranged = arrange_file(config, file, scoring)
        places = arranged.scene.places
        is_scored = np.ones(len(places), bool)
        if arranged.scene.fingerprint in config.earlier:
            trained += 1
            is_scored[:] = split == "train"
        elif arranged.scene.fingerprint in config.trained:
            trained += 1
            is_scored = config.held_out.holds(places) != (split == "train")
        columns, part = np.flatnonzero(is_scored), report.part(index, len(paths))
        found = label_rows(model, arranged, len(truth), columns, scoring.votes, part).labels
        confusion += confusion_of(truth, found, len(classes))
        if len(sheets) < _DRAWN_TILES and len(columns):
            sheets.append(_sheet(path.name, arranged, np.where(found == IGNORED, IGNORED, truth), found, config))

    if not confusion.any():
        cause = "it has no points of the run's classes" if trained < len(paths) else "the run was trained on all of it"
        raise InputError(f"{data}: has nothing to score: {cause}")
    scores = scores_of(confusion, classes.names)
    title = f"{scores['points']:,} labelled points in {counted(len(paths), f'{split} tile' if split else 'tile')}"
    if trained and split != "train":
        title += f"; of the {trained:,} that the run was trained on, only the held-out areas"
    scores |= {"split": split, "tiles": len(paths), "trained_tiles": trained}
    return Evaluation(
        scores, f"{title}\n{as_text(scores)}", lambda to: views.draw(to, sheets, classes.names, confusion)
    )


def _sheet(name: str, arranged: Arrangement, truth: np.ndarray, found: np.ndarray, config: SceneConfig) -> views.Sheet:
    scene = arranged.scene
    step = len(scene.points) // views.DRAWN_POINTS + 1
    rows, points, _ = scene.cut(np.arange(len(scene.places)), scene.places[len(scene.places) // 2])
    own = arranged.sources[rows[::step]]
    return views.compared(name, points[::step].copy(), truth[own], found[own], config.classes)
