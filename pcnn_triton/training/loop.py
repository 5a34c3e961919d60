"""The training loop. Every random choice follows from the seed and the step, so a resumed run is the same run."""

import contextlib
import copy
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor

from pcnn_triton.errors import InputError
from pcnn_triton.models.inputs import Inputs
from pcnn_triton.training.hardware import default_device
from pcnn_triton.training.optimiser import Optimiser
from pcnn_triton.training.run_folder import Checkpoint, RunFolder
from pcnn_triton.training.task import Report, TrainingSet
from pcnn_triton.training.tasks import read_task

_SAVE_SECONDS = 60
_REPORT_SECONDS = 5  # between saves of the weights, metrics and curves, which would slow very short epochs
_NOTED_EPOCHS = 100
_BATCH_STREAM = 1  # of random numbers


def start_accelerator(cpu: bool = False) -> Accelerator:
    """Joins the other processes, if a launcher started several."""
    return Accelerator(cpu=cpu or default_device().type == "cpu", mixed_precision="no")


class Trainer:
    """Continues from the folder's checkpoint, if it has one. A batch is divided among the processes."""

    def __init__(self, data: TrainingSet, accelerator: Accelerator, bfloat16: bool) -> None:
        task, folder, schedule = data.task, data.task.folder, data.task.config.schedule
        self._data, self._task, self._config, self._folder = data, task, task.config, folder
        self._accelerator, self._bfloat16 = accelerator, bfloat16
        self._share = slice(accelerator.process_index, None, accelerator.num_processes)
        self.steps = schedule.epochs * data.epoch_steps
        self.step, self.seconds = 0, 0.0
        self.rows: list[dict[str, float]] = []
        self._loss_sum = torch.zeros((), device=accelerator.device)

        torch.manual_seed(self._config.seed)
        checkpoint, start = folder.read_checkpoint(), self._config.start_from
        model = task.build_from(read_task(RunFolder(start))) if start and not checkpoint else task.build()
        self._model = model.to(accelerator.device)
        self.average = copy.deepcopy(self._model).eval().requires_grad_(False)
        for inputs in self._model.modules():
            if isinstance(inputs, Inputs):
                inputs.check = False  # the data was checked when it was loaded, and a check waits for the GPU
        self._optimiser = Optimiser(self._model, schedule, self.steps)
        self._stateful: dict[str, Any] = {"model": self._model, "average": self.average, "optimiser": self._optimiser}
        if checkpoint:
            self._restore(checkpoint)
        norms = (module for module in self._model.modules() if isinstance(module, torch.nn.BatchNorm1d))
        self._norms = [(norm, norm.momentum) for norm in norms if norm.momentum is not None]
        self._replica = accelerator.prepare(self._model)
        self._averaged, self._current = (list(model.state_dict().values()) for model in (self.average, self._model))
        self._saved_at = -math.inf

    def run(self, report: Report) -> None:
        """Ctrl-C or a termination signal finishes the step, saves, and raises KeyboardInterrupt."""
        self._saved_at = time.monotonic()
        began = self._saved_at - self.seconds
        with _deferred_stop() as stop:
            while self.step < self.steps and not self._is_any_stopping(stop):
                self.train_step()
                self.step += 1
                report.progress(self.step, self.steps)
                is_epoch_over = self.step % self._data.epoch_steps == 0
                scores = self._epoch_scores() if is_epoch_over else {}
                now = time.monotonic()
                self.seconds = now - began
                if is_epoch_over:
                    self.rows.append({"epoch": len(self.rows) + 1, "seconds": round(self.seconds, 1)} | scores)
                    self._note_epoch(report)
                wait = _SAVE_SECONDS if not is_epoch_over else _REPORT_SECONDS if len(self.rows) > 1 else 0
                if now - self._saved_at >= wait and self.step < self.steps:
                    self._save()
            self._save()
        if self.step < self.steps:
            raise KeyboardInterrupt

    def next_batch(self) -> Any:
        random = np.random.default_rng([self._config.seed, _BATCH_STREAM, self.step, self._share.start])
        torch.manual_seed(random.integers(2**62))
        return self._data.batch(self.step, self._share, random)

    def _is_any_stopping(self, stop: threading.Event) -> bool:
        """A signal reaches the processes at different moments, and they must all stop at the same step."""
        if self._accelerator.num_processes == 1:
            return stop.is_set()
        return bool(self._accelerator.reduce(self._loss_sum.new_tensor(stop.is_set()), "sum"))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._accelerator.device.type, torch.bfloat16, enabled=self._bfloat16)

    def train_step(self) -> None:
        batch = self.next_batch().to(self._accelerator.device)
        for norm, momentum in self._norms:  # so that a very short run does not keep the initial statistics
            norm.momentum = max(momentum, 1 / (self.step + 1))
        with self._autocast():
            outputs = self._task.outputs(self._replica, batch)
        loss = self._task.loss(outputs, batch)
        self._accelerator.backward(loss)
        self._optimiser.step(self.step)
        self._loss_sum += loss.detach()
        # Early on, the average is over a share of the steps so far.
        horizon = min(self._config.schedule.averaging * self.steps, self.step / 4)
        _move_average(self._averaged, self._current, 1 / max(horizon, 1))

    def _epoch_scores(self) -> dict[str, float]:
        loss = float(self._accelerator.reduce(self._loss_sum, "mean")) / self._data.epoch_steps
        self._require_finite(loss)
        self._loss_sum.zero_()
        scores = {"learning_rate": self._optimiser.rate(self.step - 1), "training_loss": loss}
        with self._autocast():
            records = gather_object(self._data.validate(self.average, self._share))
        curves = self._data.curves(records) if records else {}
        return scores | {f"validation_{name}": value for name, value in curves.items()}

    def _note_epoch(self, report: Report) -> None:
        row, epochs = self.rows[-1], self._config.schedule.epochs
        if (epochs - row["epoch"]) % math.ceil(epochs / _NOTED_EPOCHS) == 0:
            scores = [f"{name.removeprefix('validation_')} {row[name]:.4f}" for name in row if "validation_" in name]
            held_out = f"; validation {', '.join(scores).replace('_', ' ')}" if scores else ""
            report.note(
                f"epoch {row['epoch']}/{epochs}, {self.seconds:.0f} s: loss {row['training_loss']:.4f}{held_out}"
            )

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError(f"training diverged by step {self.step}: start again with a lower --learning-rate")

    def _save(self) -> None:
        self._require_finite(float(self._loss_sum))
        if self._accelerator.is_main_process:
            progress = {"step": self.step, "seconds": self.seconds, "loss": float(self._loss_sum), "rows": self.rows}
            states = {name: part.state_dict() for name, part in self._stateful.items()}
            self._folder.write_checkpoint(Checkpoint(states, progress))
            if self.rows:
                self._folder.write_results(self.average, self.rows)
        self._saved_at = time.monotonic()

    def _restore(self, checkpoint: Checkpoint) -> None:
        try:
            for name, part in self._stateful.items():
                part.load_state_dict(checkpoint.states.get(name, {}))
            self.step, self.seconds, self.rows = (checkpoint.progress[name] for name in ("step", "seconds", "rows"))
            self._loss_sum.fill_(checkpoint.progress["loss"])
        except (KeyError, RuntimeError, ValueError) as error:
            raise InputError(f"{self._folder.checkpoint} does not belong to {self._folder.config}") from error


def _move_average(averaged: list[Tensor], current: list[Tensor], share: float) -> None:
    pairs = [pair for pair in zip(averaged, current, strict=True) if pair[0].is_floating_point()]
    torch._foreach_lerp_([old for old, _ in pairs], [new for _, new in pairs], share)


@contextlib.contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, lambda *_: stop.set()) for number in signals]
    try:
        yield stop
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)
