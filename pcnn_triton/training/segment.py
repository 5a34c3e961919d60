"""One part for each point. Outputs are the parts seen in training, in order of their ids."""

import functools
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.training.batches import Batch
from pcnn_triton.training.config import Augmentation, Preset, Schedule
from pcnn_triton.training.task import Records, Scores, Task, by_name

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
    curves = ("instance_miou", "class_miou", "accuracy")
    networks = by_name(models.ResidualSegmenter, models.Segmenter)
    presets = MappingProxyType(
        {
            "residual": Preset(
                "ResidualSegmenter", _RESIDUAL, Schedule(30, 8, 4e-3, "muon"), _AUGMENTATION, 2048, 2000
            ),
            "paper": Preset("Segmenter", {"tolerance": 1e-2}, Schedule(30, 8), _AUGMENTATION, 2048, 2000),
        }
    )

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
        # Held-out shapes may have a part that training never showed for their class.
        return -right.where((ids[target[:, 0]] == batch.parts) & right.isfinite(), 0).mean()

    def records(self, answers: Tensor, batch: Batch) -> Records:
        assert batch.parts is not None
        cuts = np.cumsum(batch.sizes)[:-1]
        found, truth = np.split(self.ids[answers.argmax(1)].numpy(), cuts), np.split(batch.parts.numpy(), cuts)
        shapes = list(zip(found, truth, batch.labels.tolist(), strict=True))
        return {
            "label": batch.labels.numpy(),
            "iou": np.array([mean_iou(ours, theirs, self.config.parts[label]) for ours, theirs, label in shapes]),
            "accuracy": np.array([np.mean(ours == theirs) for ours, theirs, _ in shapes]),
        }

    def scores(self, records: Records) -> Scores:
        labels, iou = records["label"], records["iou"]
        per_class = {self.config.classes[label]: float(iou[labels == label].mean()) for label in np.unique(labels)}
        return {
            "instance_miou": float(iou.mean()),
            "class_miou": float(np.mean(list(per_class.values()))),
            "accuracy": float(records["accuracy"].mean()),
            "per_class": per_class,
        }


def mean_iou(found: np.ndarray, truth: np.ndarray, parts: tuple[int, ...]) -> float:
    """As in the ShapeNetPart benchmark, a part of the class that neither has counts as 1."""
    ids = np.union1d(parts, truth)[:, None]
    ours, theirs = found == ids, truth == ids
    union = (ours | theirs).sum(1)
    return float(np.where(union > 0, (ours & theirs).sum(1) / union.clip(1), 1).mean())
