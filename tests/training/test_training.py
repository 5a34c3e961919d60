"""Batches, splits and scores."""

import dataclasses

import numpy as np
import pytest
import torch

from pcnn_triton import io
from pcnn_triton._common import axes
from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.datasets.preparing import Shape, prepare
from pcnn_triton.errors import InputError
from pcnn_triton.training import batches, planning, splitting
from pcnn_triton.training.config import Augmentation, Config
from pcnn_triton.training.muon import Muon
from pcnn_triton.training.tasks import TASKS
from tests.support.compare import error


def spheres(sizes, labels=None):
    """Each point's part is its row, and its normal is itself."""
    points = torch.nn.functional.normalize(torch.randn(sum(sizes), 3)).numpy()
    labels = np.arange(len(sizes)) % 2 if labels is None else np.array(labels)
    return Shapes(points, np.cumsum([0, *sizes]), labels, np.arange(len(points)), points)


def planned(task, shapes, known_up=None, **choices):
    data = Dataset("test", ("a", "b"), shapes, up=known_up)
    return planning.plan(TASKS[task], data, "data", shapes, None, planning.Choices(**choices))


def test_a_draw_takes_distinct_points_of_the_right_shapes_with_their_columns():
    shapes = spheres([5, 40, 20])
    batch = batches.draw(shapes, np.array([1, 0, 2]), np.array([30, 30, 8]), np.random.default_rng(0), 5.0)
    assert batch.sizes == (30, 5, 8) and len(batch.parts.unique()) == 43
    assert (np.searchsorted(shapes.ptr, batch.parts.numpy(), "right") - 1).tolist() == [1] * 30 + [0] * 5 + [2] * 8
    np.testing.assert_array_equal(batch.points, shapes.points[batch.parts.numpy()])
    np.testing.assert_array_equal(batch.normals, batch.points)


@pytest.mark.parametrize("ratio", [1, 20])
def test_an_uneven_draw_has_the_stated_ratio(ratio):
    line = np.zeros((400_000, 3), np.float32)
    line[:, 0] = np.linspace(-1, 1, len(line))
    shapes = Shapes(line, np.array([0, len(line)]), np.zeros(1, int))
    along = batches.draw(shapes, np.array([0]), 10_000, np.random.default_rng(0), ratio).points[:, 0]
    counts = sorted([(along < 0).sum(), (along > 0).sum()])
    assert counts[1] / counts[0] == pytest.approx(ratio**0.5, rel=0.1)


@pytest.mark.parametrize("turn", batches.TURNS)
def test_augmented_normals_stay_outward_and_up_stays_up(turn):
    maps = batches.random_maps(64, Augmentation(turn, stretch=1.5), "y", np.random.default_rng(0))
    shapes = spheres([10] * 64)
    batch = batches.transformed(batches.draw(shapes, np.arange(64), 10, np.random.default_rng(0)), maps)
    tangents = torch.linalg.cross(torch.from_numpy(shapes.points), torch.randn(640, 3))
    assert (batches.map_rows(tangents, batch.sizes, maps) * batch.normals).sum(1).abs().max() < 1e-5
    assert (batch.points * batch.normals).sum(1).min() > 0
    assert (maps[:, 1, [0, 2]] == 0).all() == (turn != "any")
    assert (maps.det() < 0).any() == (turn in ("mirror", "quarter"))


def test_every_batch_has_the_same_mix_of_counts():
    counts = batches.training_counts(6, 1024, Augmentation(thinned=0.5, thinning=8))
    assert counts.tolist() == [1024, 1024, 1024, 512, 256, 128]
    assert batches.training_counts(2, 20, Augmentation(thinned=1, thinning=8)).tolist() == [20, 20]


def test_validation_is_a_share_of_each_class_and_apart_from_training():
    labels = [0] * 30 + [1] * 12 + [2]
    shapes = [Shape.of(io.PointFile(torch.rand(20, 3).double().numpy()), label) for label in labels]
    data = Dataset("test", ("a", "b", "c"), Shapes.join([prepare(shape, 20, None) for shape in shapes]))
    training, validation = splitting.split(data, "data", None, splitting.History())
    assert np.bincount(validation.labels).tolist() == [3, 2]
    assert sorted([*training.hashes, *validation.hashes]) == sorted(data.train.hashes)

    data = dataclasses.replace(data, train=training, validation=Shapes.join([training.select([0]), validation]))
    with pytest.warns(UserWarning, match="1 validation shapes are training shapes too"):
        assert set(splitting.split(data, "data", None, splitting.History())[1].hashes) == set(validation.hashes)


def test_users_shapes_are_mirrored_and_stretched_only_if_they_ask():
    def augmented(known_up=None, **choices):
        how = planned("classify", spheres([20] * 4), known_up, **choices).augmentation
        return how.turn, how.stretch

    assert augmented() == augmented(up="z") == augmented("y", up="z") == ("none", 1)
    assert augmented("y") == augmented(up="z", turn="mirror", stretch=1.2) == ("mirror", 1.2)


def test_only_an_option_makes_a_class_an_open_surface():
    shapes = dataclasses.replace(spheres([80, 80]), parts=None)
    data, batch = Dataset("test", ("landscape", "b"), shapes), batches.draw(shapes, np.arange(2), 80, None)

    def loss(data, **choices):
        task = TASKS["normals"](
            planning.plan(TASKS["normals"], data, "data", shapes, None, planning.Choices(**choices))
        )
        torch.manual_seed(0)
        return task.loss(task.outputs(task.build().eval(), batch), batch).item()

    assert loss(dataclasses.replace(data, classes=("a", "b"))) == loss(data) != loss(data, open_classes=("landscape",))
    with pytest.raises(InputError, match="names hills"):
        loss(data, open_classes=("hills",))


@pytest.mark.parametrize(("task", "preset"), [(name, preset) for name in TASKS for preset in TASKS[name].presets])
def test_each_preset_survives_its_config_and_has_gradients_for_every_weight(task, preset):
    shapes = spheres([40, 33, 40])
    shapes = dataclasses.replace(shapes, parts=shapes.parts % 3 if task == "segment" else None)
    config = planned(task, shapes, preset=preset)
    stored = Config.from_json(config.to_json())
    assert stored.to_json() == config.to_json()
    kind = TASKS[task](stored)
    model, batch = kind.build(), batches.draw(shapes, np.arange(3), 64, np.random.default_rng(0))
    kind.loss(kind.outputs(model, batch), batch).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_only_shapenet_part_counts_an_absent_part_as_right():
    task = TASKS["segment"](planned("segment", dataclasses.replace(spheres([3, 3]), parts=np.array([4, 5, 6] * 2))))

    def scores(published, *pairs):
        shapes = [(np.array(found), Shape(None, None, 0, np.array(truth))) for found, truth in pairs]
        return task.scores([task.record(*shape) for shape in shapes], published)

    half, wrong = ([4, 4, 5, 5, 4, -1], [4, 5, 5, 5, -1, 6]), ([4, 4], [5, 5])
    assert scores("ShapeNetPart", half)["instance_miou"] == pytest.approx((1 / 2 + 2 / 3 + 1) / 3)
    assert scores("ShapeNetPart", ([4, 4, 5, 5], [4, 4, 9, 9]))["instance_miou"] == pytest.approx(2 / 4)
    assert [scores(None, wrong)[name] for name in ("miou", "instance_miou", "class_miou", "accuracy")] == [0] * 4
    pooled = scores(None, half, wrong, ([4], [-1]))
    assert pooled["per_label"] == {"4": 1 / 4, "5": 2 / 5} and pooled["miou"] == pytest.approx(0.325)
    assert pooled["accuracy"] == 3 / 6


def test_one_label_is_nothing_to_learn():
    for parts, cause in (([7, 7, -1, 7], "only one label, 7"), ([1, 1, 2, 2], "only one label in each class")):
        with pytest.raises(InputError, match=cause):
            planned("segment", dataclasses.replace(spheres([2, 2]), parts=np.array(parts)))


def test_a_segmenter_answers_only_with_its_shapes_parts():
    shapes = dataclasses.replace(spheres([30, 30]), parts=np.repeat([2, 5, 11, 12], 15))
    task = TASKS["segment"](planned("segment", shapes))
    batch = batches.draw(shapes, np.arange(2), 30, np.random.default_rng(0))
    outputs = task.outputs(task.build(), batch)
    assert task.ids.tolist() == [2, 5, 11, 12]
    assert outputs.isfinite().tolist() == [[True, True, False, False]] * 30 + [[False, False, True, True]] * 30
    assert task.loss(outputs, batch._replace(parts=batch.parts.flip(0) + 1)).isfinite()


def test_turns_between_axes_are_rotations_that_take_one_to_the_other():
    vectors = dict(zip(axes.AXES, [*np.eye(3), *-np.eye(3)], strict=True))
    for start in vectors:
        for end in vectors:
            turn = axes.turn_between(start, end)
            assert (vectors[start] @ turn == vectors[end]).all() and np.linalg.det(turn) == pytest.approx(1)


@pytest.mark.parametrize("shape", [(40, 16), (16, 40), (3, 8, 16)])
def test_muon_steps_like_torch_s(shape):
    ours = torch.randn(shape, requires_grad=True)
    start, theirs = ours.detach().clone(), ours.detach().flatten(0, -2).clone().requires_grad_()
    muon = Muon([ours], weight_decay=0.1)
    muon.param_groups[0]["lr"] = 0.01
    reference = torch.optim.Muon([theirs], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient, gradient.flatten(0, -2)
        muon.step()
        reference.step()
    assert error(ours - start, theirs.view(shape) - start) < 0.03  # torch's rounds to bfloat16
