"""What the commands share: messages and progress on standard error, so that standard output is only results."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from pcnn_triton import io
from pcnn_triton.errors import InputError
from pcnn_triton.training.hardware import default_device


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(label: str, shown: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yields `update(done, total)` for a bar with the time left. Only a terminal gets the bar."""
    from rich import progress as bars  # `pcnn check` needs no extra
    from rich.console import Console

    console = Console(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
    columns_with_time = *columns, bars.TimeRemainingColumn(), bars.TextColumn("left")
    options: dict[str, Any] = {"transient": True, "refresh_per_second": 2, "redirect_stdout": sys.stdout.isatty()}
    with bars.Progress(
        *columns_with_time, console=console, disable=not (shown and console.is_terminal), **options
    ) as bar:
        task = bar.add_task(label, total=None)

        def update(done: float, total: float) -> None:
            if bar.tasks[0].total is None:  # work done before a resume must not count towards the speed
                bar.reset(task, total=total, completed=int(done))
            bar.update(task, completed=done, total=total)

        yield update


def choose_device(name: str | None) -> torch.device:
    """The named device, or the GPU if there is one."""
    if name is None:
        return default_device()
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # a CPU build asserts when asked for CUDA
        raise InputError(f"cannot use the device {name!r}: {error}") from error


def read_file(path: Path, columns: Sequence[str] | None = None) -> io.PointFile:
    file = io.read(path, columns=columns)
    if missing := int((~file.finite).sum()):
        note(f"{path}: {missing:,} of {len(file.points):,} rows are not finite, and are left out of the computation")
    return file
