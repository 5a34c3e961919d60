"""The training loop. Every random choice follows from the seed and the step, and not from the clock."""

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

from pcnn_triton import backends
from pcnn_triton.errors import InputError
from pcnn_triton.models.inputs import Inputs
from pcnn_triton.training.hardware import default_device
from pcnn_triton.training.optimiser import Optimiser
from pcnn_triton.training.pacing import pace_of
from pcnn_triton.training.replay import Replayer
from pcnn_triton.training.run_folder import Checkpoint, RunFolder
from pcnn_triton.training.task import Report, TrainingSet
from pcnn_triton.training.tasks import read_task

_SAVE_SECONDS = 60
_NOTED_EPOCHS = 100
_NEARLY_DONE = 0.999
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
        self.step, self.seconds, self._is_over = 0, 0.0, False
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
        self._optimiser = Optimiser(self._model, schedule)
        self._stateful: dict[str, Any] = {"model": self._model, "average": self.average, "optimiser": self._optimiser}
        self._pace = pace_of(schedule, data.epoch_steps, checkpoint.progress.get("pace", {}) if checkpoint else {})
        if checkpoint:
            self._restore(checkpoint)
        norms = (module for module in self._model.modules() if isinstance(module, torch.nn.BatchNorm1d))
        self._norms = [(norm, norm.momentum) for norm in norms if norm.momentum is not None]
        self._replica = accelerator.prepare(self._model)
        self._replayer = Replayer(self._backpropagate, self._model)
        self._may_replay = accelerator.num_processes == 1 and backends.can_capture(accelerator.device)
        self._averaged, self._current = (list(model.state_dict().values()) for model in (self.average, self._model))
        self._saved_at, self._began = self.seconds, 0.0

    @property
    def place(self) -> str:
        """How far the run has come, in words."""
        if minutes := self._config.schedule.minutes:
            return f"step {self.step:,}, after {self.seconds / 60:.1f} of {minutes:g} minutes"
        return f"step {self.step:,} of {self._pace.steps:,}"

    def run(self, report: Report) -> None:
        """Ctrl-C or a termination signal finishes the step, saves, and raises KeyboardInterrupt."""
        self._began = time.monotonic() - self.seconds
        with _deferred_stop() as stop:
            is_stopping = False
            while not (self._is_over or is_stopping):
                began = self.seconds
                self.train_step()
                self.step += 1
                is_stopping = self._agree(stop)
                self._pace.stepped(self.seconds - began)
                self._is_over = self._left() < 1
                report.progress(self._done(), 1)
                if self._is_over or self._pace.is_validation_due(self.step, self.seconds):
                    self._validate(stop, report)
                elif self.seconds - self._saved_at > _SAVE_SECONDS:
                    self._save()
            self._save()
        if not self._is_over:
            raise KeyboardInterrupt

    def _left(self) -> float:
        return self._pace.left(self.step, self.seconds)

    def _done(self) -> float:
        return 1.0 if self._is_over else min(max(1 - self._left() / self._pace.steps, 0), _NEARLY_DONE)

    def next_batch(self) -> Any:
        random = np.random.default_rng([self._config.seed, _BATCH_STREAM, self.step, self._share.start])
        torch.manual_seed(random.integers(2**62))
        return self._data.batch(self.step, self._share, random)

    def _agree(self, stop: threading.Event) -> bool:
        """Takes the first process's time, and says if any has had a signal. All must do the same at every step."""
        self.seconds = time.monotonic() - self._began
        if self._accelerator.num_processes == 1:
            return stop.is_set()
        mine = [self.seconds if self._accelerator.is_main_process else 0, stop.is_set()]
        total = self._accelerator.reduce(self._loss_sum.new_tensor(mine, dtype=torch.float64), "sum")
        self.seconds, signals = total.tolist()
        return signals > 0

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._accelerator.device.type, torch.bfloat16, enabled=self._bfloat16)

    def train_step(self) -> None:
        batch = self.next_batch().to(self._accelerator.device)
        for norm, momentum in self._norms:  # so that a very short run does not keep the initial statistics
            norm.momentum = max(momentum, 1 / (self.step + 1))
        is_steady = all(norm.momentum == momentum for norm, momentum in self._norms)
        key = self._data.replay_key(batch) if self._may_replay and is_steady else None
        self._loss_sum += self._replayer.backpropagate(batch, key)
        self._optimiser.step(self.step, max(self._left(), 1), self._pace.steps)
        # Early on, the average is over a share of the steps so far.
        horizon = min(self._config.schedule.averaging * self._pace.steps, self.step / 4)
        _move_average(self._averaged, self._current, 1 / max(horizon, 1))

    def _backpropagate(self, batch: Any) -> Tensor:
        with self._autocast():
            outputs = self._task.outputs(self._replica, batch)
        loss = self._task.loss(outputs, batch)
        self._accelerator.backward(loss)
        return loss.detach()

    def _validate(self, stop: threading.Event, report: Report) -> None:
        began, epoch_steps = self.seconds, self._data.epoch_steps
        steps = self.step - (round(self.rows[-1]["epoch"] * epoch_steps) if self.rows else 0)
        loss = float(self._accelerator.reduce(self._loss_sum, "mean")) / steps
        self._require_finite(loss)
        self._loss_sum.zero_()
        with self._autocast():
            records = gather_object(self._data.validate(self.average, self._share))
        curves = self._data.curves(records) if records else {}
        self._agree(stop)
        row = {"epoch": self.step / epoch_steps} | ({} if self._config.schedule.epochs else {"step": self.step})
        row |= {"seconds": round(self.seconds, 1), "learning_rate": self._optimiser.rate, "training_loss": loss}
        self.rows.append(row | {f"validation_{name}": value for name, value in curves.items()})
        self._note(loss, curves, report)
        if not self._is_over:
            if len(self.rows) == 1 or self.seconds - self._saved_at >= self._pace.save_seconds:
                self._save()
                self._agree(stop)
            self._pace.validated(began, self.seconds)
            self._is_over = self._left() < 1

    def _note(self, loss: float, curves: dict[str, float], report: Report) -> None:
        epochs = self._config.schedule.epochs
        most = epochs or math.ceil((self._config.schedule.steps or 1) / self._data.epoch_steps)
        if (most - len(self.rows)) % math.ceil(most / _NOTED_EPOCHS) == 0:
            place = f"epoch {len(self.rows)}/{epochs}" if epochs else f"step {self.step:,}"
            scores = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in curves.items())
            report.note(f"{place}, {self.seconds:.0f} s: loss {loss:.4f}" + (scores and f"; validation {scores}"))

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError(f"training diverged by step {self.step}: start again with a lower --learning-rate")

    def _save(self) -> None:
        self._require_finite(float(self._loss_sum))
        if self._accelerator.is_main_process:
            progress = {"step": self.step, "seconds": self.seconds, "loss": float(self._loss_sum), "rows": self.rows}
            progress |= {"is_over": self._is_over, "pace": self._pace.state()}
            states = {name: part.state_dict() for name, part in self._stateful.items()}
            self._folder.write_checkpoint(Checkpoint(states, progress))
            if self.rows:
                self._folder.write_results(self.average, self.rows, self._done())
        self._saved_at = self.seconds

    def _restore(self, checkpoint: Checkpoint) -> None:
        try:
            for name, part in self._stateful.items():
                part.load_state_dict(checkpoint.states.get(name, {}))
            self.step, self.seconds, self.rows = (checkpoint.progress[name] for name in ("step", "seconds", "rows"))
            self._loss_sum.fill_(checkpoint.progress["loss"])
            self._is_over = checkpoint.progress.get("is_over", self._left() < 1)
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
