"""`pcnn train`."""

import contextlib
import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pcnn_triton import datasets
from pcnn_triton.commands import console
from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.errors import InputError, require
from pcnn_triton.io.failures import blaming
from pcnn_triton.training import footprint, format1, loop, planning, splitting
from pcnn_triton.training.config import Config
from pcnn_triton.training.precision import is_bfloat16_faster
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.tasks import TASKS
from pcnn_triton.training.tasks.task import Task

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
    kind = TASKS[task]
    bfloat16 = is_bfloat16_faster(accelerator.device) if precision == "auto" else precision == "bfloat16"
    with accelerator.local_main_process_first():  # the others then find the cache
        if stored is None:
            config, training, validation, history = _begin(kind, data, out, choices, is_main)
        else:
            config, (training, validation) = stored, _continue(kind, data, folder, stored, choices, is_main)
            history = splitting.History(is_complete=config.start_from is None).after(training, validation)
    if config.schedule.batch_size < 2 * accelerator.num_processes:
        raise InputError(f"--batch-size must be at least {2 * accelerator.num_processes}: two shapes for each process")
    if accelerator.device.type == "cpu":
        footprint.check_step(kind(config), training, config.schedule.batch_size, bfloat16)

    accelerator.wait_for_everyone()
    with _claimed(folder) if is_main else contextlib.nullcontext():
        if is_main and stored is None:
            _stored_config(folder, task, resume, overwrite)  # reading the data may have taken minutes
            for file in folder.existing():
                file.unlink()
            folder.write_config(config)
        if is_main and config.format > 1 and not folder.history.exists():  # a kill may have come between the two
            folder.write_history(history)
        accelerator.wait_for_everyone()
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


def _load(kind: type[Task], path: Path, choices: planning.Choices, is_main: bool) -> Dataset:
    with console.progress("Reading", is_main) as update:
        found = datasets.load(
            path,
            max_points=choices.points_to_load(kind),
            per_point=kind.per_point,
            label=choices.label,
            columns=choices.columns,
            units=choices.units,
            splits=("train", "validation"),
            progress=update,
        )
    if is_main:
        console.note_label(found.label)
    return planning.without_unlabelled(found, str(path))


def _begin(
    kind: type[Task], path: Path, out: Path, choices: planning.Choices, is_main: bool
) -> tuple[Config, Shapes, Shapes | None, splitting.History]:
    """Everything is refused here, before an earlier run is replaced."""
    parent = RunFolder(choices.start_from) if choices.start_from else None
    if parent and parent.path.resolve() == out.resolve():
        raise InputError("--start-from must be another folder than --out; --resume continues a run")
    start, earlier = parent.read_task().config if parent else None, splitting.History()
    found = _load(kind, path, choices, is_main)
    if parent and start:
        earlier = format1.history_of(parent, start, path).history
        if start.task == kind.name != "normals":
            for shapes in filter(None, (found.train, found.validation)):
                planning.require_trained(found.classes, shapes.labels, start, str(path))
            found = planning.with_classes_of(start, found)
        if not earlier.is_complete and found.validation is None and is_main:
            console.note(f"No shapes are held out, since {parent.path} has no record of those that it was trained on.")
    training, validation = splitting.split(found, str(path), choices.validation, earlier)
    config = planning.plan(kind, found, str(path), training, validation, choices, start)
    if parent:
        parent.start_model(kind(config))
    return config, training, validation, earlier.after(training, validation)


def _continue(
    kind: type[Task], path: Path, folder: RunFolder, config: Config, choices: planning.Choices, is_main: bool
) -> tuple[Shapes, Shapes | None]:
    if folder.weights.exists():
        try:
            folder.read_model(kind(config))
        except InputError as error:
            raise InputError(f"{error}; delete it, and --resume writes it again from the checkpoint") from error
    if config.format == 1:
        old = format1.load(path, config)
        splits = old and (old.training, old.validation)
    else:
        found = planning.with_classes_of(config, _load(kind, path, planning.Choices.of(config), is_main))
        earlier = folder.read_history() or splitting.History()
        splits = splitting.split(found, str(path), config.source.validation_share, earlier)
        splits = splits if splitting.digest(*splits) == config.source.digest else None
    if not splits:
        raise InputError(
            f"{path} does not hold the shapes that {folder.path} was started on, from {config.source.path}"
        )
    _check_unchanged(folder.path, config, choices.within(*splits))
    return splits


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
    with blaming(folder.path, "written"):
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
    console.note(
        f"Vertical axis (--up): {config.preprocessing.up or 'unknown'}. Turns (--turn): {config.augmentation.turn}."
    )
    if trainer.step:
        console.note(f"Resuming at step {trainer.step:,} of {trainer.steps:,}.")


def _report(row: dict[str, float], epochs: int) -> None:
    if (epochs - row["epoch"]) % math.ceil(epochs / _REPORTED_EPOCHS):
        return
    scores = [f"{name.removeprefix('validation_')} {value:.4f}" for name, value in row.items() if "validation_" in name]
    held_out = f"; validation {', '.join(scores).replace('_', ' ')}" if scores else ""
    console.note(f"epoch {row['epoch']}/{epochs}, {row['seconds']:.0f} s: loss {row['training_loss']:.4f}{held_out}")
