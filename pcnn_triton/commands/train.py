"""`pcnn train`."""

import contextlib
import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pcnn_triton.commands import console
from pcnn_triton.errors import InputError, require
from pcnn_triton.training import loop, planning
from pcnn_triton.training.config import Config
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.tasks import TASKS

_REPORTED_EPOCHS = 100


def run(
    task: str,
    data: Path,
    out: Path,
    resume: bool = False,
    overwrite: bool = False,
    cpu: bool = False,
    precision: str = "auto",
    **given: Any,
) -> None:
    """`given` are the fields of `planning.Choices`."""
    require("matplotlib")
    accelerator, folder, choices = loop.start_accelerator(cpu), RunFolder(out), planning.Choices(**given)
    is_main = accelerator.is_main_process
    if out.resolve() == data.resolve():
        raise InputError("--out must not be the data's own folder, where a run's files would be taken for shapes")
    stored = _stored_config(folder, task, resume, overwrite)
    settings = choices if stored is None else planning.Choices.of(stored)

    kind = TASKS[task]
    with accelerator.local_main_process_first():  # the others then find the cache
        found = console.load_data(data, settings.points_to_load(kind), kind.per_point, ("train", "validation"), is_main)
    training, validation = planning.split(found, str(data), settings.validation)
    config = stored or planning.plan(kind, found, str(data), training, validation, choices)
    if config.source.digest != planning.digest(training, validation):
        raise InputError(f"{data} does not hold the shapes that {out} was started on, from {config.source.path}")
    if stored:
        _check_unchanged(out, stored, choices.within(training))
    elif choices.start_from:  # refuse now, before an earlier run is replaced
        if choices.start_from.resolve() == out.resolve():
            raise InputError("--start-from must be another folder than --out; --resume continues a run")
        RunFolder(choices.start_from).start_model(kind(config))
    if config.schedule.batch_size < 2 * accelerator.num_processes:
        raise InputError(f"--batch-size must be at least {2 * accelerator.num_processes}: two shapes for each process")
    del found

    accelerator.wait_for_everyone()
    with _claimed(folder) if is_main else contextlib.nullcontext():
        if is_main and stored is None:
            _stored_config(folder, task, resume, overwrite)  # reading the data may have taken minutes
            for file in folder.existing():
                file.unlink()
            folder.write_config(config)
        accelerator.wait_for_everyone()
        bfloat16 = None if precision == "auto" else precision == "bfloat16"
        trainer = loop.Trainer(kind(config), training, validation, folder, accelerator, bfloat16)
        if is_main:
            _announce(config, trainer, accelerator)
        try:
            with console.progress("Training", is_main) as update:
                trainer.run(
                    lambda: update(trainer.step, trainer.steps),
                    lambda row: _report(row, config.schedule.epochs) if is_main else None,
                )
        except KeyboardInterrupt:
            if is_main:
                flags = ["--resume", *["--cpu"] * cpu, *["--precision", precision] * (precision != "auto")]
                again = shlex.join(["pcnn", "train", task, str(data), "--out", str(out), *flags])
                again = again if accelerator.num_processes == 1 else "the same launch, with --resume"
                console.note(f"Saved at step {trainer.step:,} of {trainer.steps:,}. To continue: {again}")
            raise
    if is_main:
        console.note(f"The run is in {out}. Its training took {trainer.seconds / 60:.1f} minutes.")
    accelerator.end_training()


def _stored_config(folder: RunFolder, task: str, resume: bool, overwrite: bool) -> Config | None:
    """The config to continue with, or None to begin."""
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"--out must be a folder, and {folder.path} is a file")
    existing = folder.existing()
    if overwrite or not existing:
        return None
    if not resume:
        raise InputError(f"{existing[-1]} exists: add --resume to continue that run, or --overwrite to replace it")
    config = folder.read_task().config
    if folder.weights in existing and folder.checkpoint not in existing:
        raise InputError(f"cannot resume {folder.path}: it has weights but no {folder.checkpoint.name}")
    if config.task != task:
        raise InputError(f"{folder.path} was started with task {config.task}, and cannot resume with {task}")
    return config


def _check_unchanged(out: Path, config: Config, choices: planning.Choices) -> None:
    before = planning.Choices.of(config).given()
    for name, value in choices.given().items():
        if value != before.get(name):
            setting = name.replace("_", " ")
            raise InputError(f"{out} was started with {setting} {before.get(name)}, and cannot resume with {value}")


@contextlib.contextmanager
def _claimed(folder: RunFolder) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    locks = require("filelock")
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = locks.FileLock(folder.path / ".lock").acquire(timeout=0)
    except locks.Timeout as error:
        raise InputError(f"another process is training in {folder.path}") from error
    with lock:
        folder.remove_leftovers()
        yield


def _announce(config: Config, trainer: loop.Trainer, accelerator: Any) -> None:
    source, parameters = config.source, sum(parameter.numel() for parameter in trainer.average.parameters())
    console.note(
        f"{source.training_shapes:,} training and {source.validation_shapes:,} validation shapes, "
        f"{config.preprocessing.points:,} points each. Preset {config.preset}: {parameters / 1e6:.2f} M parameters, "
        f"{'bfloat16' if trainer.bfloat16 else 'float32'}, on {accelerator.num_processes} × {accelerator.device.type}."
    )
    if trainer.step:
        console.note(f"Resuming at step {trainer.step:,} of {trainer.steps:,}.")


def _report(row: dict[str, float], epochs: int) -> None:
    if (epochs - row["epoch"]) % math.ceil(epochs / _REPORTED_EPOCHS):
        return
    scores = [f"{name.removeprefix('validation_')} {value:.4f}" for name, value in row.items() if "validation_" in name]
    held_out = f"; validation {', '.join(scores).replace('_', ' ')}" if scores else ""
    console.note(f"epoch {row['epoch']}/{epochs}, {row['seconds']:.0f} s: loss {row['training_loss']:.4f}{held_out}")
