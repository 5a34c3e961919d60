"""Stopping and continuing a run, several processes, and run folders of released formats."""

import errno
import json
import os
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch

import pcnn_triton
from pcnn_triton import io
from pcnn_triton.training import loop
from pcnn_triton.training.config import Config
from pcnn_triton.training.run_folder import RunFolder
from tests.support.compare import ROOT
from tests.support.folders import Console, pcnn, quick_training, write_balls, write_classes  # noqa: F401
from tests.support.subprocesses import run_python

pytestmark = pytest.mark.usefixtures("quick_training")


@pytest.fixture
def train(tmp_path):
    """The arguments for three epochs of two steps."""
    data = write_classes(tmp_path / "data", (("train", 6),))
    return lambda out: ("train", "classify", data, "--out", tmp_path / out, "--epochs", 3, "--batch-size", 4, "--cpu")


def results(run):
    checkpoint = RunFolder(run).read_checkpoint()
    return checkpoint.states, [row | {"seconds": 0} for row in checkpoint.progress["rows"]]


def second_half_zeroed(contents):
    return contents[: len(contents) // 2].ljust(len(contents), b"\0")


def test_ctrl_c_and_a_kill_during_a_save_resume_to_the_same_bits(train, tmp_path, monkeypatch, capsys):
    assert pcnn(*train("whole")) == 0
    next_batch = loop.Trainer.next_batch

    def interrupted(trainer):
        if trainer.step == 2:
            signal.raise_signal(signal.SIGINT)
        return next_batch(trainer)

    monkeypatch.setattr(loop.Trainer, "next_batch", interrupted)
    assert pcnn(*train("cut")) == 130
    assert "Saved at step 3 of 6" in capsys.readouterr().err

    def die_halfway(path, data):
        with open(path, "wb") as file:
            file.write(data[: len(data) // 2])
        raise SystemExit

    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr(Path, "write_bytes", die_halfway)
        killed.setattr(Path, "unlink", lambda *_, **__: None)  # a killed process tidies nothing
        pcnn(*train("cut"), "--resume")
    assert list((tmp_path / "cut").glob(".*partial*"))

    with pytest.warns(UserWarning, match="unfinished: it has had only 1 of its 3 epochs"):
        pcnn_triton.Predictor(tmp_path / "cut")
    for index, file in enumerate(sorted((tmp_path / "data").glob("*/train/*"))):  # names mean nothing
        file.rename(file.with_stem(f"renamed {99 - index}"))
    assert pcnn(*train("cut")[:5], "--cpu", "--resume") == 0
    assert "Resuming at step 3" in capsys.readouterr().err
    torch.testing.assert_close(results(tmp_path / "cut"), results(tmp_path / "whole"), rtol=0, atol=0)
    assert not list((tmp_path / "cut").glob(".*partial*"))

    # A kill between the last checkpoint and the files made from it.
    (tmp_path / "cut" / "weights.safetensors").unlink()
    assert pcnn(*train("cut"), "--resume", "--points", 512) == 0  # more than the shapes have
    assert pcnn_triton.Predictor(tmp_path / "cut").epochs == 3


def test_overwriting_replaces_only_the_run_and_never_one_in_progress(train, tmp_path, capsys):
    filelock = pytest.importorskip("filelock")
    assert pcnn(*train("run"), "--epochs", 1, "--preset", "pointnet") == 0
    (tmp_path / "run" / "notes.txt").write_text("mine")
    with filelock.FileLock(tmp_path / "run" / ".lock"):
        assert pcnn(*train("run"), "--overwrite") == 2 and "another process" in capsys.readouterr().err
    assert pcnn_triton.Predictor(tmp_path / "run").config.network == "PointNet"
    assert pcnn(*train("run"), "--epochs", 1, "--overwrite", "--validation", 0) == 0
    assert pcnn_triton.Predictor(tmp_path / "run").config.source.training_shapes == 12
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


def test_resuming_refuses_other_normals_and_damaged_files(tmp_path, capsys):
    console, data, run = Console(capsys), write_balls(tmp_path / "data"), tmp_path / "run"
    train = "train", "normals", data, "--out", run, "--epochs", 1, "--batch-size", 8, "--points", 32, "--resume"
    console(*train)
    for name in ("weights.safetensors", "checkpoint.safetensors"):
        whole = (run / name).read_bytes()
        (run / name).write_bytes(second_half_zeroed(whole))
        assert f"{name} is damaged" in console.refusal(*train)
        (run / name).write_bytes(whole)
    console(*train)
    path = data / "planet" / "3.npz"
    file = io.read(path)
    io.write(path, io.PointFile(file.points, file.columns).with_normals(-file.normals), overwrite=True)
    assert "does not hold the shapes" in console.refusal(*train)


@pytest.mark.parametrize(("method", "name"), [("write_text", "config.json"), ("write_bytes", "shapes.safetensors")])
def test_a_full_disk_names_the_file(train, tmp_path, capsys, monkeypatch, method, name):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, method, fail)
    message = Console(capsys).refusal(*train("run"))
    assert str(tmp_path / "run" / name) in message and os.strerror(errno.ENOSPC) in message
    monkeypatch.undo()
    assert pcnn(*train("run"), "--resume") == pcnn("eval", tmp_path / "run", tmp_path / "data", "--json") == 0


@pytest.mark.filterwarnings("ignore:.*is unfinished")
def test_two_processes_train_one_model_and_stop_together(train, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if os.path.exists("/sys/class/net/lo") else "lo0")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = tmp_path / "rank.py"
    script.write_text(f"""
import os, signal, sys, torch, pcnn_triton_cli
from pcnn_triton.training import loop
save = loop.Trainer._save
def save_and_tell(trainer):
    state = [list(trainer.average.parameters()), trainer.next_batch().points]
    torch.save(state, os.path.join({str(tmp_path)!r}, os.environ["RANK"] + ".pt"))
    save(trainer)
loop.Trainer._save = save_and_tell
sys.modules["pcnn_triton.training.pictures"].draw_curves = lambda *_: None
step = loop.Trainer.train_step
def step_and_stop_one(trainer):
    step(trainer)
    if trainer.step == 4 and os.environ["RANK"] == "1":
        signal.raise_signal(signal.SIGINT)
loop.Trainer.train_step = step_and_stop_one
from tests.support.folders import tiny_presets
with tiny_presets():
    sys.exit(pcnn_triton_cli.main() != 130)
""")
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port
    log = run_python(*launcher, script, *train("run")).stderr
    assert "on 2 × cpu" in log and log.count("epoch 2/3") == 1 and "Saved at step 5 of 6" in log
    (first, points), (second, other_points) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(points) < 3 * 64 and not torch.equal(points, other_points)
    torch.testing.assert_close(list(pcnn_triton.Predictor(tmp_path / "run", "cpu").model.parameters()), first)


@pytest.fixture
def stored(request, tmp_path):
    """Written by the first release of each format, with tiny networks, and stopped early. Never regenerate them."""
    return shutil.copytree(ROOT / "tests" / "runs" / getattr(request, "param", "format1"), tmp_path / "stored")


@pytest.mark.parametrize("stored", ["format1", "format2"], indirect=True)
@pytest.mark.parametrize("task", ["classify", "segment"])
def test_stored_runs_still_predict_keep_their_split_and_resume(stored, task, capsys):
    console, expected = Console(capsys), json.loads((stored / "expected.json").read_text())[task]
    with pytest.warns(UserWarning, match="unfinished"):
        found = pcnn_triton.Predictor(stored / task, "cpu")(expected["points"], category=expected.get("category"))
    if task == "classify":
        assert found.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
    else:
        assert found.parts.tolist() == expected["parts"]
    scores = console.json("eval", stored / task, stored / "shapes.npz", "--device", "cpu")
    assert (scores["split"], scores["shapes"]) == ("validation", 2)
    assert scores["loss"] == pytest.approx(json.loads((stored / "losses.json").read_text())[task], rel=1e-3)
    console("train", task, stored / "shapes.npz", "--out", stored / task, "--resume", "--cpu")
    assert [row["epoch"] for row in results(stored / task)[1]] == list(range(1, 21))


def test_a_format_1_run_reads_its_files_as_it_did(stored, capsys):
    """They are meshes with concave polygons, and tables and sweeps whose columns or units are now in doubt."""
    console, run, data = Console(capsys), stored / "meshes", stored / "files"
    for name, expected in json.loads((stored / "meshes.json").read_text()).items():
        found = pcnn_triton.Predictor(run, "cpu")(data / "a" / name)
        assert found.probabilities["a"] == pytest.approx(expected, abs=1e-4)
    scores = console.json("eval", run, data)
    assert (scores["split"], scores["shapes"]) == ("validation", 4)
    (data / "a" / "unread.glb").write_bytes(b"glTF")
    console("train", "classify", data, "--out", run, "--resume", "--cpu")
    assert "--columns" in console.refusal("predict", run, data / "a" / "sorted.xyz")


def test_a_format_1_run_knows_its_shapes_only_while_its_data_is_there(stored, capsys):
    console, run, grown = Console(capsys), stored / "segment", stored / "grown.npz"
    with np.load(stored / "shapes.npz") as old:
        arrays = {name: np.concatenate([old[name][:1], old[name]]) for name in old}
    arrays["points"][0] *= [1, 2, 3]
    np.savez(grown, **arrays)
    assert console.json("eval", run, grown)["shapes"] == 3
    (stored / "shapes.npz").unlink()
    assert "--split train" in console.refusal("eval", run, grown)
    assert console.json("eval", run, grown, "--split", "train")["shapes"] == 11


@pytest.mark.parametrize("name", ["weights.safetensors", "checkpoint.safetensors"])
def test_damage_is_found_in_format_1_which_has_no_checksums(stored, capsys, name):
    run = stored / "classify"
    (run / name).write_bytes(second_half_zeroed((run / name).read_bytes()))
    message = Console(capsys).refusal("train", "classify", stored / "shapes.npz", "--out", run, "--resume")
    assert f"{name} is damaged" in message


def test_format_1_keeps_what_it_took_from_the_names_of_classes():
    config = Config.from_json((ROOT / "results" / "normals-second" / "config.json").read_text())
    assert config.open_classes == ("landscape", "scanned landscape")
    assert config.scanned_classes == ("scanned object", "scanned landscape")
