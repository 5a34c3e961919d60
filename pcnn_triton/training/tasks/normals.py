"""One outward normal for each point."""

import dataclasses
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import models
from pcnn_triton._common.axes import axis_vector
from pcnn_triton.datasets import Shapes
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.normals.estimator import Side
from pcnn_triton.normals.levels import CELL
from pcnn_triton.normals.meshes import vertex_normals
from pcnn_triton.normals.network import PyramidNetwork
from pcnn_triton.normals.pyramid import build_pyramid
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import FEWEST_POINTS, Augmentation, random_maps, spoil
from pcnn_triton.training.config import Schedule
from pcnn_triton.training.file_normals import file_normals
from pcnn_triton.training.normals_loss import point_losses
from pcnn_triton.training.shapes import batches
from pcnn_triton.training.shapes.batches import Batch, map_rows
from pcnn_triton.training.shapes.config import ShapeChoices, ShapeConfig, ShapePreset
from pcnn_triton.training.shapes.questions import Question, Record
from pcnn_triton.training.shapes.task import ShapeTask
from pcnn_triton.training.task import Prediction, Scores

_PYRAMID = ShapePreset(
    PyramidNetwork,
    {},
    Schedule(3, batch_size=4, learning_rate=6e-3, optimiser="muon", weight_decay=0.03, largest_gradient=1.0),
    Augmentation("any", stretch=1.35, noise=0.02, thinning=24),
    points=14336,
    least_steps=1500,
)
_PAPER = ShapePreset(
    models.NormalEstimator,
    {"tolerance": 1e-3},
    Schedule(10, batch_size=8),
    Augmentation("any", stretch=1.25, noise=0.015, uneven=4, thinned=0.25, thinning=2),
    least_steps=2000,
)
_CELL_OCTAVES = (-0.5, 0.25)  # how far the cell size varies in training
_SURFACE_POINTS = 16384


class Normals(ShapeTask):
    """Outputs are each point's normal and then its loss, which may need more of the network's results than that."""

    name = per_point = result_name = "normals"
    curves = ("oriented_error", "angle_error")
    caption = "predicted, 1 - cos {oriented_error:.3f}"
    answers_by_class = False
    is_one_of_several = True

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        # A large cloud says more than a small one, but not in proportion.
        weights = batch.for_points(outputs.new_tensor(batch.sizes).rsqrt())
        return (outputs[:, 3] * weights).sum() / weights.sum()

    def ballots(self, outputs: Tensor, batch: Batch, maps: Tensor | None) -> Tensor:
        normals = outputs[:, :3]
        return nn.functional.normalize(normals if maps is None else map_rows(normals, batch.sizes, maps.mT), dim=1)

    def tally(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        normals = ballots / np.linalg.norm(ballots, axis=1, keepdims=True).clip(1e-12)
        return question.to_rows(normals @ question.turn.T, np.nan)

    def with_truth(self, shape: Shape) -> Shape:
        """A mesh is scored at its vertices, where `predict` answers, against the normals that its faces give them."""
        if shape.file.faces is None:
            return shape
        return dataclasses.replace(shape, normals=np.nan_to_num(vertex_normals(shape.file.points, shape.file.faces)))

    def record(self, answer: np.ndarray, shape: Shape) -> Record:
        assert shape.normals is not None
        known = shape.kept[shape.normals[shape.kept].any(1)]
        return {"errors": errors(np.vecdot(answer[known], shape.normals[known])) if len(known) else None}

    def scores(self, records: list[Record], published: str | None) -> Scores:
        """The `errors`, averaged over shapes."""
        oriented, angle = np.mean([record["errors"] for record in records if record["errors"]] or [(1, 90)], 0)
        return {"oriented_error": float(oriented), "angle_error": float(angle)}

    def text(self, scores: Scores, published: str | None) -> str:
        return f"1 - cos           {scores['oriented_error']:.4f}\nunoriented angle  {scores['angle_error']:.2f}°"

    def colours(self, values: Any, rows: Any) -> np.ndarray:
        return pictures.normal_colours(values.normals[rows])

    def with_answers(self, file: PointFile, prediction: Prediction, target: Path) -> PointFile:
        assert prediction.normals is not None
        return file.with_normals(prediction.normals)


class PaperNormals(Normals):
    presets = MappingProxyType({"paper": _PAPER})

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        normals = batch.through(model).float().flatten(0, -2)
        return torch.cat([normals, 1 - (normals * _truth(batch)).sum(1, keepdim=True)], 1)


@dataclasses.dataclass(frozen=True)
class _PyramidChoices(ShapeChoices):
    open_classes: tuple[str, ...] = ()
    scanned_classes: tuple[str, ...] = ()


class PyramidNormals(Normals):
    """It answers from whole clouds, and not by votes on samples."""

    presets = MappingProxyType({"pyramid": _PYRAMID})
    choices_type = _PyramidChoices
    clouds = 1
    orients_by_up = True

    @classmethod
    def completed(cls, config: ShapeConfig, training: Shapes, choices: Any, start: ShapeConfig | None) -> ShapeConfig:
        for kind, names in (("open", choices.open_classes), ("scanned", choices.scanned_classes)):
            if unknown := [name for name in names if name not in config.classes]:
                found = f"{config.source.path} has only {', '.join(config.classes)}"
                raise InputError(f"--{kind}-classes names {unknown[0]}, but {found}")
        return dataclasses.replace(config, open_classes=choices.open_classes, scanned_classes=choices.scanned_classes)

    def draw(self, shapes: Shapes, chosen: np.ndarray, random: np.random.Generator) -> Batch:
        how, most, up = self.config.augmentation, self.config.preprocessing.points, self.config.preprocessing.up
        whole = batches.draw(shapes, chosen, len(shapes.points), random)
        whole = batches.transformed(whole, random_maps(len(chosen), how, up, random))
        assert whole.normals is not None
        # One count from each part of the range; a scan keeps the pattern of its rays.
        counts = most / how.thinning ** ((np.arange(len(chosen)) + random.random(len(chosen))) / len(chosen))
        counts = counts.clip(min(most, FEWEST_POINTS), None)
        counts[self._is_of(whole, self.config.scanned_classes)] = most
        clean = zip(whole.points.split(list(whole.sizes)), whole.normals.split(list(whole.sizes)), counts, strict=True)
        spoiled = [
            spoil(random, points.numpy(), normals.numpy(), int(count), how.noise) for points, normals, count in clean
        ]
        points, normals = (torch.from_numpy(np.concatenate(column)) for column in zip(*spoiled, strict=True))
        return Batch(points, tuple(len(part) for part, _ in spoiled), whole.labels, normals=normals)

    def _is_of(self, batch: Batch, kinds: tuple[str, ...]) -> np.ndarray:
        return np.isin(batch.labels.cpu(), [label for label, name in enumerate(self.config.classes) if name in kinds])

    def outputs(self, model: nn.Module, batch: Batch) -> Tensor:
        truth = _truth(batch)
        cell = CELL * 2 ** float(torch.empty(()).uniform_(*_CELL_OCTAVES)) if model.training else CELL
        clouds = [part.numpy() for part in batch.points.cpu().double().split(list(batch.sizes))]
        has_outside = torch.from_numpy(np.repeat(~self._is_of(batch, self.config.open_classes), batch.sizes)).to(truth)
        with torch.autocast(truth.device.type, enabled=False):
            view = build_pyramid(clouds, truth.device, cell)
            estimates = model(view)
            losses = point_losses(estimates, view.patches.neighbours, truth.T.contiguous(), has_outside)
        return torch.cat([estimates[-1].oriented, losses[None]]).T

    def answer(self, model: nn.Module, question: Question, votes: int = 1) -> np.ndarray:
        """As `pcnn normals` does for a cloud, with the signs settled. A mesh's faces would leave the run no say."""
        assert isinstance(model, PyramidNetwork)
        file, kept = question.shape.file, question.shape.kept
        points = np.full_like(file.points, np.nan)
        points[kept] = file.points[kept]
        if file.faces is not None:  # its vertices alone may be just the corners of its surface
            points = np.concatenate([points, file.cloud(max(_SURFACE_POINTS, len(kept)))])
            file = dataclasses.replace(file, points=points, columns={}, faces=None, viewpoints=None)
        cloud, up = dataclasses.replace(file, points=points), axis_vector(question.up) if question.up else None
        return file_normals(cloud, model, Side(up=up)).normals[: len(question.shape.file.points)]

    def vote(self, model: nn.Module, questions: list[Question], votes: int, seed: int) -> tuple[list, Tensor, Batch]:
        answers, outputs, batch = super().vote(model, questions, 1, seed)
        for answer, question in zip(answers, questions, strict=True):
            try:
                answer[:] = self.answer(model, question)
            except InputError:  # a shape that is refused, such as a line, counts as wrong
                answer[:] = 0
        return answers, outputs, batch


def _truth(batch: Batch) -> Tensor:
    return torch.zeros_like(batch.points) if batch.normals is None else batch.normals


def errors(cosines: np.ndarray) -> tuple[float, float]:
    """`1 - cos`, and the root-mean-square angle in degrees to the nearer of ±normal."""
    cosines = cosines.astype(np.float64).clip(-1, 1)
    return float(1 - cosines.mean()), float(np.degrees(np.sqrt(np.square(np.arccos(np.abs(cosines))).mean())))
