"""Stopping and continuing a run, and several processes."""

import errno
import os
import signal
from pathlib import Path

import pytest
import torch

import pcnn_triton
from pcnn_triton import io
from tests.support.folders import launch_two, pcnn, results, second_half_zeroed, write_balls, write_classes

pytestmark = pytest.mark.usefixtures("quick_training")
loop = pytest.importorskip("pcnn_triton.training.loop", exc_type=ModuleNotFoundError)


@pytest.fixture
def train(tmp_path):
    """The arguments for three epochs of two steps."""
    data = write_classes(tmp_path / "data", (("train", 6),))
    return lambda out: ("train", "classify", data, "--out", tmp_path / out, "--epochs", 3, "--batch-size", 4, "--cpu")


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


def test_resuming_refuses_other_normals_and_damaged_files(tmp_path, console):
    data, run = write_balls(tmp_path / "data"), tmp_path / "run"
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
def test_a_full_disk_names_the_file(train, tmp_path, console, monkeypatch, method, name):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, method, fail)
    message = console.refusal(*train("run"))
    assert str(tmp_path / "run" / name) in message and os.strerror(errno.ENOSPC) in message
    monkeypatch.undo()
    assert pcnn(*train("run"), "--resume") == pcnn("eval", tmp_path / "run", tmp_path / "data", "--json") == 0


@pytest.mark.filterwarnings("ignore:.*is unfinished")
def test_two_processes_train_one_model_and_stop_together(train, tmp_path):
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
from tests.support.folders import tiny_presets
with tiny_presets():
    sys.exit(pcnn_triton_cli.main() != 130)
""")
    log = launch_two(script, *train("run")).stderr
    assert "on 2 × cpu" in log and log.count("epoch 2/3") == 1 and "Saved at step 5 of 6" in log
    (first, points), (second, other_points) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(points) < 3 * 64 and not torch.equal(points, other_points)
    torch.testing.assert_close(list(pcnn_triton.Predictor(tmp_path / "run", "cpu").model.parameters()), first)


def test_two_processes_with_different_clocks_agree_on_a_timed_run(tmp_path):
    data, script = write_classes(tmp_path / "data", (("train", 6),)), tmp_path / "rank.py"
    script.write_text(f"""
import itertools, os, sys, types, torch, pcnn_triton_cli
from pcnn_triton.training import loop
rank = int(os.environ["RANK"])
loop.time = types.SimpleNamespace(monotonic=itertools.count(0, 2 + 5 * rank).__next__)
run = loop.Trainer.run
def run_and_tell(trainer, report):
    run(trainer, report)
    torch.save([trainer.rows, list(trainer.average.parameters())], os.path.join({str(tmp_path)!r}, f"{{rank}}.pt"))
loop.Trainer.run = run_and_tell
from tests.support.folders import tiny_presets
with tiny_presets():
    sys.exit(pcnn_triton_cli.main())
""")
    launch_two(script, "train", "classify", data, "--out", tmp_path / "run", "--minutes", 1, "--batch-size", 4, "--cpu")
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first[0][-1]["step"] > 20 and 54 <= first[0][-1]["seconds"] <= 60
