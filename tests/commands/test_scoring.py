"""`eval` scores what `predict` answers, and only on shapes that the run has not seen."""

import json
import shutil

import numpy as np
import pytest

import pcnn_triton
from pcnn_triton import io
from pcnn_triton.datasets.fingerprints import Known
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.synthetic.shapes import random_shapes
from tests.support.folders import Console, ball, pcnn, quick_training  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_training")
CLOUDS = random_shapes(60, 48)[0].double().numpy()


@pytest.fixture
def console(capsys, monkeypatch):
    monkeypatch.setattr("pcnn_triton.training.pictures.draw_confusion", lambda *_: None)
    return Console(capsys)


def rods(count, points, seed):
    """Class 0 stands and class 1 lies along y, if z is up."""
    labels = np.arange(count) % 2
    return np.random.default_rng(seed).random((count, points, 3)) * np.array([[1, 1, 4], [1, 4, 1]])[
        labels, None
    ], labels


@pytest.fixture(scope="module")
def upright(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upright")
    (folder / "data").mkdir()
    for seed, split in enumerate(("train", "test")):
        with pytest.importorskip("h5py").File(folder / "data" / f"{split}.h5", "w") as file:
            file["data"], file["label"] = rods(20, 48, seed)
    options = "--up", "z", "--epochs", 24, "--batch-size", 6
    assert pcnn("train", "classify", folder / "data", "--out", folder / "run", *options) == 0
    return folder / "run", folder / "data"


def test_a_user_s_hdf5_is_neither_mirrored_nor_turned(upright, console, tmp_path):
    run, data = upright
    assert json.loads((run / "config.json").read_text())["augmentation"]["turn"] == "none"
    assert console.json("eval", run, data)["accuracy"] == 1
    points, labels = rods(10, 48, 5)
    np.savez(tmp_path / "lying.npz", points=points[..., [0, 2, 1]] * [1, 1, -1], labels=labels)
    assert console.json("eval", run, tmp_path / "lying.npz", "--up", "y")["accuracy"] == 1
    assert console.json("eval", run, tmp_path / "lying.npz")["accuracy"] == 0 and "Taking z as up" in console.messages


def test_a_classifier_s_score_is_that_of_its_predictions(upright, console, tmp_path):
    """But for a rod of each class, the shapes are cubes, so the answers hang on the very points that are drawn."""
    random, expected = np.random.default_rng(0), np.zeros((2, 2), int)
    predictor = pcnn_triton.Predictor(upright[0])
    for index in range(12):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        cloud, faces = random.random((40 * index + 30, 3)) + 1, np.arange(30).reshape(10, 3) if index < 3 else None
        cloud = rods(2, len(cloud), index)[0][index - 4] + 1 if index in (4, 5) else cloud
        clean = predictor(io.PointFile(cloud, faces=faces), votes=2)
        spoiled = np.r_[cloud, [[20, 0, 0]], np.zeros((index * 30, 3))]
        io.write(tmp_path / str(index % 2) / f"{index}.ply", io.PointFile(spoiled, faces=faces))
        expected[index % 2, int(clean.label)] += 1
    assert expected.sum(0).min() > 0
    assert console.json("eval", upright[0], tmp_path, "--votes", 2)["confusion"] == expected.tolist()
    assert "left out 1,899 rows" in console.messages
    found = console.json("predict", upright[0], tmp_path / "1" / "11.ply", "--votes", 2)["predictions"][0]
    assert found["probabilities"] == clean.probabilities and "left out 331 of 801 rows" in console.messages


def test_a_segmenter_s_score_is_that_of_its_predictions(console, tmp_path):
    random, files = np.random.default_rng(0), []
    for index, count in enumerate([64] * 6 + [50, 300, 1500]):
        file = ball(random, count)
        file.columns["label"][: count if index == 0 else count // 4] = -1
        file.points[-3:] = 0
        files.append(tmp_path / "data" / ("train" if index < 6 else "test") / f"{index}.ply")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        io.write(files[-1], file.with_columns(label=file.columns["label"].astype(np.float32), ids=np.arange(count) % 5))
    train = "train", "segment", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 3, "--points", 32
    assert "label, ids: name one with --label" in console.refusal(*train)
    console(*train, "--batch-size", 2, "--label", "label")
    assert "from column label" in console.messages and "1 shapes without labelled points" in console.messages

    outputs = console.json("predict", tmp_path / "run", *files[6:], "--out", tmp_path / "out")["predictions"]
    columns = [io.read(entry["output"]).columns for entry in outputs]
    found, truth = (np.concatenate([each[name] for each in columns]) for name in ("predicted_part", "label"))
    assert (found == -1).sum() == 9
    found, truth = (values[(found != -1) & (truth != -1)] for values in (found, truth))
    ious = {str(k): ((found == k) & (truth == k)).sum() / ((found == k) | (truth == k)).sum() for k in (3, 7)}
    scores = console.json("eval", tmp_path / "run", tmp_path / "data")
    assert scores["per_label"] == pytest.approx(ious) and scores["miou"] == pytest.approx(np.mean([*ious.values()]))
    assert 0.5 < scores["accuracy"] == pytest.approx(np.mean(found == truth))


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
        held_out = Known(RunFolder(run).read_history().held_out)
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
