"""A run is scored only on shapes that it has not seen."""

import shutil

import numpy as np
import pytest

import pcnn_triton
from pcnn_triton import io
from pcnn_triton.datasets.fingerprints import Known
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.training import pictures
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import splitting
from pcnn_triton.training.synthetic.shapes import random_shapes

pytestmark = pytest.mark.usefixtures("quick_training")
CLOUDS = random_shapes(60, 48)[0].double().numpy()


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(pictures, "draw_confusion", lambda *_: None)


def write(folder, numbers, suffix=".npz", name="{}"):
    """Shapes with labels that mean nothing, in the rounding of a text file if it is one."""
    for number in numbers:
        (path := folder / "ab"[number % 2] / (name.format(number) + suffix)).parent.mkdir(parents=True, exist_ok=True)
        io.write(path, CLOUDS[number].round(4)[::-1] if suffix == ".xyz" else CLOUDS[number])
    return folder


@pytest.fixture
def train(console, tmp_path):
    def train(data, out, *options):
        console("train", "classify", data, "--out", tmp_path / out, "--epochs", 1, "--validation", 0.2, *options)
        return tmp_path / out

    return train


def test_a_renamed_copied_or_grown_folder_is_scored_only_on_unseen_shapes(train, console, tmp_path):
    run = train(write(tmp_path / "data", range(20)), "run")
    own = console.json("eval", run, tmp_path / "data")
    assert (own["split"], own["shapes"]) == ("validation", 4)
    assert console.json("eval", run, tmp_path / "data", "--split", "train")["shapes"] == 16

    copy = write(tmp_path / "copy", range(20), ".xyz", "scan {:b}")
    assert console.json("eval", run, copy)["confusion"] == own["confusion"]
    for folder in (write(copy, [20]), write(tmp_path / "data", [20])):
        grown = console.json("eval", run, folder)
        assert (grown["split"], grown["shapes"]) == ("unseen", 5) and "trained on 16 of 21 shapes" in console.messages
    assert console.json("eval", run, copy, "--split", "validation")["shapes"] == 4

    shutil.copytree(copy, tmp_path / "split" / "test")
    assert console.json("eval", run, tmp_path / "split")["shapes"] == 5
    whole = train(copy, "whole", "--validation", 0)
    assert "--split train" in console.refusal("eval", whole, tmp_path / "data")


def test_two_formats_of_a_shape_are_on_one_side(train, console, tmp_path):
    run = train(write(write(tmp_path / "data", range(20)), range(20), ".xyz", "other {:b}"), "run")
    source = pcnn_triton.Predictor(run).config.source
    assert (source.training_shapes, source.validation_shapes) == (32, 8)
    assert console.json("eval", run, tmp_path / "data")["shapes"] == 8


def test_a_mesh_and_the_cloud_of_its_name_are_on_one_side(train, console, tmp_path):
    data = write(tmp_path / "data", range(20))
    for path in sorted(data.glob("*/*.npz")):
        mesh = io.PointFile(io.read(path).points, faces=np.arange(48).reshape(16, 3))
        io.write(path, mesh, overwrite=True)
        io.write(path.with_suffix(".ply"), mesh.cloud(48))
    run = train(data, "run", "--points", 32)
    for path in data.glob("*/*.npz"):
        held_out = Known(splitting.History.read(RunFolder(run)).held_out)
        mesh, cloud = (Shape.of(io.read(each)).fingerprint() for each in (path, path.with_suffix(".ply")))
        assert held_out.has(mesh) == held_out.has(cloud)
    assert console.json("eval", run, data)["shapes"] == 8


def test_a_run_is_not_scored_on_what_the_runs_before_it_trained_on(train, console, tmp_path):
    old, data = write(tmp_path / "old", range(40)), write(tmp_path / "data", range(44))
    first = train(old, "first", "--validation", 0)
    second = train(write(tmp_path / "new", range(50, 60)), "second", "--start-from", first)
    shutil.rmtree(first)
    third = train(data, "third", "--start-from", second)
    assert (
        console.json("eval", third, data)["shapes"] == 4 == pcnn_triton.Predictor(third).config.source.validation_shapes
    )
    assert "trained on" in console.refusal("eval", third, old)
    console("train", "classify", data, "--out", third, "--resume")

    (second / "shapes.safetensors").unlink()
    assert pcnn_triton.Predictor(train(data, "blind", "--start-from", second)).config.source.validation_shapes == 0
    assert "No shapes are held out" in console.messages
