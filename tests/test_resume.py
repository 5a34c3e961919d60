"""Stopping and continuing a run, several processes, and run folders of released formats."""

import json
import os
import shutil
import signal
import socket

import pytest
import torch

import pcnn_triton
from pcnn_triton.training import loop
from pcnn_triton.training.run_folder import RunFolder
from tests.support.compare import ROOT
from tests.support.folders import pcnn, write_classes
from tests.support.subprocesses import run_python

pytest.importorskip("accelerate")


@pytest.fixture
def train(tmp_path):
    """The arguments for three epochs of two steps."""
    data = write_classes(tmp_path / "data", (("train", 6),))
    return lambda out: ("train", "classify", data, "--out", tmp_path / out, "--epochs", 3, "--batch-size", 4, "--cpu")


def results(run):
    checkpoint = RunFolder(run).read_checkpoint()
    return checkpoint.states, [row | {"seconds": 0} for row in checkpoint.progress["rows"]]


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

    script = """
import os, pathlib, sys, pcnn_triton_cli
write = pathlib.Path.write_bytes
def die_halfway(path, data):
    write(path, data[: len(data) // 2])
    os._exit(9)
pathlib.Path.write_bytes = die_halfway
pcnn_triton_cli.main(sys.argv[1:])
"""
    assert run_python("-c", script, *train("cut"), "--resume", check=False).returncode == 9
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
step = loop.Trainer.train_step
def step_and_stop_one(trainer):
    step(trainer)
    if trainer.step == 4 and os.environ["RANK"] == "1":
        signal.raise_signal(signal.SIGINT)
loop.Trainer.train_step = step_and_stop_one
sys.exit(pcnn_triton_cli.main() != 130)
""")
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port
    log = run_python(*launcher, script, *train("run")).stderr
    assert "on 2 × cpu" in log and log.count("epoch 2/3") == 1 and "Saved at step 5 of 6" in log
    (first, points), (second, other_points) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(points) < 3 * 64 and not torch.equal(points, other_points)
    torch.testing.assert_close(list(pcnn_triton.Predictor(tmp_path / "run", "cpu").model.parameters()), first)


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_format_1_runs_still_predict_and_resume(task, tmp_path):
    """Written by the first release of the format, with tiny networks, and stopped early. Never regenerate them."""
    stored = shutil.copytree(ROOT / "tests" / "runs" / "format1", tmp_path / "stored")
    expected = json.loads((stored / "expected.json").read_text())[task]
    found = pcnn_triton.Predictor(stored / task, "cpu")(expected["points"], category=expected.get("category"))
    if task == "classify":
        assert found.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
    else:
        assert found.parts.tolist() == expected["parts"]
    assert pcnn("train", task, stored / "shapes.npz", "--out", stored / task, "--resume", "--cpu") == 0
    assert [row["epoch"] for row in results(stored / task)[1]] == list(range(1, 21))
