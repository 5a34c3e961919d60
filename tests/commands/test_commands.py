"""From files to a run, its scores and its predictions, through the command line."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
import torch

import pcnn_triton
from pcnn_triton import io
from pcnn_triton._common import axes
from pcnn_triton.training import batches, pictures
from pcnn_triton.training.pictures import draw_curves
from pcnn_triton.training.tasks.normals import errors
from pcnn_triton_cli import parser
from tests.support.folders import CLASSES, Console, ball, pcnn, quick_training, write_balls, write_classes  # noqa: F401
from tests.support.subprocesses import run_python

pytestmark = pytest.mark.usefixtures("quick_training")


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classified")
    data = write_classes(folder / "data")
    options = "--epochs", 60, "--batch-size", 28, "--up", "z", "--turn", "any"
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
def console(capsys):
    return Console(capsys)


@pytest.fixture
def answer(console):
    return console.json


@pytest.fixture
def refusal(console):
    return console.refusal


def test_a_classifier_from_training_to_predictions(classified, answer, tmp_path):
    run, data = classified
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    assert config["format"] == 2 and set(config["classes"]) == set(CLASSES)
    assert config["preprocessing"] == {"points": 64, "up": "z"}
    assert (config["source"]["training_shapes"], config["source"]["validation_shapes"]) == (28, 4)
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    assert len(rows) == 60 and float(rows[-1]["training_loss"]) < float(rows[0]["training_loss"])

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
    assert "epochs 60" in refusal(*train, run, "--resume", "--epochs", 11)
    assert "missing" in refusal("train", "classify", tmp_path / "missing", "--out", run, "--overwrite")
    other = write_classes(tmp_path / "other", (("train", 3),))
    assert "does not hold the shapes" in refusal("train", "classify", other, "--out", run, "--resume")
    assert (run / "weights.safetensors").read_bytes() == before

    assert "is a file" in refusal(*train, file)
    assert "own folder" in refusal(*train, data)
    assert "choose from residual" in refusal(*train, tmp_path / "new", "--preset", "best")
    assert "at least 1" in refusal(*train, tmp_path / "new", "--epochs", 0)
    assert "--up" in refusal(*train, tmp_path / "new", "--turn", "up")
    assert "only for segmentation" in refusal(*train, tmp_path / "new", "--label", "class")
    assert "only for the pyramid" in refusal(*train, tmp_path / "new", "--open-classes", "cone")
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
    assert "accelerate" in refusal(*train, tmp_path / "new")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", lambda text: text.replace(b'"format": 2', b'"format": 3'), "upgrade"),
        ("config.json", lambda text: text.replace(b"ResidualClassifier", b"os.system"), "no classify network"),
        ("config.json", lambda text: text.replace(b"ResidualClassifier", b"PointNet"), "does not fit"),
        ("config.json", lambda text: text[:100], "config.json"),
        ("weights.safetensors", lambda text: text[:-100], "damaged"),
        ("weights.safetensors", lambda text: text[: len(text) // 2].ljust(len(text), b"\0"), "damaged"),
        ("weights.safetensors", lambda text: text[:-9] + bytes([text[-9] ^ 1]) + text[-8:], "damaged"),
        ("shapes.safetensors", lambda text: text[:-100] + bytes(100), "damaged"),
    ],
)
def test_a_damaged_run_is_named(classified, refusal, tmp_path, name, change, cause):
    run = shutil.copytree(classified[0], tmp_path / "run")
    (run / name).write_bytes(change((run / name).read_bytes()))
    assert cause in refusal("eval", run, classified[1])


def test_no_picture_is_replaced_unasked(classified, console, tmp_path):
    run, data = shutil.copytree(classified[0], tmp_path / "run"), classified[1]
    mine, file = run / "confusion.png", data / "cone" / "test" / "0.npy"
    mine.write_text("mine")
    assert "accuracy" in console("eval", run, data) and "--overwrite" in console.messages
    assert "--overwrite" in console.refusal("eval", run, data, "--picture", mine)
    assert "--overwrite" in console.refusal("predict", run, file, "--picture", mine)
    assert mine.read_text() == "mine"
    console("eval", run, data, "--overwrite")
    assert mine.read_bytes().startswith(b"\x89PNG")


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


def test_a_step_that_cannot_fit_is_refused_before_the_run_begins(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("pcnn_triton._common.memory.free_memory", lambda: 10**9)
    (tmp_path / "data").mkdir()
    io.write(tmp_path / "data" / "large.npz", ball(np.random.default_rng(0), 200_000))
    message = refusal("train", "segment", tmp_path / "data", "--out", tmp_path / "run", "--points", 200_000, "--cpu")
    assert "200,000 points (--points) needs about" in message and not (tmp_path / "run").exists()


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


@pytest.mark.parametrize("point_format", [1, 6])
def test_a_segmented_las_file_keeps_its_point_format(segmented, console, tmp_path, point_format):
    laspy = pytest.importorskip("laspy")
    survey = laspy.create(point_format=point_format, file_version="1.4")
    survey.x, survey.y, survey.z = ball(np.random.default_rng(1), 200).points.T
    survey.write(tmp_path / "scan.las")
    console("predict", segmented[0], tmp_path / "scan.las", "--category", "planet")
    result = laspy.read(tmp_path / "scan_parts.las")
    assert result.point_format.id == point_format and set(result.predicted_part) == {3, 7}
    assert list(result.point_format.dimension_names) == [*survey.point_format.dimension_names, "predicted_part"]


def test_results_beside_the_data_change_no_score(segmented, console, tmp_path):
    run, data = segmented[0], shutil.copytree(segmented[1], tmp_path / "data")
    scores = console.json("eval", run, data)
    console("predict", run, data / "planet" / "0.npz", "--category", "planet")
    assert console.json("eval", run, data) == scores and "skipped 1 of 17 files" in console.messages
    assert "label 7" in console("eval", run, data) and "Taking the parts from column label" in console.messages
    io.write(data / "planet" / "new.npz", ball(np.random.default_rng(0), 1))
    assert "new.npz: has a shape of one point" in console.refusal("train", "normals", data, "--out", run / "new")


@pytest.mark.parametrize("preset", ["pyramid", "paper"])
def test_a_normal_estimator_turns_its_answers_back(tmp_path_factory, answer, preset):
    run, data = trained_on_balls(tmp_path_factory, "normals", 8, "--preset", preset)
    scores = answer("eval", run, data, "--votes", 2, "--picture", run / "normals.png")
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
        outputs = answer("predict", run, *sorted(other.iterdir()), "--out", run / "out", "--overwrite", *up)
        pairs = zip(outputs["predictions"], (cap, whole), strict=True)
        cosines = [np.vecdot(io.read(entry["output"]).normals, file.normals) for entry, file in pairs]
        found[up], scores = np.nanmean(cosines[0]), answer("eval", run, other, *up)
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
    scores = answer("eval", run, meshes)
    assert (scores["oriented_error"], scores["angle_error"]) == pytest.approx(expected, abs=1e-3) and expected[1] > 0.1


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


def test_the_demo_trains_evaluates_and_draws(tmp_path, capsys, refusal, monkeypatch):
    monkeypatch.setattr(pictures, "draw_curves", draw_curves)
    assert pcnn("demo", "--out", tmp_path, "--shapes", 40, "--epochs", 1) == 0
    assert "10 shapes (test)" in capsys.readouterr().out and (tmp_path / "predictions.png").exists()
    assert (tmp_path / "run" / "curves.png").stat().st_size > 5000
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
