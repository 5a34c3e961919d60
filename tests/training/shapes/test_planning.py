"""Splits, presets and augmentation for a new run."""

import dataclasses

import numpy as np
import pytest
import torch

from pcnn_triton import io
from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.datasets.preparing import Shape, prepare
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import batches, splitting
from pcnn_triton.training.shapes.task import ShapeTask
from pcnn_triton.training.tasks import TASKS, read_task
from tests.support.folders import planned, spheres


def test_validation_is_a_share_of_each_class_and_apart_from_training():
    labels = [0] * 30 + [1] * 12 + [2]
    shapes = [Shape.of(io.PointFile(torch.rand(20, 3).double().numpy()), label) for label in labels]
    data = Dataset("test", ("a", "b", "c"), Shapes.join([prepare(shape, 20, None) for shape in shapes]))
    training, validation = splitting.split(data, "data", 0.1, splitting.History())
    assert np.bincount(validation.labels).tolist() == [3, 2]
    assert sorted([*training.hashes, *validation.hashes]) == sorted(data.train.hashes)

    data = dataclasses.replace(data, train=training, validation=Shapes.join([training.select([0]), validation]))
    with pytest.warns(UserWarning, match="1 validation shapes are training shapes too"):
        assert set(splitting.split(data, "data", 0.1, splitting.History())[1].hashes) == set(validation.hashes)


def test_users_shapes_are_mirrored_and_stretched_only_if_they_ask():
    def augmented(known_up=None, **choices):
        how = planned("classify", spheres([20] * 4), known_up, **choices).config.augmentation
        return how.turn, how.stretch

    assert augmented() == augmented(up="z") == augmented("y", up="z") == ("none", 1)
    assert augmented("y") == augmented(up="z", turn="mirror", stretch=1.2) == ("mirror", 1.2)


@pytest.mark.parametrize(
    ("count", "turn", "epochs"), [(10, None, 100), (72, None, 60), (72, "any", 500), (900, "any", 60)]
)
def test_the_default_length_suits_the_data(count, turn, epochs):
    assert planned("classify", spheres([8] * count), turn=turn).config.schedule.epochs == epochs


@pytest.mark.parametrize(
    ("name", "preset"),
    [(kind.name, preset) for kind in TASKS if issubclass(kind, ShapeTask) for preset in kind.presets],
)
def test_each_preset_survives_its_config_and_has_gradients_for_every_weight(name, preset, tmp_path):
    shapes, folder = spheres([40, 33, 40]), RunFolder(tmp_path)
    shapes = dataclasses.replace(shapes, parts=shapes.parts % 3 if name == "segment" else None)
    new = planned(name, shapes, preset=preset)
    folder.write_config(new.config)
    task = read_task(folder)
    assert type(task) is type(new) and task.config == new.config
    model, batch = task.build(), batches.draw(shapes, np.arange(3), 64, np.random.default_rng(0))
    task.loss(task.outputs(model, batch), batch).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
