"""`pcnn train`."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
import torch

import pcnn_triton
from pcnn_triton import io
from tests.support.folders import CLASSES, ball, pcnn, write_balls, write_classes

pytestmark = pytest.mark.usefixtures("quick_training")


def test_a_classifier_from_training_to_predictions(classified, console, tmp_path):
    run, data = classified
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    assert config["format"] == 2 and set(config["classes"]) == set(CLASSES)
    assert config["preprocessing"] == {"points": 64, "up": "z"}
    assert (config["source"]["training_shapes"], config["source"]["validation_shapes"]) == (28, 4)
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    assert len(rows) == 60 and float(rows[-1]["training_loss"]) < float(rows[0]["training_loss"])

    scores = console.json("eval", run, data)
    assert (scores["split"], scores["shapes"]) == ("test", 12) and 0.8 <= scores["accuracy"] <= 1
    assert np.trace(scores["confusion"]) / 12 == scores["accuracy"] and set(scores["per_class"]) == set(CLASSES)
    assert console.json("eval", run, data, "--split", "validation", "--votes", 2)["shapes"] == 4
    assert console.json("eval", run, data, "--points", 32, "--uneven", 10, "--noise", 0.1)["loss"] > scores["loss"]

    files = sorted(data.glob("*/test/*.npy"))
    found = console.json("predict", run, *files, "--picture", tmp_path / "shapes.png")["predictions"]
    right = [entry["label"] == file.parts[-3] for entry, file in zip(found, files, strict=True)]
    assert np.mean(right) == scores["accuracy"]
    assert sum(found[0]["probabilities"].values()) == pytest.approx(1)
    for picture in (run / "confusion.png", tmp_path / "shapes.png"):
        assert picture.stat().st_size > 5000

    # The same from Python, whatever the units, the vertical axis and the rows that are not finite.
    points = (np.load(files[0]) - [5e5, 4e6, 0]) / 1000
    lying = np.concatenate([points[:, [0, 2, 1]] * [1, 1, -1], np.full((3, 3), np.nan)])
    state = torch.get_rng_state()
    with pytest.warns(UserWarning, match="left out 3 of 67 rows"):
        for source, up in ((files[0], None), (torch.tensor(points), None), (lying, "y")):
            probabilities = pcnn_triton.predict(run, source, up=up).probabilities
            assert probabilities == pytest.approx(found[0]["probabilities"], abs=1e-3)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_run_starts_from_another_s_weights(classified, console, tmp_path):
    run, data = classified
    train = "train", "classify", data, "--start-from", run, "--epochs", 1, "--learning-rate", 1e-9, "--out"
    assert pcnn(*train, tmp_path / "tuned") == 0
    before, after = (list(pcnn_triton.Predictor(path).model.parameters()) for path in (run, tmp_path / "tuned"))
    torch.testing.assert_close(after, before)
    assert "network and the new run's differ" in console.refusal(
        *train, tmp_path / "tuned", "--overwrite", "--preset", "paper"
    )
    assert "another folder" in console.refusal(*train, run, "--overwrite")
    assert console.json("eval", tmp_path / "tuned", data)["shapes"] == 12


def test_a_run_starts_from_one_with_other_classes(classified, console, tmp_path):
    data, run = shutil.copytree(classified[1], tmp_path / "data"), tmp_path / "run"
    (data / "cone").rename(data / "funnel")
    train = "train", "classify", data, "--out", run
    console(*train, "--start-from", classified[0], "--epochs", 20, "--batch-size", 28, "--turn", "any")
    assert "lacks funnel" in console.messages
    scores = console.json("eval", run, data)
    assert set(scores["classes"]) == {"funnel", CLASSES[1]} and scores["accuracy"] >= 0.8
    console(*train, "--resume")


@pytest.mark.parametrize("task", [["classify"], ["segment"], ["normals"], ["normals", "--preset", "paper"]], ids=str)
def test_every_task_on_shapes_trains_for_a_time(task, console, tmp_path):
    data, run = write_balls(tmp_path / "data"), tmp_path / "run"
    console("train", *task, data, "--out", run, "--minutes", 0.01, "--batch-size", 2)
    assert pcnn_triton.Predictor(run).config.schedule.minutes == 0.01


def test_user_errors_are_one_line_and_lose_nothing(classified, console, tmp_path, monkeypatch):
    run, data = classified
    before, file = (run / "weights.safetensors").read_bytes(), data / "cone" / "test" / "0.npy"
    train = "train", "classify", data, "--out"
    assert "--resume" in console.refusal(*train, run)
    assert "epochs 60, and cannot resume with epochs 11; --start-from" in console.refusal(
        *train, run, "--resume", "--epochs", 11
    )
    assert "missing" in console.refusal("train", "classify", tmp_path / "missing", "--out", run, "--overwrite")
    other = write_classes(tmp_path / "other", (("train", 3),))
    assert "does not hold the shapes" in console.refusal("train", "classify", other, "--out", run, "--resume")
    assert (run / "weights.safetensors").read_bytes() == before

    assert "is a file" in console.refusal(*train, file)
    assert "own folder" in console.refusal(*train, data)
    assert "choose from residual" in console.refusal(*train, tmp_path / "new", "--preset", "best")
    assert "at least 1" in console.refusal(*train, tmp_path / "new", "--epochs", 0)
    assert "--up" in console.refusal(*train, tmp_path / "new", "--turn", "up")
    assert "only for segmentation" in console.refusal(*train, tmp_path / "new", "--label", "class")
    assert "--open-classes is not for classify" in console.refusal(*train, tmp_path / "new", "--open-classes", "cone")
    shutil.rmtree(other / "cone")
    assert "one class" in console.refusal("train", "classify", other, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert "not a run folder" in console.refusal("eval", tmp_path, data)
    assert "--points must be below" in console.refusal("eval", run, data, "--uneven", 3)
    assert "device" in console.refusal("eval", run, data, "--device", "abacus")
    assert "picture" in console.refusal("predict", run, file, "--picture", file)
    assert "--json" in console.refusal("predict", run, file, "--out", tmp_path / "out.ply")
    np.save(tmp_path / "dot.npy", np.ones((9, 3)))
    assert "dot.npy needs at least" in console.refusal("predict", run, tmp_path / "dot.npy")


def test_columns_reach_the_reader(classified, console, tmp_path):
    for file in classified[1].glob("*/*/[0-3].npy"):
        (path := tmp_path / "data" / file.relative_to(classified[1])).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path.with_suffix(".txt"), np.c_[np.random.default_rng(0).random(64), np.load(file)])
    columns, data, file = ("--columns", "time,x,y,z"), tmp_path / "data", "cone/test/0"
    table = console.json("predict", classified[0], data / f"{file}.txt", *columns)["predictions"][0]
    assert table["probabilities"] == pcnn_triton.predict(classified[0], classified[1] / f"{file}.npy").probabilities
    console("eval", classified[0], data, "--split", "test", *columns, "--json")
    console("train", "classify", data, "--out", tmp_path / "run", "--epochs", 1, *columns)
    console("train", "classify", data, "--out", tmp_path / "run", "--resume")
    assert console.json("eval", tmp_path / "run", data, "--split", "validation")["shapes"] == 2
    assert console.json("eval", tmp_path / "run", classified[1], "--split", "validation")["shapes"] == 2


def test_a_step_that_cannot_fit_is_refused_before_the_run_begins(console, tmp_path, monkeypatch):
    monkeypatch.setattr("pcnn_triton._common.memory.free_memory", lambda: 10**9)
    (tmp_path / "data").mkdir()
    io.write(tmp_path / "data" / "large.npz", ball(np.random.default_rng(0), 200_000))
    message = console.refusal(
        "train", "segment", tmp_path / "data", "--out", tmp_path / "run", "--points", 200_000, "--cpu"
    )
    assert "200,000 points (--points) needs about" in message and not (tmp_path / "run").exists()


def test_every_command_takes_the_units_that_it_asks_for(tmp_path, console):
    (data := tmp_path / "data").mkdir()
    for seed in range(4):
        file = ball(np.random.default_rng(seed), 64)
        degrees = file.points / [55_800, 111_412, 1] + [11, 60, 0]
        io.write(data / f"{seed}.ply", io.PointFile(degrees, file.columns))
    run, units = tmp_path / "run", ("--units", "degree,m")
    train = "train", "segment", data, "--out", run, "--epochs", 1, "--batch-size", 2
    assert "--units degree,m" in console.refusal(*train)
    console(*train, *units)
    console(*train, "--resume")
    assert console.json("eval", run, data)["shapes"] == 1
    assert "--units degree,m" in console.refusal("predict", run, data / "3.ply")
    console("predict", run, data / "3.ply", *units, "--out", tmp_path / "out.ply")
    result = io.read(tmp_path / "out.ply")
    assert np.array_equal(result.points, degrees)
    assert np.array_equal(result.columns["predicted_part"], pcnn_triton.predict(run, file).parts)


def test_a_missing_library_is_one_line(console, tmp_path, monkeypatch):
    for name in ("commands.train", "training.loop"):
        monkeypatch.delitem(sys.modules, f"pcnn_triton.{name}", raising=False)
    monkeypatch.delattr("pcnn_triton.training.loop", raising=False)
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert "accelerate" in console.refusal("train", "classify", tmp_path, "--out", tmp_path / "run")
