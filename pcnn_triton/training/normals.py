"""One outward normal for each point."""

from types import MappingProxyType

import numpy as np
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton.training.batches import Batch, map_rows
from pcnn_triton.training.config import Augmentation, Preset, Schedule
from pcnn_triton.training.task import Records, Scores, Task, by_name

_AUGMENTATION = Augmentation("any", stretch=1.25, noise=0.015, uneven=4, thinned=0.25, thinning=2)


class Normals(Task):
    name = "normals"
    per_point = "normals"
    curves = ("oriented_error", "angle_error")
    networks = by_name(models.NormalEstimator)
    presets = MappingProxyType(
        {"paper": Preset("NormalEstimator", {"tolerance": 1e-3}, Schedule(10, batch_size=8), _AUGMENTATION, 1024, 2000)}
    )

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        return model(*batch.inputs()).float().flatten(0, -2)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.normals is not None
        return 1 - (outputs * batch.normals).sum(1).mean()

    def answers(self, outputs: Tensor, batch: Batch, maps: Tensor | None) -> Tensor:
        return nn.functional.normalize(outputs if maps is None else map_rows(outputs, batch.sizes, maps.mT), dim=1)

    def records(self, answers: Tensor, batch: Batch) -> Records:
        assert batch.normals is not None
        cosines = (nn.functional.normalize(answers, dim=1) * batch.normals).sum(1).clamp(-1, 1).split(list(batch.sizes))
        return {
            "oriented": np.array([float(1 - shape.mean()) for shape in cosines]),
            "angle": np.array([float(shape.abs().acos().rad2deg().square().mean().sqrt()) for shape in cosines]),
        }

    def scores(self, records: Records) -> Scores:
        """`1 - cos`, and the root-mean-square angle in degrees to the nearer of ±normal; both averaged over shapes."""
        return {"oriented_error": float(records["oriented"].mean()), "angle_error": float(records["angle"].mean())}
