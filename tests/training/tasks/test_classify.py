"""`eval` scores what a classifier answers."""

import json
import shutil

import numpy as np
import pytest

import pcnn_triton
from pcnn_triton import io
from tests.support.folders import ball, pcnn

pytestmark = pytest.mark.usefixtures("quick_training")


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


def test_a_shape_unlike_the_training_data_is_flagged(upright, console, tmp_path):
    predictor, random = pcnn_triton.Predictor(upright[0]), np.random.default_rng(0)
    answers = [predictor(rod) for rod in rods(40, 48, 7)[0]]
    assert np.mean([answer.unfamiliar for answer in answers]) <= 0.2
    assert all(0 < share < 1 for answer in answers for share in answer.probabilities.values())
    np.save(sphere := tmp_path / "sphere.npy", ball(random, 500).points)
    assert console("predict", upright[0], sphere).startswith(f"{sphere}: unfamiliar; ")
    assert console.json("predict", upright[0], sphere)["predictions"][0]["unfamiliar"] is True


def test_resuming_gives_a_finished_run_the_calibration_that_it_lacks(upright, console, tmp_path):
    run, file = shutil.copytree(upright[0], tmp_path / "run"), tmp_path / "rod.npy"
    np.save(file, rods(1, 48, 7)[0][0])
    before = console.json("predict", run, file)
    (run / "calibration.safetensors").write_bytes(b"damaged")
    assert "calibration.safetensors is damaged; delete it" in console.refusal("predict", run, file)
    (run / "calibration.safetensors").unlink()
    assert console.json("predict", run, file)["predictions"][0]["unfamiliar"] is None
    assert "no calibration" in console.messages
    console("train", "classify", upright[1], "--out", run, "--resume")
    assert console.json("predict", run, file) == before
    console("train", "classify", upright[1], "--out", run, "--overwrite", "--epochs", 1, "--validation", 0)
    assert "roughly calibrated" in console.messages
    assert console.json("predict", run, file)["predictions"][0]["unfamiliar"] is not None


def test_the_calibration_of_other_weights_is_not_used(upright, console, tmp_path):
    run, cloud = tmp_path / "run", rods(1, 48, 7)[0][0]
    console("train", "classify", upright[1], "--out", run, "--epochs", 1)
    own = pcnn_triton.predict(run, cloud)
    shutil.copy(upright[0] / "calibration.safetensors", run)
    assert pcnn_triton.predict(run, cloud).unfamiliar is None
    console("train", "classify", upright[1], "--out", run, "--resume")
    assert pcnn_triton.predict(run, cloud) == own


def test_eval_tells_how_far_its_score_can_be_trusted(upright, console, tmp_path):
    scores = console.json("eval", *upright)
    assert scores["accuracy_interval"] == pytest.approx([0.8389, 1], abs=1e-4) and scores["wrong"] == []
    assert scores["rotated_accuracy"] < 0.8 and 0.9 < scores["confidence"] < 1
    assert "--turn any" in console("eval", *upright, "--picture", tmp_path / "confusion.png")

    points, labels = rods(10, 48, 5)
    labels[3] = 0
    np.savez(stack := tmp_path / "stack.npz", points=points, labels=labels)
    (wrong,) = console.json("eval", upright[0], stack, "--points", 40)["wrong"]
    assert (wrong["file"], wrong["index"], wrong["truth"], wrong["label"]) == (str(stack), 3, "0", "1")
    for index, (rod, label) in enumerate(zip(points, labels, strict=True)):
        (tmp_path / "files" / str(label)).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "files" / str(label) / f"{index}.npy", rod)
    text = console("eval", upright[0], tmp_path / "files")
    assert "90.00% (95% interval: 59.6% to 98.2%)" in text
    assert "1 wrong:" in text and f"{tmp_path / 'files' / '0' / '3.npy'} (0): " in text


@pytest.mark.exhaustive
def test_the_narrow_preset_learns(upright, console, tmp_path):
    _, data = upright
    console("train", "classify", data, "--out", tmp_path, "--preset", "narrow", "--epochs", 24, "--batch-size", 9)
    assert console.json("eval", tmp_path, data)["accuracy"] > 0.9
