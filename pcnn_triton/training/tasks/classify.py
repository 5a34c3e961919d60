"""One class for each shape."""

from types import MappingProxyType

import numpy as np
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.training.batches import Batch
from pcnn_triton.training.config import Augmentation, Preset, Schedule
from pcnn_triton.training.questions import Question
from pcnn_triton.training.tasks.task import Record, Scores, Task, by_name

_AUGMENTATION = Augmentation("mirror", stretch=1.2, noise=0.02, uneven=10, thinned=0.375, thinning=8)
_SCHEDULE = Schedule(60, learning_rate=4e-3, optimiser="muon", weight_decay=0.1, label_smoothing=0.2)
# Pairs below this are lost in bfloat16's rounding and the sampling noise, and leaving them out halves the time.
_RESIDUAL = {
    "levels": [256, 96, 32],
    "widths": [64, 160, 320],
    "depths": [0, 2, 1],
    "summaries": 2,
    "resolution": 512,
    "tolerance": 1e-2,
}


class Classify(Task):
    name = "classify"
    clouds = 4
    curves = ("accuracy", "class_accuracy")
    networks = by_name(models.ResidualClassifier, models.Classifier, models.PointNet)
    presets = MappingProxyType(
        {
            "residual": Preset("ResidualClassifier", _RESIDUAL, _SCHEDULE, _AUGMENTATION, least_steps=1000),
            "paper": Preset(
                "Classifier", {"tolerance": 1e-2}, Schedule(40, label_smoothing=0.2), _AUGMENTATION, least_steps=1000
            ),
            "uniform": Preset(
                "ResidualClassifier", _RESIDUAL | {"extension": "uniform"}, _SCHEDULE, _AUGMENTATION, least_steps=1000
            ),
            "pointnet": Preset("PointNet", {}, _SCHEDULE, _AUGMENTATION, least_steps=1000),
        }
    )

    def sizes(self) -> tuple[int, ...]:
        return (len(self.config.classes),)

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        return batch.through(model).float()

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(outputs, batch.labels, label_smoothing=self.config.schedule.label_smoothing)

    def answer(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        return ballots.mean(0)

    def record(self, answer: np.ndarray, shape: Shape) -> Record:
        return {"label": shape.label, "answer": int(answer.argmax())}

    def scores(self, records: list[Record], published: str | None) -> Scores:
        classes = self.config.classes
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        for record in records:
            confusion[record["label"], record["answer"]] += 1
        per_class = {
            name: float(row[k] / row.sum())
            for k, (name, row) in enumerate(zip(classes, confusion, strict=True))
            if row.any()
        }
        return {
            "accuracy": float(confusion.trace() / confusion.sum()),
            "class_accuracy": float(np.mean(list(per_class.values()))),
            "per_class": per_class,
            "classes": list(classes),
            "confusion": confusion.tolist(),
        }
