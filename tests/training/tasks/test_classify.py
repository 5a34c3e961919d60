"""`eval` scores what a classifier answers."""

import json

import numpy as np
import pytest

import pcnn_triton
from pcnn_triton import io
from tests.support.folders import pcnn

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
