"""The files of a run. Each is replaced whole, and the checkpoint alone is enough to write the others again."""

import csv
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from pcnn_triton import io, pictures
from pcnn_triton.errors import InputError
from pcnn_triton.io.replacing import leftovers
from pcnn_triton.training.config import Config
from pcnn_triton.training.task import Task
from pcnn_triton.training.tasks import TASKS


class Checkpoint(NamedTuple):
    states: dict[str, dict[str, Tensor]]
    progress: dict[str, Any]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.json"
        self.weights = self.path / "weights.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.csv"
        self.curves = self.path / "curves.png"
        self.confusion = self.path / "confusion.png"
        # The config is last, so that a deletion which is cut short never leaves weights without it.
        self._files = self.weights, self.checkpoint, self.metrics, self.curves, self.confusion, self.config

    def existing(self) -> list[Path]:
        return [file for file in self._files if file.exists()]

    def remove_leftovers(self) -> None:
        """Half-written files from a kill during a save."""
        for file in self._files:
            for partial in leftovers(file):
                partial.unlink()

    def write_config(self, config: Config) -> None:
        with io.atomic(self.config) as temporary:
            temporary.write_text(config.to_json(), encoding="utf-8")

    def read_task(self) -> Task:
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}")
        try:
            config = Config.from_json(self.config.read_text(encoding="utf-8"))
            if config.task not in TASKS or config.network not in TASKS[config.task].networks:
                raise ValueError(f"this version has no {config.task} network {config.network!r}")
            return TASKS[config.task](config)
        except (ValueError, KeyError, TypeError) as error:
            cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
            raise InputError(f"cannot use {self.config}: {cause}") from error

    def read_model(self, task: Task) -> tuple[nn.Module, int]:
        """The model in eval mode, and how many epochs it has had."""
        if not self.weights.is_file():
            raise InputError(f"{self.path} has no {self.weights.name} yet: finish an epoch with pcnn train --resume")
        tensors, progress = _read(self.weights)
        try:
            model = task.build()
            model.load_state_dict(tensors)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{self.weights} does not fit {self.config.name}: {str(error)[:200]}") from error
        return model.eval(), progress.get("epoch", task.config.schedule.epochs)

    def start_model(self, task: Task) -> nn.Module:
        """This run's model, for a new run of `task` to begin with."""
        own = self.read_task()
        for name in ("network", "options") + (() if task.name == "normals" else ("classes", "parts")):
            if getattr(own.config, name) != getattr(task.config, name):
                raise InputError(
                    f"cannot start from {self.path} (preset {own.config.preset}): its {name} and the new run's differ"
                )
        return self.read_model(own)[0].train()

    def write_results(self, model: nn.Module, rows: list[dict[str, float]]) -> None:
        _write(self.weights, model.state_dict(), {"epoch": len(rows)})
        with io.atomic(self.metrics) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows({name: f"{value:.7g}" for name, value in row.items()} for row in rows)
        pictures.draw_curves(self.curves, rows)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        states = checkpoint.states.items()
        tensors = {f"{owner}/{name}": value for owner, state in states for name, value in state.items()}
        _write(self.checkpoint, tensors, checkpoint.progress)

    def read_checkpoint(self) -> Checkpoint | None:
        if not self.checkpoint.exists():
            return None
        tensors, progress = _read(self.checkpoint)
        states: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            owner, _, name = key.partition("/")
            states.setdefault(owner, {})[name] = value
        return Checkpoint(states, progress)


def _write(path: Path, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
    from safetensors.torch import save

    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    with io.atomic(path) as temporary:
        temporary.write_bytes(save(contiguous, {"progress": json.dumps(progress)}))


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            # Copies, so that the file can be replaced while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads((file.metadata() or {}).get("progress", "{}"))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
