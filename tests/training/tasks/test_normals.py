"""Training a normal estimator."""

import dataclasses

import numpy as np
import pytest
import torch

import pcnn_triton
from pcnn_triton import io
from pcnn_triton.errors import InputError
from pcnn_triton.training.shapes import batches
from pcnn_triton.training.tasks.normals import errors
from tests.support.folders import ball, planned, spheres, trained_on_balls

pytestmark = pytest.mark.usefixtures("quick_training")


@pytest.mark.parametrize("preset", ["pyramid", "paper"])
def test_a_normal_estimator_turns_its_answers_back(tmp_path, console, preset):
    run, data = trained_on_balls(tmp_path, "normals", 8, "--preset", preset)
    scores = console.json("eval", run, data, "--votes", 2, "--picture", run / "normals.png")
    assert scores["oriented_error"] < 0.3 and 0 < scores["angle_error"] < 45
    scan = ball(np.random.default_rng(1), 200)
    normals = pcnn_triton.predict(run, scan, up="-x").normals
    assert np.linalg.norm(normals, axis=1) == pytest.approx(1, abs=1e-5)
    assert (normals * scan.normals).sum(1).mean() > 0.7

    # On a large cloud with strays and on an open surface, eval's score is that of predict's answers.
    cap, whole = ball(np.random.default_rng(2), 200), ball(np.random.default_rng(3), 300)
    cap.points[cap.points[:, 2] > 9], whole.points[:20] = np.nan, 0
    (other := data.parent / "other").mkdir()
    for name, file in (("cap", cap), ("whole", whole)):
        io.write(other / f"{name}.npz", file)
    found = {}
    for up in ((), ("--up", "-z")):
        outputs = console.json("predict", run, *sorted(other.iterdir()), "--out", run / "out", "--overwrite", *up)
        pairs = zip(outputs["predictions"], (cap, whole), strict=True)
        cosines = [np.vecdot(io.read(entry["output"]).normals, file.normals) for entry, file in pairs]
        found[up], scores = np.nanmean(cosines[0]), console.json("eval", run, other, *up)
        expected = np.mean([errors(shape[np.isfinite(shape)]) for shape in cosines], 0)
        assert (scores["oriented_error"], scores["angle_error"]) == pytest.approx(expected, rel=1e-3, abs=1e-5)
    if preset == "pyramid":  # the lower half of a ball faces down, and so does the ground if -z is up
        assert found[("--up", "-z")] > 0.7

    # Likewise on a mesh, whose faces must not answer in the network's place.
    corners = np.r_[np.eye(3), -np.eye(3)]
    faces = np.array([[x, y, z] for x in (0, 3) for y in (1, 4) for z in (2, 5)])
    (meshes := data.parent / "meshes").mkdir()
    io.write(meshes / "a.ply", io.PointFile(corners, faces=faces))
    expected = errors(np.vecdot(pcnn_triton.predict(run, meshes / "a.ply").normals, corners))
    scores = console.json("eval", run, meshes)
    assert "scored at their vertices" in console.messages
    assert (scores["oriented_error"], scores["angle_error"]) == pytest.approx(expected, abs=1e-3) and expected[1] > 0.1


def test_only_an_option_makes_a_class_an_open_surface():
    shapes = dataclasses.replace(spheres([80, 80]), parts=None)
    batch = batches.draw(shapes, np.arange(2), 80, None)

    def loss(name, **choices):
        task = planned("normals", shapes, classes=(name, "b"), **choices)
        torch.manual_seed(0)
        return task.loss(task.outputs(task.build().eval(), batch), batch).item()

    assert loss("a") == loss("landscape") != loss("landscape", open_classes=("landscape",))
    with pytest.raises(InputError, match="names hills"):
        loss("landscape", open_classes=("hills",))
