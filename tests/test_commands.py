"""From files to a run, its scores and its predictions, through the command line."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
import torch

import pcnn_triton
from pcnn_triton import axes, io
from pcnn_triton.training import batches
from pcnn_triton_cli import parser
from tests.support.folders import CLASSES, ball, pcnn, write_balls, write_classes
from tests.support.subprocesses import run_python

pytest.importorskip("accelerate")


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classified")
    data = write_classes(folder / "data")
    options = "--epochs", 10, "--batch-size", 8, "--up", "z", "--turn", "any"
    assert pcnn("train", "classify", data, "--out", folder / "run", *options) == 0
    return folder / "run", data


def trained_on_balls(tmp_path_factory, task, epochs, *preset):
    folder = tmp_path_factory.mktemp(task)
    data = write_balls(folder / "data")
    options = "--epochs", epochs, "--batch-size", 4, "--up", "z", "--points", 64, *preset
    assert pcnn("train", task, data, "--out", folder / "run", *options) == 0
    return folder / "run", data


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    return trained_on_balls(tmp_path_factory, "segment", 5)


@pytest.fixture
def answer(capsys):
    """A command's standard output, which must be one JSON object."""

    def answer(*arguments):
        capsys.readouterr()
        assert pcnn(*arguments, "--json") == 0
        return json.loads(capsys.readouterr().out)

    return answer


@pytest.fixture
def refusal(capsys):
    def refusal(*arguments):
        capsys.readouterr()
        try:
            status = pcnn(*arguments)
        except SystemExit as stop:
            status = stop.code
        errors = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Taking")]
        assert status == 2 and len(errors) == 1 and errors[0].startswith("pcnn: ")
        return errors[0]

    return refusal


def test_a_classifier_from_training_to_predictions(classified, answer, tmp_path):
    run, data = classified
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    assert config["format"] == 1 and set(config["classes"]) == set(CLASSES)
    assert config["preprocessing"] == {"points": 64, "up": "z"}
    assert (config["source"]["training_shapes"], config["source"]["validation_shapes"]) == (28, 4)
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    assert len(rows) == 10 and float(rows[-1]["training_loss"]) < float(rows[0]["training_loss"])

    scores = answer("eval", run, data)
    assert (scores["split"], scores["shapes"]) == ("test", 12) and 0.8 <= scores["accuracy"] <= 1
    assert np.trace(scores["confusion"]) / 12 == scores["accuracy"] and set(scores["per_class"]) == set(CLASSES)
    assert answer("eval", run, data, "--split", "validation", "--votes", 2)["shapes"] == 4
    assert answer("eval", run, data, "--points", 32, "--uneven", 10, "--noise", 0.1)["loss"] > scores["loss"]

    files = sorted(data.glob("*/test/*.npy"))
    found = answer("predict", run, *files, "--picture", tmp_path / "shapes.png")["predictions"]
    right = [entry["label"] == file.parts[-3] for entry, file in zip(found, files, strict=True)]
    assert np.mean(right) == scores["accuracy"]
    assert sum(found[0]["probabilities"].values()) == pytest.approx(1)
    for picture in (run / "curves.png", run / "confusion.png", tmp_path / "shapes.png"):
        assert picture.stat().st_size > 5000

    # The same from Python, whatever the units, the vertical axis and the rows that are not finite.
    points = (np.load(files[0]) - [5e5, 4e6, 0]) / 1000
    lying = np.concatenate([points[:, [0, 2, 1]] * [1, 1, -1], np.full((3, 3), np.nan)])
    for source, up in ((files[0], None), (torch.tensor(points), None), (lying, "y")):
        assert pcnn_triton.predict(run, source, up=up).probabilities == pytest.approx(
            found[0]["probabilities"], abs=1e-3
        )


def test_a_run_starts_from_another_s_weights(classified, answer, refusal, tmp_path):
    run, data = classified
    train = "train", "classify", data, "--start-from", run, "--epochs", 1, "--learning-rate", 1e-9, "--out"
    assert pcnn(*train, tmp_path / "tuned") == 0
    before, after = (list(pcnn_triton.Predictor(path).model.parameters()) for path in (run, tmp_path / "tuned"))
    torch.testing.assert_close(after, before)
    assert "network and the new run's differ" in refusal(*train, tmp_path / "tuned", "--overwrite", "--preset", "paper")
    assert "another folder" in refusal(*train, run, "--overwrite")
    assert answer("eval", tmp_path / "tuned", data)["shapes"] == 12


def test_other_data_is_matched_to_the_run_by_class_name(classified, answer, refusal, tmp_path):
    run, data = classified
    shutil.copytree(data / "cone" / "test", tmp_path / "one" / "Cone")
    scores = answer("eval", run, tmp_path / "one")
    assert scores["split"] == "all" and scores["per_class"] == {"cone": answer("eval", run, data)["per_class"]["cone"]}
    shutil.copytree(data / "cone" / "test", tmp_path / "one" / "teapot")
    assert "not trained on: teapot" in refusal("eval", run, tmp_path / "one")
    assert "no test shapes" in refusal("eval", run, tmp_path / "one", "--split", "test")


def test_user_errors_are_one_line_and_lose_nothing(classified, refusal, tmp_path, monkeypatch):
    run, data = classified
    before, file = (run / "weights.safetensors").read_bytes(), data / "cone" / "test" / "0.npy"
    train = "train", "classify", data, "--out"
    assert "--resume" in refusal(*train, run)
    assert "epochs 10" in refusal(*train, run, "--resume", "--epochs", 11)
    assert "missing" in refusal("train", "classify", tmp_path / "missing", "--out", run, "--overwrite")
    other = write_classes(tmp_path / "other", (("train", 3),))
    assert "does not hold the shapes" in refusal("train", "classify", other, "--out", run, "--resume")
    assert (run / "weights.safetensors").read_bytes() == before

    assert "is a file" in refusal(*train, file)
    assert "own folder" in refusal(*train, data)
    assert "choose from residual" in refusal(*train, tmp_path / "new", "--preset", "best")
    assert "at least 1" in refusal(*train, tmp_path / "new", "--epochs", 0)
    assert "--up" in refusal(*train, tmp_path / "new", "--turn", "up")
    shutil.rmtree(other / "cone")
    assert "one class" in refusal("train", "classify", other, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert "not a run folder" in refusal("eval", tmp_path, data)
    assert "--points must be below" in refusal("eval", run, data, "--uneven", 3)
    assert "device" in refusal("eval", run, data, "--device", "abacus")
    assert "picture" in refusal("predict", run, file, "--picture", file)
    assert "--json" in refusal("predict", run, file, "--out", tmp_path / "out.ply")
    np.save(tmp_path / "dot.npy", np.ones((9, 3)))
    assert "dot.npy needs at least" in refusal("predict", run, tmp_path / "dot.npy")
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert "pip install 'pcnn-triton[app]'" in refusal(*train, tmp_path / "new")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", lambda text: text.replace(b'"format": 1', b'"format": 2'), "upgrade"),
        ("config.json", lambda text: text.replace(b"ResidualClassifier", b"os.system"), "no classify network"),
        ("config.json", lambda text: text.replace(b"ResidualClassifier", b"PointNet"), "does not fit"),
        ("config.json", lambda text: text[:100], "config.json"),
        ("weights.safetensors", lambda text: text[:-100], "damaged"),
    ],
)
def test_a_damaged_run_is_named(classified, refusal, tmp_path, name, change, cause):
    run = shutil.copytree(classified[0], tmp_path / "run")
    (run / name).write_bytes(change((run / name).read_bytes()))
    assert cause in refusal("eval", run, classified[1])


def test_a_bad_file_does_not_stop_the_others(classified, capsys, tmp_path):
    run, data = classified
    assert pcnn("predict", run, tmp_path / "gone.ply", data / "cone" / "test" / "0.npy") == 2
    output = capsys.readouterr()
    assert "gone.ply" in output.err and "0.npy: " in output.out and "%" in output.out


def test_a_segmenter_writes_parts_row_for_row(segmented, answer, refusal, tmp_path):
    run, data = segmented
    scores = answer("eval", run, data, "--picture", tmp_path / "parts.png")
    assert (scores["split"], scores["shapes"]) == ("validation", 2) and (tmp_path / "parts.png").exists()
    assert min(scores["instance_miou"], scores["class_miou"]) > 0.7

    scan, source = ball(np.random.default_rng(1), 3000), tmp_path / "scan.ply"
    scan.points[::100] = np.nan
    io.write(source, scan)
    assert "marble, planet" in refusal("predict", run, source)
    predict = "predict", run, source, "--category", "Planet"
    result = io.read(answer(*predict, "--picture", tmp_path / "scan.png")["predictions"][0]["output"])
    assert result.path.name == "scan_parts.ply" and result.colours is not None
    np.testing.assert_array_equal(result.points, scan.points)
    parts = result.columns["predicted_part"]
    assert (parts[::100] == -1).all() and np.mean(parts == result.columns["label"]) > 0.85
    assert "--overwrite" in refusal(*predict)
    assert "scan.ply" in refusal(*predict, "--out", source, "--overwrite")
    assert "another file's result" in refusal("predict", run, source, tmp_path / "scan.xyz", "--category", "planet")


def test_held_out_shapes_stay_held_out(segmented, answer, refusal):
    run, data = segmented
    scores = answer("eval", run, data)
    answer("predict", run, data / "planet" / "0.npz", "--category", "planet")
    assert (data / "planet" / "0_parts.ply").exists() and answer("eval", run, data) == scores
    added = shutil.copy(data / "planet" / "0.npz", data / "planet" / "new.npz")
    assert "has changed since training" in refusal("eval", run, data)
    io.write(added, ball(np.random.default_rng(0), 1))
    assert "new.npz: has a shape of one point" in refusal("train", "normals", data, "--out", run / "new")
    added.unlink()


def test_a_changed_folder_is_known_from_another_working_directory(segmented, tmp_path, monkeypatch, refusal):
    data = shutil.copytree(segmented[1], tmp_path / "shapes")
    monkeypatch.chdir(tmp_path)
    assert pcnn("train", "segment", "shapes", "--out", "run", "--epochs", 1, "--cpu") == 0
    shutil.copy(data / "planet" / "0.npz", data / "planet" / "new.npz")
    monkeypatch.chdir(data)
    assert "has changed since training" in refusal("eval", "../run", ".")


@pytest.mark.parametrize("preset", ["pyramid", "paper"])
def test_a_normal_estimator_turns_its_answers_back(tmp_path_factory, answer, preset):
    run, data = trained_on_balls(tmp_path_factory, "normals", 8, "--preset", preset)
    scores = answer("eval", run, data, "--votes", 2, "--picture", run / "normals.png")
    assert scores["oriented_error"] < 0.3 and 0 < scores["angle_error"] < 45
    scan = ball(np.random.default_rng(1), 200)
    normals = pcnn_triton.predict(run, scan, up="-x").normals
    assert np.linalg.norm(normals, axis=1) == pytest.approx(1, abs=1e-5)
    assert (normals * scan.normals).sum(1).mean() > 0.7


def test_the_demo_trains_evaluates_and_draws(tmp_path, capsys, refusal):
    assert pcnn("demo", "--out", tmp_path, "--shapes", 40, "--epochs", 1) == 0
    assert "10 shapes (test)" in capsys.readouterr().out and (tmp_path / "predictions.png").exists()
    assert "not an empty folder" in refusal("demo", "--out", tmp_path)


def test_help_does_not_load_torch():
    script = "import atexit, sys, pcnn_triton_cli as c; atexit.register(lambda: print(*sys.modules)); c.main(['-h'])"
    output = run_python("-c", script).stdout.split()
    assert "predict" in output and not {"torch", "numpy", "pcnn_triton"} & set(output)


def test_the_parser_agrees_with_the_library():
    assert parser.AXES == axes.AXES and parser.TURNS == batches.TURNS
    options = parser.build_parser().parse_args(["normals", "a.ply", "b.ply", "--up", "-Z"])
    assert options.up == "-z"
    options = parser.build_parser().parse_args(["normals", "a.ply", "b.ply", "--viewpoint", "-1.5", "0", "-2"])
    assert options.viewpoint == [-1.5, 0, -2]
