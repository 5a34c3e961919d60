"""A task that has nothing to do with shapes needs only its own class and a line in the table."""

import dataclasses
import json
from types import MappingProxyType

import numpy as np
import pytest
import torch

from pcnn_triton import io
from pcnn_triton.training import pictures, tasks
from pcnn_triton.training.config import Choices, Config, Preset, Schedule
from pcnn_triton.training.task import Evaluation, Prediction, Task, TrainingSet

pytestmark = pytest.mark.usefixtures("quick_training")


@dataclasses.dataclass(frozen=True)
class SideChoices(Choices):
    axes: tuple[int, ...] = (2,)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SideConfig(Config):
    axes: tuple[int, ...]


class Noise(TrainingSet):
    epoch_steps, description = 50, "Random points."

    def __init__(self, task):
        self.task = task

    def batch(self, step, share, random):
        return torch.from_numpy(random.standard_normal((self.task.config.schedule.batch_size, 3), np.float32)[share])

    def validate(self, model, share):
        points = self.batch(0, share, np.random.default_rng(1))
        return (model(points).argmax(1) == self.task.truth(points)).tolist()

    def curves(self, records):
        return {"accuracy": float(np.mean(records))}


class Side(Task):
    """Which side of a plane a point is on."""

    name = result_name = "side"
    config_type = SideConfig
    presets = MappingProxyType({"plane": Preset(torch.nn.Linear, {}, Schedule(minutes=0.001, learning_rate=0.1))})

    @classmethod
    def begin(cls, data, folder, options, start, report):
        choices = cls.parse(SideChoices, options)
        return Noise(cls(SideConfig(**choices.settings(cls.name, cls.presets["plane"]), axes=choices.axes), folder))

    def resume(self, data, options, report):
        self.require_unchanged(options)
        return Noise(self)

    def sizes(self):
        return 3, 2

    def truth(self, points):
        return (points[:, self.config.axes].sum(1) > 0).long()

    def outputs(self, model, batch):
        return model(batch)

    def loss(self, outputs, batch):
        return torch.nn.functional.cross_entropy(outputs, self.truth(batch))

    def evaluate(self, model, data, options, is_drawn, report):
        return Evaluation(Noise(self).curves(Noise(self).validate(model, slice(None))), "", lambda path: None)

    def check_prediction(self, options, report):
        pass

    def predict(self, model, file, options, report):
        return Prediction(parts=model(torch.from_numpy(file.points).float()).argmax(1).numpy())

    def with_answers(self, file, prediction, target):
        return file.with_columns(side=prediction.parts.astype(np.int32))

    def panel(self, name, file, prediction, options):
        return pictures.Panel(name, file.points)


def test_another_task_trains_resumes_evaluates_and_predicts(console, tmp_path, monkeypatch):
    from pcnn_triton.commands import train

    monkeypatch.setattr(tasks, "TASKS", (*tasks.TASKS, Side))
    run, data = tmp_path / "run", tmp_path / "points.ply"
    train.run("side", data, run, cpu=True)
    assert json.loads((run / "config.json").read_text())["schedule"]["minutes"] == 0.001
    train.run("side", data, run, overwrite=True, cpu=True, steps=120, axes=(0, 1))
    train.run("side", data, run, resume=True, cpu=True, axes=(0, 1))
    with pytest.raises(ValueError, match="started with axes"):
        train.run("side", data, run, resume=True, cpu=True, axes=(0,))
    with pytest.raises(ValueError, match="--points is not for side"):
        train.run("side", data, run, overwrite=True, cpu=True, points=64)
    assert console.json("eval", run, data, "--device", "cpu")["accuracy"] > 0.9
    io.write(data, np.array([[1.0, 1, -1], [-1, -1, 1]]))
    console("predict", run, data, "--device", "cpu")
    assert io.read(tmp_path / "points_side.ply").columns["side"].tolist() == [1, 0]
