"""From labelled tiles to a classified survey, through the command line."""

import dataclasses
import json
import shutil
import signal

import numpy as np
import pytest
import torch

import pcnn_triton
from pcnn_triton import io
from pcnn_triton.training.loop import Trainer
from pcnn_triton.training.scenes import labelling
from tests.support.folders import launch_two, pcnn, results
from tests.support.surveys import CLASSES, CORNER, survey, write_surveys

pytestmark = pytest.mark.usefixtures("quick_training")
BRIEFLY = "--classes", *CLASSES, "--voxel-size", 0.4, "--batch-size", 2


@pytest.fixture(scope="module")
def trained(tmp_path_factory, quick_training):
    folder = tmp_path_factory.mktemp("scene")
    data = write_surveys(folder / "data")
    assert pcnn("train", "scene", data, "--out", folder / "run", *BRIEFLY, "--steps", 120) == 0
    return folder / "run", data


def test_predict_fills_the_label_column_and_eval_scores_those_answers(trained, console, tmp_path):
    run, data = trained
    console("predict", run, data / "test/c.laz", "--out", tmp_path / "out.laz", "--picture", tmp_path / "out.png")
    before, after = io.read(data / "test/c.laz"), io.read(tmp_path / "out.laz")
    assert after.las_header.point_format.id == before.las_header.point_format.id
    assert np.array_equal(after.points, before.points) and set(after.columns) == {*before.columns, "confidence"}
    assert all(np.array_equal(after.columns[n], before.columns[n]) for n in before.columns if n != "classification")
    truth, found, confidence = (
        before.columns["classification"],
        *map(after.columns.get, ("classification", "confidence")),
    )
    assert set(found) == {2, 5, 6} and confidence.min() > 1 / 3 and confidence.max() <= 1

    scores = console.json("eval", run, data, "--picture", tmp_path / "eval.png")
    truth, found = np.where(truth == 3, 5, truth)[truth != 1], found[truth != 1]
    iou = [((truth == code) & (found == code)).sum() / ((truth == code) | (found == code)).sum() for code in (2, 5, 6)]
    assert list(scores["per_class"].values()) == pytest.approx(iou) and scores["miou"] > 0.85
    assert np.sum(scores["confusion"]) == scores["points"] == len(truth)
    assert (tmp_path / "eval.png").stat().st_size > 50_000 < (tmp_path / "out.png").stat().st_size * 3


def test_eval_scores_only_the_held_out_areas_of_training_tiles_under_any_name(trained, console, tmp_path):
    run, data = trained
    files = [io.read(path) for path in sorted((data / "train").iterdir())]
    for index, file in enumerate(files):
        io.write(
            tmp_path / f"{index}.npz", io.PointFile(file.points[::-1], {n: c[::-1] for n, c in file.columns.items()})
        )
    held_out, rest = (console.json("eval", run, tmp_path, *split)["points"] for split in ((), ("--split", "train")))
    assert held_out + rest == sum((file.columns["classification"] != 1).sum() for file in files)
    assert 0.08 < held_out / (held_out + rest) < 0.16
    assert "no test folder" in console.refusal("eval", run, tmp_path, "--split", "test")


def test_answers_depend_on_neither_the_extent_nor_the_cuts(trained, monkeypatch):
    predictor, whole = pcnn_triton.Predictor(trained[0], "cpu"), survey(7, side=100)
    expected = predictor(whole).codes
    from_middle = abs(whole.points[:, :2] - CORNER[:2] - 50).max(1)
    inside = from_middle < 30
    alone = predictor(io.PointFile(whole.points[inside], {name: each[inside] for name, each in whole.columns.items()}))
    assert (alone.codes == expected[inside])[from_middle[inside] < 20].mean() > 0.99
    monkeypatch.setattr(labelling, "_TILE_POINTS", 5000)
    assert (predictor(whole).codes == expected).mean() > 0.995


def test_feet_degrees_and_another_up_mean_the_same_as_metres(trained):
    pyproj = pytest.importorskip("pyproj")
    predictor, file = pcnn_triton.Predictor(trained[0], "cpu"), survey(7)
    expected, (x, y, z) = predictor(file).codes, file.points.T
    feet = dataclasses.replace(file, points=file.points / 0.3048)
    assert np.array_equal(predictor(dataclasses.replace(feet, units=io.Units(0.3048, 0.3048))).codes, expected)
    assert np.array_equal(predictor(feet, units="ft").codes, expected)
    assert np.array_equal(predictor(dataclasses.replace(file, points=np.c_[x, z, -y]), up="y").codes, expected)
    angles = pyproj.Transformer.from_crs(2154, 4326, always_xy=True).transform(x, y)
    degrees = dataclasses.replace(file, points=np.column_stack([*angles, z]), crs="EPSG:4326")
    assert (predictor(degrees).codes == expected).mean() > 0.98  # on another grid
    with pytest.warns(UserWarning, match="points a square metre, where training had"):
        predictor(feet)


def test_every_finite_point_is_labelled(trained):
    predictor, file = pcnn_triton.Predictor(trained[0], "cpu"), survey(7, side=20)
    rows = np.r_[np.arange(len(file.points)), np.zeros(20_000, int)]  # a crowd, most of which is thinned away
    file = io.PointFile(file.points[rows], {name: column[rows] for name, column in file.columns.items()})
    file.points[1], file.points[2] = np.nan, 0
    found = predictor(file)
    assert np.flatnonzero(found.codes < 0).tolist() == [1] and (found.confidence[-20_000:] == found.confidence[0]).all()


def test_predict_refuses_what_it_cannot_use_or_write(trained, console, tmp_path):
    run, file = trained[0], survey(7, side=20)
    io.write(tmp_path / "bare.ply", io.PointFile(file.points))
    message = console.refusal("predict", run, tmp_path / "bare.ply")
    assert "lacks the feature returns" in message and "--features" in message
    with pytest.raises(ValueError, match="votes must be at least 1"):
        pcnn_triton.predict(run, file, votes=0)
    assert "--category is not for scene" in console.refusal("predict", run, tmp_path / "bare.ply", "--category", "a")
    assert [path.name for path in tmp_path.iterdir()] == ["bare.ply"]


def test_the_defaults_are_chosen_from_the_data_and_printed(console, tmp_path):
    write_surveys(tmp_path / "data", ["a.laz"])
    file = survey(1, corner=CORNER + 100)
    io.write(
        tmp_path / "data/b.csv",
        io.PointFile(
            file.points, {"Intensity": file.columns["intensity"], "Classification": file.columns["classification"]}
        ),
    )
    console("train", "scene", tmp_path / "data", "--out", tmp_path / "run", "--steps", 2)
    config = pcnn_triton.Predictor(tmp_path / "run").config
    assert config.classes == ("1", "2", "3", "5", "6") and 0.7 < config.voxel_size < 1.3
    assert f"Voxels of {config.voxel_size:g} m. Features: intensity." in console.messages
    train = "train", "scene", tmp_path / "data", "--out", tmp_path / "other"
    assert "b.csv: lacks the feature returns" in console.refusal(*train, "--features", "returns")
    assert (
        "the codes in Classification are 1, 2, 3, 5, 6".lower()
        in console.refusal(*train, "--classes", "a=2", "b=9").lower()
    )
    assert "no column kind" in console.refusal(*train, "--label", "kind")


def test_semantic_kitti_as_it_is_published(console, tmp_path):
    for seed, sequence in enumerate(("00", "08")):
        folder, file = tmp_path / "dataset/sequences" / sequence, survey(seed, side=25, corner=np.array([-12, -12, -2]))
        for name in ("velodyne", "labels"):
            (folder / name).mkdir(parents=True)
        np.c_[file.points, file.columns["intensity"] / 2000].astype("<f4").tofile(folder / "velodyne/000000.bin")
        (file.columns["classification"].astype("<u4") * 10 + (7 << 16)).tofile(folder / "labels/000000.label")
    console("train", "scene", tmp_path, "--out", tmp_path / "run", "--steps", 2, "--classes", "road=20", "tree=30,50")
    assert "1 more for validation" in console.messages
    assert console.json("eval", tmp_path / "run", tmp_path)["split"] == "validation"


def test_a_resumed_run_is_the_same_run_and_needs_the_same_tiles(trained, console, tmp_path, monkeypatch):
    data = shutil.copytree(trained[1], tmp_path / "data")
    train = "train", "scene", data, *BRIEFLY, "--steps", 6, "--out"
    console(*train, tmp_path / "whole")
    with monkeypatch.context() as patch:
        step = Trainer.train_step

        def interrupted(trainer):
            step(trainer)
            if trainer.step == 2:
                signal.raise_signal(signal.SIGINT)

        patch.setattr(Trainer, "train_step", interrupted)
        assert pcnn(*train, tmp_path / "halves") == 130
    assert "cannot resume with" in console.refusal(*train, tmp_path / "halves", "--resume", "--features", "none")
    console(*train, tmp_path / "halves", "--resume")
    torch.testing.assert_close(results(tmp_path / "halves"), results(tmp_path / "whole"), rtol=0, atol=0)
    (data / "train/a.laz").unlink()
    assert "does not hold the tiles" in console.refusal(*train, tmp_path / "halves", "--resume")


def test_fine_tuning_keeps_the_first_runs_classes_voxels_and_features(trained, console, tmp_path):
    run, data = trained
    train = "train", "scene", data / "test", "--start-from", run, "--out", tmp_path, "--steps", 1
    assert "its voxel_size and the new run's differ" in console.refusal(*train, "--voxel-size", 1)
    console(*train, "--learning-rate", 1e-5)
    assert console.json("eval", tmp_path, data / "train", "--split", "train")["miou"] > 0.7
    assert "trained on all of it" in console.refusal("eval", tmp_path, data / "train")


def test_fine_tuning_holds_out_nothing_that_the_first_run_was_trained_on(trained, console, tmp_path):
    run, data = trained
    tune = "train", "scene", "--start-from", run, "--steps", 1, "--seed", 5, "--out"
    console(*tune, tmp_path / "tuned", data)
    first, tuned = (pcnn_triton.Predictor(each).config.held_out for each in (run, tmp_path / "tuned"))
    assert first.squares and tuned == first
    shutil.copytree(data / "test", tmp_path / "swapped/train")
    shutil.copytree(data / "train", tmp_path / "swapped/val")
    assert "was trained on it" in console.refusal(*tune, tmp_path / "other", tmp_path / "swapped")


def test_two_processes_train(trained, tmp_path):
    launch_two("-m", "pcnn_triton", "train", "scene", trained[1], "--out", tmp_path, *BRIEFLY, "--steps", 3, "--cpu")
    assert "validation_miou" in results(tmp_path)[1][-1]
    assert json.loads((tmp_path / "config.json").read_text())["schedule"]["batch_size"] == 2


def test_overwrite_leaves_no_picture_of_the_earlier_run(trained, console, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    (run / "views.png").touch()
    console("train", "scene", trained[1], "--out", run, *BRIEFLY, "--steps", 1, "--overwrite")
    assert not (run / "views.png").exists()


def test_unlabelled_tiles_are_refused_and_rare_codes_pointed_out(console, tmp_path):
    file, tile = survey(7, side=20), tmp_path / "a.laz"
    train, codes = ("train", "scene", tile, "--out", tmp_path / "run", "--steps", 1), file.columns["classification"]
    io.write(tile, file.with_filled(classification=0))
    assert "only the code 0 in classification" in console.refusal(*train)
    io.write(tile, file.with_filled(classification=np.r_[17, codes[1:]]), overwrite=True)
    console(*train)
    assert "of the points: 17. --classes" in console.messages


def test_predict_on_a_folder_passes_over_its_own_results(trained, console, tmp_path):
    io.write(tmp_path / "a.laz", survey(7, side=20))
    for _ in range(2):
        console("predict", trained[0], tmp_path, "--overwrite")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.laz", "a_classified.laz"]
