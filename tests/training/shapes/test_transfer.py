"""Starting from a run with other classes or parts."""

import dataclasses

import numpy as np
import pytest
import torch

from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import batches
from pcnn_triton.training.tasks import Classify, Segment
from tests.support.folders import planned, spheres


def models(name, preset, tmp_path, old, new):
    """An earlier run's task and model, and a later one's. `old` and `new` are their classes and parts."""
    shapes, tasks = spheres([40] * 6), []
    for classes, parts in (old, new):
        own = dataclasses.replace(shapes, labels=np.arange(6) % len(classes), parts=np.resize(parts, 240))
        tasks.append(planned(name, own, classes=classes, preset=preset, folder=RunFolder(tmp_path)))
    earlier = tasks[0].build().eval()
    torch.nn.init.normal_(earlier.head.bias)
    tasks[0].folder.write_results(earlier, [{"epoch": 1, "training_loss": 0}])
    return earlier, tasks[1].build_from(tasks[0]).eval(), batches.draw(shapes, np.arange(2), 40, None)


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    monkeypatch.setattr("pcnn_triton.training.pictures.draw_curves", lambda *_: None)


@pytest.mark.parametrize("preset", Classify.presets)
def test_a_classifier_keeps_its_logits_for_the_classes_that_stay(preset, tmp_path):
    earlier, later, batch = models("classify", preset, tmp_path, (("b", "c"), [0]), (("a", "C", "d"), [0]))
    assert batch.through(later).shape == (2, 3)
    torch.testing.assert_close(batch.through(later)[:, 1], batch.through(earlier)[:, 1])


@pytest.mark.parametrize("preset", Segment.presets)
def test_a_segmenter_keeps_its_logits_for_the_categories_and_parts_that_stay(preset, tmp_path):
    earlier, later, batch = models("segment", preset, tmp_path, (("b", "c"), [3, 7]), (("a", "b", "c"), [1, 2, 3, 7]))
    found = batch.through(later, category=torch.tensor([1, 2]))
    torch.testing.assert_close(found[..., 2:], batch.through(earlier, category=torch.tensor([0, 1])))
