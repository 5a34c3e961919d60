"""One part for each point. Outputs are the parts seen in training, in order of their ids."""

import functools
from collections import Counter
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.datasets.labels import UNLABELLED
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.datasets.published import SHAPENET_PART
from pcnn_triton.training.batches import Batch
from pcnn_triton.training.config import Augmentation, Preset, Schedule
from pcnn_triton.training.questions import Question
from pcnn_triton.training.tasks.task import Record, Scores, Task, by_name

_AUGMENTATION = Augmentation("mirror", stretch=1.25, noise=0.01, uneven=4, thinned=0.25, thinning=2)
_RESIDUAL = {
    "levels": [256, 64, 16],
    "widths": [64, 128, 128],
    "depths": [1, 1, 1],
    "resolution": 1024,
    "tolerance": 1e-2,
}


class Segment(Task):
    name = "segment"
    per_point = "parts"
    clouds = 32
    networks = by_name(models.ResidualSegmenter, models.Segmenter)
    presets = MappingProxyType(
        {
            "residual": Preset(
                "ResidualSegmenter", _RESIDUAL, Schedule(30, 8, 4e-3, "muon"), _AUGMENTATION, 2048, 2000
            ),
            "paper": Preset("Segmenter", {"tolerance": 1e-2}, Schedule(30, 8), _AUGMENTATION, 2048, 2000),
        }
    )

    @property
    def curves(self) -> tuple[str, ...]:
        is_by_shape = self.config.source.published == SHAPENET_PART or self.config.format == 1
        return ("instance_miou", "class_miou", "accuracy") if is_by_shape else ("miou", "accuracy")

    @functools.cached_property
    def ids(self) -> Tensor:
        """Each output's part id."""
        return torch.tensor(sorted({part for parts in self.config.parts for part in parts}))

    @functools.cached_property
    def _belongs(self) -> Tensor:
        """`[classes, outputs]`."""
        return torch.stack([torch.isin(self.ids, torch.tensor(parts).long()) for parts in self.config.parts])

    def sizes(self) -> tuple[int, ...]:
        return len(self.ids), len(self.config.classes)

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        logits = batch.through(model, category=batch.labels).float().flatten(0, -2)
        return logits.where(self._belongs.to(logits.device)[batch.labels][batch.owners], -torch.inf)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.parts is not None
        ids = self.ids.to(outputs.device)
        target = torch.searchsorted(ids, batch.parts).clamp_max(len(ids) - 1)[:, None]
        right = outputs.log_softmax(1).gather(1, target)[:, 0]
        # Points may be unlabelled, and held-out ones may have a part that training never showed for their class.
        return -right.where((ids[target[:, 0]] == batch.parts) & right.isfinite(), 0).mean()

    def answer(self, ballots: np.ndarray, question: Question) -> np.ndarray:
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
