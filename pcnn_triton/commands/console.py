"""What the commands share: messages and progress on standard error, so that standard output is only results."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from pcnn_triton import datasets, io
from pcnn_triton.errors import InputError, require


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(label: str, shown: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yields `update(done, total)` for a bar with the time left. Only a terminal gets the bar."""
    bars = require("rich.progress")
    console = require("rich.console").Console(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
    columns_with_time = *columns, bars.TimeRemainingColumn(), bars.TextColumn("left")
    options: dict[str, Any] = {"transient": True, "refresh_per_second": 2, "redirect_stdout": sys.stdout.isatty()}
    with bars.Progress(
        *columns_with_time, console=console, disable=not (shown and console.is_terminal), **options
    ) as bar:
        task = bar.add_task(label, total=None)

        def update(done: float, total: float) -> None:
            if bar.tasks[0].total is None:  # work done before a resume must not count towards the speed
                bar.reset(task, total=total, completed=done)
            bar.update(task, completed=done, total=total)

        yield update


def choose_device(name: str | None) -> torch.device:
    """The named device, or the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # a CPU build asserts when asked for CUDA
        raise InputError(f"cannot use the device {name!r}: {error}") from error


def read_file(path: Path, columns: Sequence[str] | None = None) -> io.PointFile:
    file = io.read(path, columns=columns)
    if missing := int((~file.finite).sum()):
        note(f"{path}: {missing:,} of {len(file.points):,} rows are not finite, and are left out of the computation")
    return file


def write_file(path: Path, file: io.PointFile, overwrite: bool = False) -> None:
    io.write(path, file, overwrite=overwrite)
    if file.faces is not None and path.suffix.lower() not in (".ply", ".npz"):
        note(f"{path} has no faces: only PLY and NPZ hold them")
    if file.las_header is not None and path.suffix.lower() not in (".las", ".laz"):
        note(f"{path} names no coordinate system: only LAS and LAZ hold one")


def load_data(
    path: Path, max_points: int, per_point: str | None, splits: tuple[str, ...], shown: bool = True
) -> datasets.Dataset:
    with progress("Reading", shown) as update:
        return datasets.load(path, max_points=max_points, per_point=per_point, splits=splits, progress=update)
