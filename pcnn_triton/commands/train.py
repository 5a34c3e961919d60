"""`pcnn train`."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import matplotlib  # noqa: F401  # if it is missing, say so before the training

from pcnn_triton.commands import console
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import blaming
from pcnn_triton.training import loop
from pcnn_triton.training.config import Options
from pcnn_triton.training.hardware import is_bfloat16_faster
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.task import Report, Task, TrainingSet, counted
from pcnn_triton.training.tasks import find_task, read_task


def run(
    task: str,
    data: Path,
    out: Path,
    resume: bool = False,
    overwrite: bool = False,
    cpu: bool = False,
    precision: str = "auto",
    **options: Any,
) -> None:
    accelerator, folder = loop.start_accelerator(cpu), RunFolder(out)
    is_main, processes, device = accelerator.is_main_process, accelerator.num_processes, accelerator.device
    note = console.note if is_main else Report().note
    if out.resolve() == data.resolve():
        raise InputError("--out must not be the data's own folder, where a run's files would be taken for shapes")
    stored = _stored_task(folder, task, resume, overwrite)
    # One process reads first, and the others then find the cache.
    with accelerator.local_main_process_first(), console.progress("Reading", is_main) as update:
        report = Report(note, update)
        training = stored.resume(data, options, report) if stored else _begin(task, data, folder, options, report)
    config = training.task.config
    is_faster = is_bfloat16_faster(device) and (device.type != "cpu" or training.task.gains_from_cpu_bfloat16)
    bfloat16 = is_faster if precision == "auto" else precision == "bfloat16"
    training.check_step(processes, device, bfloat16)

    accelerator.wait_for_everyone()
    with _claimed(folder) if is_main else contextlib.nullcontext():
        if is_main and not stored:
            _stored_task(folder, task, resume, overwrite)  # reading the data may have taken minutes
            for file in folder.existing():
                file.unlink()
            folder.write_config(config)
        if is_main:
            training.store()
        accelerator.wait_for_everyone()
        trainer = loop.Trainer(training, accelerator, bfloat16)
        size = f"{sum(parameter.numel() for parameter in trainer.average.parameters()) / 1e6:.2f} M parameters"
        machine = f"{'bfloat16' if bfloat16 else 'float32'}, on {processes} × {device.type}"
        note(f"{training.description}\nPreset {config.preset}: {size}, {machine}.")
        if trainer.step:
            note(f"Resuming at {trainer.place}.")
        try:
            with console.progress("Training", is_main) as update:
                trainer.run(Report(note, update))
            if is_main:
                with console.progress("Finishing") as update:
                    training.finish(trainer.average, Report(note, update))
        except KeyboardInterrupt:
            again = shlex.join(["pcnn", "train", task, str(data), "--out", str(out), "--resume"])
            again += (" --cpu" if cpu else "") + ("" if precision == "auto" else f" --precision {precision}")
            again = again if processes == 1 else "the same launch, with --resume"
            note(f"Saved at {trainer.place}. To continue: {again}")
            raise
    spent = f"{trainer.seconds / 60:.1f} minutes and {counted(trainer.step, 'step')}"
    note(f"The run is in {out}. Its training took {spent}.")
    accelerator.end_training()


def _begin(name: str, data: Path, folder: RunFolder, options: Options, report: Report) -> TrainingSet:
    """Everything is refused here, before an earlier run is replaced."""
    kind, preset = find_task(name, options.get("preset"))
    start = read_task(RunFolder(options["start_from"])) if options.get("start_from") else None
    if start and start.folder.path.resolve() == folder.path.resolve():
        raise InputError("--start-from must be another folder than --out; --resume continues a run")
    if start and not isinstance(start, kind):
        raise InputError(
            f"cannot start from {start.folder.path}: its task is {start.name}, with preset {start.config.preset}"
        )
    training = kind.begin(data, folder, options | {"preset": preset}, start, report)
    if start:
        training.task.build_from(start)
    return training


def _stored_task(folder: RunFolder, name: str, resume: bool, overwrite: bool) -> Task | None:
    """The run to continue, or None to begin."""
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"--out must be a folder, and {folder.path} is a file")
    existing = folder.existing()
    if overwrite or not existing:
        return None
    if not resume:
        raise InputError(f"{existing[-1]} exists: add --resume to continue that run, or --overwrite to replace it")
    task = read_task(folder)
    if folder.weights in existing and folder.checkpoint not in existing:
        raise InputError(f"cannot resume {folder.path}: it has weights but no {folder.checkpoint.name}")
    if task.name != name:
        raise InputError(f"{folder.path} was started with task {task.name}, and cannot resume with {name}")
    if folder.weights in existing:
        try:
            folder.read_model(task.build)
        except InputError as error:
            raise InputError(f"{error}; delete it, and --resume writes it again from the checkpoint") from error
    return task


@contextlib.contextmanager
def _claimed(folder: RunFolder) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    with blaming(folder.path, "written"):
        folder.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder.path / ".lock").acquire(timeout=0)
        except filelock.Timeout as error:
            raise InputError(f"another process is training in {folder.path}") from error
    with lock:
        folder.remove_leftovers()
        yield
