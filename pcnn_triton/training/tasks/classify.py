"""One class for each shape."""

import dataclasses
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.datasets import Shapes
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.errors import InputError
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import Augmentation
from pcnn_triton.training.config import Schedule
from pcnn_triton.training.shapes.batches import Batch
from pcnn_triton.training.shapes.config import ShapeConfig, ShapePreset
from pcnn_triton.training.shapes.questions import Question, Record
from pcnn_triton.training.shapes.task import Example, ShapeTask
from pcnn_triton.training.task import Prediction, Scores, table

_AUGMENTATION = Augmentation("mirror", stretch=1.2, noise=0.02, uneven=10, thinned=0.375, thinning=8)
_SCHEDULE = Schedule(60, learning_rate=4e-3, optimiser="muon", weight_decay=0.1, label_smoothing=0.2)
_PAPER_SCHEDULE = Schedule(40, label_smoothing=0.2)
# Pairs below this are lost in bfloat16's rounding and the sampling noise, and leaving them out halves the time.
_RESIDUAL = {
    "levels": [256, 96, 32],
    "widths": [64, 160, 320],
    "depths": [0, 2, 1],
    "summaries": 2,
    "resolution": 512,
    "tolerance": 1e-2,
}
_BEST = ShapePreset(models.ResidualClassifier, _RESIDUAL, _SCHEDULE, _AUGMENTATION)


class Classify(ShapeTask):
    name = "classify"
    clouds = 4
    curves = ("accuracy", "class_accuracy")
    needs_proportions = True
    usual_picture = "confusion.png"
    presets = MappingProxyType(
        {
            "residual": _BEST,
            "paper": ShapePreset(models.Classifier, {"tolerance": 1e-2}, _PAPER_SCHEDULE, _AUGMENTATION),
            "uniform": dataclasses.replace(_BEST, options=_RESIDUAL | {"extension": "uniform"}),
            "pointnet": dataclasses.replace(_BEST, network=models.PointNet, options={}),
        }
    )

    @classmethod
    def completed(cls, config: ShapeConfig, training: Shapes, choices: Any, start: ShapeConfig | None) -> ShapeConfig:
        if len(np.unique(training.labels)) < 2:
            advice = "put each class in a folder of its own"
            raise InputError(f"{config.source.path} has training shapes of only one class; {advice}")
        return config

    def sizes(self) -> tuple[int, ...]:
        return (len(self.config.classes),)

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        return batch.through(model).float()

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(outputs, batch.labels, label_smoothing=self.config.schedule.label_smoothing)

    def tally(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        return ballots.mean(0)

    def prediction(self, answer: np.ndarray) -> Prediction:
        # Label smoothing teaches the network (1 - ε)p + ε/K, which this inverts.
        excess = (answer.astype(float) - self.config.schedule.label_smoothing / len(answer)).clip(0)
        ranked = {self.config.classes[k]: float(excess[k] / excess.sum()) for k in np.argsort(-answer, kind="stable")}
        return Prediction(next(iter(ranked)), ranked)

    def record(self, answer: np.ndarray, shape: Shape) -> Record:
        return {"label": shape.label, "answer": int(answer.argmax())}

    def scores(self, records: list[Record], published: str | None) -> Scores:
        classes = self.config.classes
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        for record in records:
            confusion[record["label"], record["answer"]] += 1
        per_class = {classes[k]: float(row[k] / row.sum()) for k, row in enumerate(confusion) if row.any()}
        return {
            "accuracy": float(confusion.trace() / confusion.sum()),
            "class_accuracy": float(np.mean(list(per_class.values()))),
            "per_class": per_class,
            "classes": list(classes),
            "confusion": confusion.tolist(),
        }

    def text(self, scores: Scores, published: str | None) -> str:
        return table({"accuracy": scores["accuracy"], "class accuracy": scores["class_accuracy"]}, scores["per_class"])

    def draw_scores(self, path: Path, scores: Scores, examples: list[Example], up: str | None) -> None:
        pictures.draw_confusion(path, np.array(scores["confusion"]), scores["classes"])
