"""The files of a run. Each is replaced whole, and the checkpoint alone is enough to write the others again."""

import contextlib
import csv
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pcnn_triton import io
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import blaming
from pcnn_triton.io.replacing import leftovers
from pcnn_triton.training import pictures
from pcnn_triton.training.config import Config

_LEAST_MATRIX = 64  # elements, from which all zeros cannot be chance


class Checkpoint(NamedTuple):
    states: dict[str, dict[str, Tensor]]
    progress: dict[str, Any]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.json"
        self.weights = self.path / "weights.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.history = self.path / "shapes.safetensors"
        self.calibration = self.path / "calibration.safetensors"
        self.metrics = self.path / "metrics.csv"
        self.curves = self.path / "curves.png"
        # The config is last, so that a deletion which is cut short never leaves weights without it.
        results = self.metrics, self.curves, self.path / "confusion.png", self.path / "views.png"
        self._files = self.calibration, self.weights, self.checkpoint, *results, self.history, self.config

    def existing(self) -> list[Path]:
        return [file for file in self._files if file.exists()]

    def remove_leftovers(self) -> None:
        """Half-written files from a kill during a save."""
        for file in self._files:
            for partial in leftovers(file):
                partial.unlink()

    def write_config(self, config: Config) -> None:
        with _replacing(self.config) as temporary:
            temporary.write_text(config.to_json(), encoding="utf-8")

    def read_model(self, build: Callable[[], nn.Module]) -> tuple[nn.Module, dict[str, Any]]:
        """The model in eval mode, and how far its training had come."""
        if not self.weights.is_file():
            raise InputError(f"{self.path} has no {self.weights.name} yet: continue it with pcnn train --resume")
        tensors, progress = read_tensors(self.weights)
        try:
            with torch.random.fork_rng(devices=[]), torch.device("cpu"):  # the initial weights are thrown away
                model = build()
            model.load_state_dict(tensors)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{self.weights} does not fit {self.config.name}: {str(error)[:200]}") from error
        return model.eval(), progress

    def write_results(self, model: nn.Module, rows: list[dict[str, float]], done: float = 1.0) -> None:
        """`done` is the share of its training that the model has had."""
        write_tensors(self.weights, model.state_dict(), {"epoch": rows[-1]["epoch"], "done": done})
        with _replacing(self.metrics) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows({name: f"{value:.7g}" for name, value in row.items()} for row in rows)
        pictures.draw_curves(self.curves, rows)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        states = checkpoint.states.items()
        tensors = {f"{owner}/{name}": value for owner, state in states for name, value in state.items()}
        write_tensors(self.checkpoint, tensors, checkpoint.progress)

    def read_checkpoint(self) -> Checkpoint | None:
        if not self.checkpoint.exists():
            return None
        tensors, progress = read_tensors(self.checkpoint)
        states: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            owner, _, name = key.partition("/")
            states.setdefault(owner, {})[name] = value
        return Checkpoint(states, progress)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    with blaming(path, "written"), io.atomic(path) as temporary:
        yield temporary


def write_tensors(path: Path, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
    on_host = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    contents = save(on_host, {"progress": json.dumps(progress), "checksum": checksum(on_host)})
    with _replacing(path) as temporary:
        temporary.write_bytes(contents)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            # Copies, so that the file can be replaced while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            notes = file.metadata() or {}
        progress = json.loads(notes.get("progress", "{}"))
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if "checksum" in notes and notes["checksum"] != checksum(tensors):
        raise InputError(f"{path} is damaged: its checksum is wrong")
    if "checksum" not in notes and progress.get("step") not in (0, 1) and (name := _find_ruined(tensors)):
        raise InputError(f"{path} is damaged: {name} is all zero or not finite")
    return tensors, progress


def checksum(tensors: dict[str, Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def _find_ruined(tensors: dict[str, Tensor]) -> str | None:
    """Format 1 has no checksum, but training leaves no matrix at zero."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all() or (tensor.ndim > 1 and tensor.numel() >= _LEAST_MATRIX and not tensor.any()):
            return name
    return None
