"""One part for each point. Outputs are the parts seen in training, in order of their ids."""

import dataclasses
import functools
import warnings
from collections import Counter
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.datasets.labels import UNLABELLED
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.datasets.published import SHAPENET_PART
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import Augmentation
from pcnn_triton.training.config import Schedule
from pcnn_triton.training.shapes.batches import Batch
from pcnn_triton.training.shapes.config import Provenance, ShapeChoices, ShapeConfig, ShapePreset
from pcnn_triton.training.shapes.questions import Question, Record
from pcnn_triton.training.shapes.task import ShapeTask
from pcnn_triton.training.shapes.transfer import NamedAxis
from pcnn_triton.training.task import Prediction, Report, Scores, table

_MOST_PARTS = 1024
_AUGMENTATION = Augmentation("mirror", stretch=1.25, noise=0.01, uneven=4, thinned=0.25, thinning=2)
_RESIDUAL = {
    "levels": [256, 64, 16],
    "widths": [64, 128, 128],
    "depths": [1, 1, 1],
    "resolution": 1024,
    "tolerance": 1e-2,
}
_BEST = ShapePreset(models.ResidualSegmenter, _RESIDUAL, Schedule(30, 8, 4e-3, "muon"), _AUGMENTATION, 2048, 2000)
_PAPER = ShapePreset(models.Segmenter, {"tolerance": 1e-2}, Schedule(30, 8), _AUGMENTATION, 2048, 2000)


class Segment(ShapeTask):
    name = "segment"
    per_point = result_name = "parts"
    can_replay = True
    caption = "predicted, mIoU {instance_miou:.0%}"
    presets = MappingProxyType({"residual": _BEST, "paper": _PAPER})

    @classmethod
    def load(cls, path: Path, points: int, told: ShapeChoices | Provenance, report: Report) -> Dataset:
        data = super().load(path, points, told, report)
        for name in ("train", "validation"):
            if shapes := getattr(data, name):
                labelled = np.flatnonzero(np.logical_or.reduceat(shapes.parts != UNLABELLED, shapes.ptr[:-1]))
                if not len(labelled):
                    raise InputError(f"{path} has no labelled points in column {data.label} of its {name} shapes")
                if count := len(shapes) - len(labelled):
                    warnings.warn(f"{path}: left out {count:,} shapes without labelled points", stacklevel=2)
                    data = dataclasses.replace(data, **{name: shapes.select(labelled)})
        return data

    @classmethod
    def completed(cls, config: ShapeConfig, training: Shapes, choices: Any, start: ShapeConfig | None) -> ShapeConfig:
        assert training.parts is not None
        path, column = config.source.path, f"in column {config.source.label}"
        is_labelled = training.parts != UNLABELLED
        found, labels = training.parts[is_labelled], np.repeat(training.labels, np.diff(training.ptr))[is_labelled]
        if len(ids := np.unique(found)) > _MOST_PARTS:
            raise InputError(f"{path} has {len(ids):,} labels {column}, and the limit is {_MOST_PARTS:,}")
        parts = tuple(tuple(np.unique(found[labels == label]).tolist()) for label in range(len(config.classes)))
        if max(map(len, parts)) == 1:  # a shape is answered only with its class's parts, so every score would be 100%
            which = f", {ids[0]}" if len(ids) == 1 else " in each class"
            raise InputError(f"{path} has only one label{which}, {column}; --label names another column")
        if start and config.classes == start.classes and all(map(set.issubset, map(set, parts), start.parts)):
            parts = start.parts
        return dataclasses.replace(config, parts=parts)

    def trained_labels(self) -> list[int]:
        return [label for label, parts in enumerate(self.config.parts) if parts]

    def label(self, category: str | None) -> int:
        trained = {self.config.classes[label]: label for label in self.trained_labels()}
        matches = [name for name in trained if category is None or name.casefold() == category.casefold()]
        if category in trained or len(matches) == 1:
            return trained[category if category in trained else matches[0]]
        found = "" if category is None else f", not {category!r}"
        raise InputError(f"give the shape's category (--category), one of {', '.join(trained)}{found}")

    @property
    def curves(self) -> tuple[str, ...]:
        is_by_shape = self.config.source.published == SHAPENET_PART or self.config.format == 1
        return ("instance_miou", "class_miou", "accuracy") if is_by_shape else ("miou", "accuracy")

    @functools.cached_property
    def ids(self) -> Tensor:
        """Each output's part id."""
        return torch.tensor(sorted({part for parts in self.config.parts for part in parts}))

    def _tables_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """`ids`, and whether each belongs to each class, `[classes, outputs]`. A step must not upload them again."""
        if device not in self._tables:
            belongs = torch.stack([torch.isin(self.ids, torch.tensor(parts).long()) for parts in self.config.parts])
            self._tables[device] = self.ids.to(device), belongs.to(device)
        return self._tables[device]

    @functools.cached_property
    def _tables(self) -> dict[torch.device, tuple[Tensor, Tensor]]:
        return {}

    def sizes(self) -> tuple[int, ...]:
        return len(self.ids), len(self.config.classes)

    def named_axes(self) -> dict[str, NamedAxis]:
        ids, categories = self.ids.tolist(), NamedAxis(1, self.config.folded_classes)
        if self.config.network == models.ResidualSegmenter.__name__:
            weights = {"head.weight": NamedAxis(0, ids), "context.linear.weight": categories}
        else:
            coarsest = len(list(self.build().get_submodule("decoder").children())) - 1
            weights = {"head.weight": NamedAxis(2, ids), f"decoder.{coarsest}.conv.weight": categories}
        return weights | {"head.bias": NamedAxis(0, ids)}

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        logits = batch.through(model, category=batch.labels).float().flatten(0, -2)
        _, belongs = self._tables_on(logits.device)
        return logits.where(batch.for_points(belongs[batch.labels]), -torch.inf)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.parts is not None
        ids, _ = self._tables_on(outputs.device)
        target = torch.searchsorted(ids, batch.parts).clamp_max(len(ids) - 1)[:, None]
        right = outputs.log_softmax(1).gather(1, target)[:, 0]
        # Points may be unlabelled, and held-out ones may have a part that training never showed for their class.
        return -right.where((ids[target[:, 0]] == batch.parts) & right.isfinite(), 0).mean()

    def tally(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        return question.to_rows(self.ids.numpy()[ballots.argmax(1)], UNLABELLED)

    def record(self, answer: np.ndarray, shape: Shape) -> Record:
        """For each part, how many labelled points have it in both the answer and the truth, and how many in either."""
        assert shape.parts is not None
        is_scored = (answer != UNLABELLED) & (shape.parts != UNLABELLED)
        found, truth = answer[is_scored], shape.parts[is_scored]
        both = _counts(truth[found == truth])
        return {"label": shape.label, "both": both, "either": _counts(found) + _counts(truth) - both, "all": len(truth)}

    def scores(self, records: list[Record], published: str | None) -> Scores:
        records = [record for record in records if record["all"]]
        both, either = (sum((record[name] for record in records), Counter[int]()) for name in ("both", "either"))
        per_label = {str(part): both[part] / either[part] for part in sorted(either)}
        labels = np.array([record["label"] for record in records])
        iou = np.array([self._shape_iou(record, published) for record in records])
        per_class = {self.config.classes[label]: _mean(iou[labels == label]) for label in np.unique(labels)}
        return {
            "miou": _mean(list(per_label.values())),
            "instance_miou": _mean(iou),
            "class_miou": _mean(list(per_class.values())),
            "accuracy": both.total() / max(sum(record["all"] for record in records), 1),
            "per_label": per_label,
            "per_class": per_class,
        }

    def text(self, scores: Scores, published: str | None) -> str:
        if published == SHAPENET_PART:
            totals = {"instance mIoU": scores["instance_miou"], "class mIoU": scores["class_miou"]}
            return table(totals | {"accuracy": scores["accuracy"]}, scores["per_class"])
        rows = {f"label {name}": iou for name, iou in scores["per_label"].items()}
        return table({"mIoU": scores["miou"], "accuracy": scores["accuracy"]}, rows)

    def colours(self, values: Any, rows: Any) -> np.ndarray:
        return pictures.part_colours(values.parts[rows])

    def with_answers(self, file: PointFile, prediction: Prediction, target: Path) -> PointFile:
        assert prediction.parts is not None
        file = file.with_columns(predicted_part=prediction.parts.astype(np.int32))
        # PLY is what viewers open. In any other format, colours would pass for measured ones.
        is_painted = target.suffix.lower() == ".ply" and file.colours is None
        return file.with_colours(pictures.part_colours(prediction.parts)) if is_painted else file

    def _shape_iou(self, record: Record, published: str | None) -> float:
        """Only in the ShapeNetPart benchmark does a part that is neither present nor predicted count, as 1."""
        both, either = record["both"], record["either"]
        absent = set(self.config.parts[record["label"]]) - set(either) if published == SHAPENET_PART else ()
        return _mean([both[part] / either[part] for part in either] + [1.0] * len(absent))


def _counts(parts: np.ndarray) -> Counter[int]:
    ids, counts = np.unique(parts, return_counts=True)
    return Counter(dict(zip(ids.tolist(), counts.tolist(), strict=True)))


def _mean(values: list[float] | np.ndarray) -> float:
    return float(np.mean(values)) if len(values) else 0.0
