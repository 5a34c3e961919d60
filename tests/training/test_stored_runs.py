"""Run folders of released formats."""

import json
import pickle
import shutil

import numpy as np
import pytest

import pcnn_triton
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.tasks import read_task
from tests.support.compare import ROOT
from tests.support.folders import results, second_half_zeroed

pytestmark = pytest.mark.usefixtures("quick_training")


@pytest.fixture
def stored(request, tmp_path):
    """Written by the first release of each format, with tiny networks, and stopped early. Never regenerate them."""
    return shutil.copytree(ROOT / "tests" / "runs" / getattr(request, "param", "format1"), tmp_path / "stored")


@pytest.mark.parametrize("stored", ["format1", "format2"], indirect=True)
@pytest.mark.parametrize("task", ["classify", "segment"])
def test_stored_runs_still_predict_keep_their_split_and_resume(stored, task, console):
    expected = json.loads((stored / "expected.json").read_text())[task]
    with pytest.warns(UserWarning, match="unfinished"):
        predictor = pcnn_triton.Predictor(stored / task, "cpu")
    found = predictor(expected["points"], category=expected.get("category"))
    assert pickle.loads(pickle.dumps(predictor)).config == predictor.config  # as for a spawned worker
    if task == "classify":
        assert found.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
    else:
        assert found.parts.tolist() == expected["parts"]
    scores = console.json("eval", stored / task, stored / "shapes.npz", "--device", "cpu")
    assert (scores["split"], scores["shapes"]) == ("validation", 2)
    assert scores["loss"] == pytest.approx(json.loads((stored / "losses.json").read_text())[task], rel=1e-3)
    console("train", task, stored / "shapes.npz", "--out", stored / task, "--resume", "--cpu")
    assert [row["epoch"] for row in results(stored / task)[1]] == list(range(1, 21))
    assert (stored / task / "calibration.safetensors").exists() == (task == "classify")


def test_a_stored_normals_run_still_predicts_keeps_its_split_and_resumes(stored, console):
    run, data, expected = stored / "normals", stored / "balls.npz", json.loads((stored / "normals.json").read_text())
    with pytest.warns(UserWarning, match="unfinished"):
        found = pcnn_triton.Predictor(run, "cpu")(expected["points"])
    np.testing.assert_allclose(found.normals, expected["normals"], atol=2e-3)
    scores = console.json("eval", run, data, "--device", "cpu")
    assert (scores["split"], scores["shapes"]) == ("validation", 2)
    console("train", "normals", data, "--out", run, "--resume", "--cpu")
    assert "Resuming at step 8 of 10" in console.messages
    assert [row["epoch"] for row in results(run)[1]] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("stored", ["format2"], indirect=True)
def test_a_stored_scene_run_still_predicts_keeps_its_held_out_squares_and_resumes(stored, console):
    run, tile, expected = stored / "scene", stored / "survey.laz", json.loads((stored / "scene.json").read_text())
    with pytest.warns(UserWarning, match="unfinished"):
        found = pcnn_triton.Predictor(run, "cpu")(tile)
    assert found.confidence[::50] == pytest.approx(expected["confidence"], abs=2e-3)
    assert found.codes[::50].tolist() == expected["codes"]
    assert console.json("eval", run, tile, "--device", "cpu")["points"] == expected["held_out"]
    console("train", "scene", tile, "--out", run, "--resume", "--cpu")
    assert "Resuming at step 28 of 30" in console.messages


def test_a_format_1_run_reads_its_files_as_it_did(stored, console):
    """They are meshes with concave polygons, and tables and sweeps whose columns or units are now in doubt."""
    run, data = stored / "meshes", stored / "files"
    for name, expected in json.loads((stored / "meshes.json").read_text()).items():
        found = pcnn_triton.Predictor(run, "cpu")(data / "a" / name)
        assert found.probabilities["a"] == pytest.approx(expected, abs=1e-4)
    scores = console.json("eval", run, data)
    assert (scores["split"], scores["shapes"]) == ("validation", 4)
    (data / "a" / "unread.glb").write_bytes(b"glTF")
    console("train", "classify", data, "--out", run, "--resume", "--cpu")
    assert "--columns" in console.refusal("predict", run, data / "a" / "sorted.xyz")


def test_a_format_1_run_knows_its_shapes_only_while_its_data_is_there(stored, console):
    run, grown = stored / "segment", stored / "grown.npz"
    with np.load(stored / "shapes.npz") as old:
        arrays = {name: np.concatenate([old[name][:1], old[name]]) for name in old}
    arrays["points"][0] *= [1, 2, 3]
    np.savez(grown, **arrays)
    assert console.json("eval", run, grown)["shapes"] == 3
    (stored / "shapes.npz").unlink()
    assert "--split train" in console.refusal("eval", run, grown)
    assert console.json("eval", run, grown, "--split", "train")["shapes"] == 11


@pytest.mark.parametrize("name", ["weights.safetensors", "checkpoint.safetensors"])
def test_damage_is_found_in_format_1_which_has_no_checksums(stored, console, name):
    run = stored / "classify"
    (run / name).write_bytes(second_half_zeroed((run / name).read_bytes()))
    message = console.refusal("train", "classify", stored / "shapes.npz", "--out", run, "--resume")
    assert f"{name} is damaged" in message


def test_format_1_keeps_what_it_took_from_the_names_of_classes():
    config = read_task(RunFolder(ROOT / "results" / "normals-second")).config
    assert config.open_classes == ("landscape", "scanned landscape")
    assert config.scanned_classes == ("scanned object", "scanned landscape")
