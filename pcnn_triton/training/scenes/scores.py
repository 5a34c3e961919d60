"""Scores over all labelled points, from their confusion matrix."""

from collections.abc import Sequence

import numpy as np

from pcnn_triton.datasets.scenes.classes import IGNORED
from pcnn_triton.training.task import Scores, table

_PRINTED_CLASSES = 20


def confusion_of(truth: np.ndarray, found: np.ndarray, classes: int) -> np.ndarray:
    """`[true,predicted]` counts."""
    pairs = (truth.astype(np.int64) * classes + found)[(truth != IGNORED) & (found != IGNORED)]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def scores_of(confusion: np.ndarray, names: Sequence[str]) -> Scores:
    """A class that is not in the ground truth has no IoU, and is left out of the mean."""
    both, true = confusion.diagonal(), confusion.sum(1)
    either = true + confusion.sum(0) - both
    iou = {name: float(both[at] / either[at]) for at, name in enumerate(names) if true[at]}
    return {
        "miou": float(np.mean(list(iou.values()))),
        "accuracy": float(both.sum() / true.sum()),
        "per_class": iou,
        "points": int(true.sum()),
        "classes": list(names),
        "confusion": confusion.tolist(),
    }


def as_text(scores: Scores) -> str:
    lines, names = (
        [table({"mIoU": scores["miou"], "accuracy": scores["accuracy"]}, scores["per_class"])],
        scores["classes"],
    )
    if absent := [name for name in names if name not in scores["per_class"]]:
        lines += ["", f"Not in the ground truth, and so not in the mean: {', '.join(absent)}."]
    if len(names) <= _PRINTED_CLASSES:
        rows = [["true \\ predicted", *names]]
        rows += [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, scores["confusion"], strict=True)]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += ["", *("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)]
    return "\n".join(lines)
