"""Part segmentation."""

import dataclasses
import shutil

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.errors import InputError
from pcnn_triton.training.shapes import batches
from tests.support.folders import ball, planned, spheres, trained_on_balls

pytestmark = pytest.mark.usefixtures("quick_training")


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    return trained_on_balls(tmp_path_factory.mktemp("segment"), "segment", 5)


def test_a_segmenter_writes_parts_row_for_row(segmented, console, tmp_path):
    run, data = segmented
    scores = console.json("eval", run, data, "--picture", tmp_path / "parts.png")
    assert (scores["split"], scores["shapes"]) == ("validation", 2) and (tmp_path / "parts.png").exists()
    assert min(scores["instance_miou"], scores["class_miou"]) > 0.7

    scan, source = ball(np.random.default_rng(1), 3000), tmp_path / "scan.ply"
    scan.points[::100] = np.nan
    io.write(source, scan)
    assert "marble, planet" in console.refusal("predict", run, source)
    predict = "predict", run, source, "--category", "Planet"
    result = io.read(console.json(*predict, "--picture", tmp_path / "scan.png")["predictions"][0]["output"])
    assert result.path.name == "scan_parts.ply" and result.colours is not None
    np.testing.assert_array_equal(result.points, scan.points)
    parts = result.columns["predicted_part"]
    assert (parts[::100] == -1).all() and np.mean(parts == result.columns["label"]) > 0.85
    assert "--overwrite" in console.refusal(*predict)
    assert "scan.ply" in console.refusal(*predict, "--out", source, "--overwrite")
    assert "another file's result" in console.refusal(
        "predict", run, source, tmp_path / "scan.xyz", "--category", "planet"
    )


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


def test_only_shapenet_part_counts_an_absent_part_as_right():
    task = planned("segment", dataclasses.replace(spheres([3, 3]), parts=np.array([4, 5, 6] * 2)))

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
    task = planned("segment", shapes)
    batch = batches.draw(shapes, np.arange(2), 30, np.random.default_rng(0))
    outputs = task.outputs(task.build(), batch)
    assert task.ids.tolist() == [2, 5, 11, 12]
    assert outputs.isfinite().tolist() == [[True, True, False, False]] * 30 + [[False, False, True, True]] * 30
    assert task.loss(outputs, batch._replace(parts=batch.parts.flip(0) + 1)).isfinite()
