"""Each preset's training step and the share of it that goes on data; predictions; and whole commands."""

import pytest

from bench import inputs
from pcnn_triton import Predictor, io
from pcnn_triton.training.run_folder import RunFolder
from tests.support.subprocesses import run_python

on_cpu = pytest.mark.skipif(inputs.DEVICE.type != "cpu", reason="measured on the CPU")
_STEPS_BEFORE_REPLAY = 12


def new_trainer(task, preset, folder):
    pytest.importorskip("accelerate")
    from bench import trainers
    from pcnn_triton.training import loop

    trainer, config = trainers.new_trainer(task, preset, folder, loop.start_accelerator())
    RunFolder(folder).write_results(trainer.average, [{"epoch": 1, "training_loss": 0}])
    return trainer, config


@pytest.mark.parametrize("part", ["the whole step", "drawing the batch", "without a CUDA graph"])
@pytest.mark.parametrize(
    ("task", "preset"),
    [
        ("classify", "residual"),
        ("classify", "narrow"),
        ("classify", "paper"),
        ("classify", "pointnet"),
        ("segment", "residual"),
        ("segment", "paper"),
        ("normals", "pyramid"),
    ],
)
def test_step(measure, tmp_path, monkeypatch, task, preset, part):
    if part == "without a CUDA graph":
        if inputs.DEVICE.type == "cpu" or task == "normals":
            pytest.skip("the whole step has no graph either")
        monkeypatch.setattr("pcnn_triton.backends.can_capture", lambda _: False)
    trainer, config = new_trainer(task, preset, tmp_path)

    def step(_):
        trainer.next_batch() if part == "drawing the batch" else trainer.train_step()
        trainer.step += 1

    for _ in range(0 if inputs.DEVICE.type == "cpu" else _STEPS_BEFORE_REPLAY):
        step(None)
    measure("steps", f"{task}, {preset}, {config.schedule.batch_size} shapes", part, step)


@on_cpu
@pytest.mark.parametrize("count", [1024, 1_000_000])
@pytest.mark.parametrize("task", ["classify", "segment"])
def test_predict(measure, tmp_path, task, count):
    new_trainer(task, None, tmp_path)
    io.write(tmp_path / "scan.ply", inputs.sphere(count)[0].numpy())
    predictor, category = Predictor(tmp_path), "a" if task == "segment" else None
    measure(
        "predicting",
        task,
        f"a PLY file of {count:,} points",
        lambda _: predictor(tmp_path / "scan.ply", category=category),
    )


@on_cpu
@pytest.mark.parametrize("files", [0, 1, 100])
def test_command(measure, tmp_path, files):
    new_trainer("classify", None, tmp_path)
    io.write(tmp_path / "scan.ply", inputs.clouds(1, 1024)[0].numpy())
    arguments = ["predict", tmp_path, *[tmp_path / "scan.ply"] * files] if files else ["--help"]
    row = f"`pcnn predict`, {files} × 1,024 points" if files else "`pcnn --help`"
    measure(
        "commands", row, "time", lambda _: run_python("-c", "import pcnn_triton_cli as c; exit(c.main())", *arguments)
    )
