"""One class for each point of a survey, in the survey's own scale."""

import dataclasses
from pathlib import Path
from types import MappingProxyType
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import io, models
from pcnn_triton.datasets.scenes import survey
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.features import channel_count
from pcnn_triton.datasets.scenes.layouts import RESULT_NAME
from pcnn_triton.errors import InputError
from pcnn_triton.training import pictures
from pcnn_triton.training.config import Options, Preset, Schedule
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.scenes import evaluation, views
from pcnn_triton.training.scenes.answers import arrange_file, label_rows
from pcnn_triton.training.scenes.config import Asking, SceneChoices, SceneConfig, Scoring
from pcnn_triton.training.scenes.crops import Cropping, Crops
from pcnn_triton.training.scenes.training_set import SceneTrainingSet, Tiles, load_tiles, plan
from pcnn_triton.training.task import Evaluation, Prediction, Report, Task

_CLASS_WEIGHT_POWER = -0.35  # of a class's share of the points
# The data was checked when it was read, and a check waits for the GPU.
_OPTIONS = {"widths": [32, 48, 64, 96, 128], "depths": [0, 1, 2, 2, 1], "up_depths": [0, 1, 1, 0], "check": False}
_SCHEDULE = Schedule(minutes=10, batch_size=4, learning_rate=8e-3, optimiser="muon", averaging=0.05)


class Scene(Task):
    name = "scene"
    presets = MappingProxyType({"voxels": Preset(models.SceneSegmenter, _OPTIONS, _SCHEDULE)})
    config_type = SceneConfig
    inherited = ("network", "options", "classes", "voxel_size", "features")
    result_name = RESULT_NAME
    usual_picture = "views.png"
    gains_from_cpu_bfloat16 = False  # its products are narrow, and their sizes change at every step

    config: SceneConfig
    _class_weights: Tensor

    @classmethod
    def begin(
        cls, data: Path, folder: RunFolder, options: Options, start: Self | None, report: Report
    ) -> SceneTrainingSet:
        choices = cls.parse(SceneChoices, options)
        tiles, found = plan(data, choices, start.config if start else None, report)
        settings = choices.settings(cls.name, cls.presets[choices.preset])
        return cls(SceneConfig(**settings, **found, cropping=Cropping()), folder)._training_set(tiles)

    def resume(self, data: Path, options: Options, report: Report) -> SceneTrainingSet:
        classes, features = options.get("classes"), options.get("features")
        features = features and survey.named_features(features, self.config.reading.label)
        self.require_unchanged(options | {"classes": classes and Classes.parse(classes), "features": features})
        tiles = load_tiles(data, self.config.reading, report)
        if tiles.digest != self.config.digest:
            raise InputError(f"cannot resume {self.folder.path}: {data} does not hold the tiles that it began with")
        return self._training_set(tiles)

    def _training_set(self, tiles: Tiles) -> SceneTrainingSet:
        training = SceneTrainingSet(self, self.config, tiles)
        self._class_weights = torch.from_numpy(training.cropper.totals.clip(1) ** _CLASS_WEIGHT_POWER).float()
        return training

    def sizes(self) -> tuple[int, float, int]:
        return len(self.config.classes), self.config.voxel_size, channel_count(self.config.features)

    def outputs(self, model: nn.Module, batch: Crops) -> Tensor:
        return model(batch.points, ptr=batch.ptr, features=batch.features)

    def loss(self, outputs: Tensor, batch: Crops) -> Tensor:
        """Weighted cross-entropy, plus one minus the soft IoU of the classes that the batch has."""
        weights = self._class_weights = self._class_weights.to(outputs.device)
        logs = outputs.T.float().contiguous().log_softmax(0)  # a few long rows are far faster than many short ones
        truth = (batch.labels == torch.arange(len(logs), device=logs.device)[:, None]).float()
        sizes = truth.sum(1)
        entropy = -(weights @ (logs * truth).sum(1)) / (weights @ sizes)
        found = logs.exp() * (batch.labels >= 0)
        both, is_present = (found * truth).sum(1), sizes.sign()
        misses = 1 - both / (found.sum(1) + sizes - both + 1)
        return entropy + (is_present @ misses) / is_present.sum()

    def evaluate(self, model: nn.Module, data: Path, options: Options, is_drawn: bool, report: Report) -> Evaluation:
        return evaluation.evaluate(self.config, model, data, self.parse(Scoring, options), report)

    def check_prediction(self, options: Options, report: Report) -> None:
        self.parse(Asking, options)

    def read(self, path: Path, options: Options, target: Path | None) -> io.PointFile:
        file = io.read(path, columns=options.get("columns") or self.config.reading.columns)
        if target:
            highest = {self.config.reading.label: self.config.labels.first_codes().max()}
            io.check_writable(target, file.with_filled(**highest), overwrite=True)
        return file

    def predict(self, model: nn.Module, file: io.PointFile, options: Options, report: Report) -> Prediction:
        asking = self.parse(Asking, options)
        arranged = arrange_file(self.config, file, asking)
        everywhere = np.arange(len(arranged.scene.places))
        labels, confidence = label_rows(model, arranged, len(file.points), everywhere, asking.votes, report)
        return Prediction(
            codes=np.r_[self.config.labels.first_codes(), -1].astype(np.int32)[labels], confidence=confidence
        )

    def with_answers(self, file: io.PointFile, prediction: Prediction, target: Path) -> io.PointFile:
        assert prediction.codes is not None and prediction.confidence is not None
        return file.with_filled(**{self.config.reading.label: prediction.codes, "confidence": prediction.confidence})

    def panel(self, name: str, file: io.PointFile, prediction: Prediction, options: Options) -> pictures.Panel:
        assert prediction.codes is not None
        rows = np.flatnonzero(prediction.codes >= 0)
        rows = rows[:: len(rows) // views.DRAWN_POINTS + 1]
        reading = dataclasses.replace(self.config.reading, up=options.get("up") or self.config.reading.up)
        points, _ = reading.in_metres(
            dataclasses.replace(file, points=file.points[rows], columns={}, viewpoints=None), options.get("units")
        )
        colours = views.class_colours(self.config.classes)[self.config.labels.of(prediction.codes[rows])]
        return pictures.Panel(name, points, colours)

    def draw_panels(self, path: Path, panels: list[pictures.Panel], options: Options) -> None:
        sheets = [views.Sheet(each.points, {each.title: each.colours}) for each in panels if each.colours is not None]
        views.draw(path, sheets, self.config.classes)
