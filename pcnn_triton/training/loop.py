"""The training loop. Every random choice follows from the seed and the step, so a resumed run is the same run."""

import contextlib
import copy
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.errors import InputError, require
from pcnn_triton.models.inputs import Inputs
from pcnn_triton.training import batches, evaluation
from pcnn_triton.training.optimiser import Optimiser
from pcnn_triton.training.precision import is_bfloat16_faster
from pcnn_triton.training.questions import Question
from pcnn_triton.training.run_folder import Checkpoint, RunFolder
from pcnn_triton.training.tasks.task import Task

_SAVE_SECONDS = 60
_REPORT_SECONDS = 5  # between saves of the weights, metrics and curves, which would slow very short epochs
_ORDER, _SAMPLE = range(2)  # separate streams of random numbers


def start_accelerator(cpu: bool = False) -> Any:
    """Joins the other processes, if a launcher started several."""
    return require("accelerate").Accelerator(cpu=cpu or not torch.cuda.is_available(), mixed_precision="no")


def steps_per_epoch(shapes: int, batch_size: int) -> int:
    """Batches are always full. The shapes left over differ from epoch to epoch."""
    return max(shapes // batch_size, 1)


class Trainer:
    """Continues from the folder's checkpoint, if it has one. A batch is divided among the processes."""

    def __init__(
        self,
        task: Task,
        training: Shapes,
        validation: Shapes | None,
        folder: RunFolder,
        accelerator: Any,
        bfloat16: bool | None = None,
    ) -> None:
        self._task, self._config, self._folder = task, task.config, folder
        self._training, self._accelerator = training, accelerator
        self._validation = None if validation is None else self._my_questions(validation)
        self.bfloat16 = is_bfloat16_faster(accelerator.device) if bfloat16 is None else bfloat16
        schedule = self._config.schedule
        self.epoch_steps = steps_per_epoch(len(training), schedule.batch_size)
        self.steps = schedule.epochs * self.epoch_steps
        self.step, self.seconds = 0, 0.0
        self.rows: list[dict[str, float]] = []
        self._loss_sum = torch.zeros((), device=accelerator.device)

        torch.manual_seed(self._config.seed)
        checkpoint, start = folder.read_checkpoint(), self._config.start_from
        model = RunFolder(start).start_model(task) if start and not checkpoint else task.build()
        self._model = model.to(accelerator.device)
        self.average = copy.deepcopy(self._model).eval().requires_grad_(False)
        for inputs in self._model.modules():
            if isinstance(inputs, Inputs):
                inputs.check = False  # shapes were checked when they were loaded, and a check waits for the GPU
        self._optimiser = Optimiser(self._model, schedule, self.steps)
        self._stateful: dict[str, Any] = {"model": self._model, "average": self.average, "optimiser": self._optimiser}
        if checkpoint:
            self._restore(checkpoint)
        norms = (module for module in self._model.modules() if isinstance(module, torch.nn.BatchNorm1d))
        self._norms = [(norm, norm.momentum) for norm in norms if norm.momentum is not None]
        self._replica = accelerator.prepare(self._model)
        self._averaged, self._current = (list(model.state_dict().values()) for model in (self.average, self._model))
        self._saved_at = self._reported_at = -math.inf

    def run(self, on_step: Callable[[], None], on_epoch: Callable[[dict[str, float]], None]) -> None:
        """Ctrl-C or a termination signal finishes the step, saves, and raises KeyboardInterrupt."""
        self._saved_at = time.monotonic()
        began = self._saved_at - self.seconds
        with _deferred_stop() as stop:
            while self.step < self.steps and not self._is_any_stopping(stop):
                self.train_step()
                self.step += 1
                on_step()
                is_epoch_over = self.step % self.epoch_steps == 0
                scores = self._epoch_scores() if is_epoch_over else {}
                now = time.monotonic()
                self.seconds = now - began
                if is_epoch_over:
                    self.rows.append({"epoch": len(self.rows) + 1, "seconds": round(self.seconds, 1)} | scores)
                    on_epoch(self.rows[-1])
                is_due = (
                    is_epoch_over and now - self._reported_at > _REPORT_SECONDS
                ) or now - self._saved_at > _SAVE_SECONDS
                if is_due and self.step < self.steps:
                    self._save()
            self._save()
        if self.step < self.steps:
            raise KeyboardInterrupt

    def next_batch(self) -> batches.Batch:
        config, rank = self._config, self._accelerator.process_index
        epoch, place = divmod(self.step, self.epoch_steps)
        size = config.schedule.batch_size
        order = np.random.default_rng([config.seed, _ORDER, epoch]).permutation(len(self._training))
        chosen = order.take(place * size + np.arange(rank, size, self._accelerator.num_processes), mode="wrap")
        random = np.random.default_rng([config.seed, _SAMPLE, self.step, rank])
        torch.manual_seed(random.integers(2**62))
        return self._task.draw(self._training, chosen, random)

    def _is_any_stopping(self, stop: threading.Event) -> bool:
        """A signal reaches the processes at different moments, and they must all stop at the same step."""
        if self._accelerator.num_processes == 1:
            return stop.is_set()
        return bool(self._accelerator.reduce(self._loss_sum.new_tensor(stop.is_set()), "sum"))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._accelerator.device.type, torch.bfloat16, enabled=self.bfloat16)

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

    def _my_questions(self, validation: Shapes) -> list[list[Question]]:
        """This process's share of the held-out shapes, each thinned to one sample."""
        trial = evaluation.Trial(self._config.preprocessing.points)
        mine = range(self._accelerator.process_index, len(validation), self._accelerator.num_processes)
        return list(evaluation.groups(self._task.ask(trial.draw(validation, index)) for index in mine))

    def _epoch_scores(self) -> dict[str, float]:
        loss = float(self._accelerator.reduce(self._loss_sum, "mean")) / self.epoch_steps
        self._require_finite(loss)
        self._loss_sum.zero_()
        scores = {"learning_rate": self._optimiser.rate(self.step - 1), "training_loss": loss}
        if self._validation is None:
            return scores
        with self._autocast():
            results = [evaluation.evaluate(self._task, self.average, group) for group in self._validation]
        records = require("accelerate.utils").gather_object([record for group in results for _, record in group])
        found = evaluation.summarise(self._task, records, self._config.source.published)
        return scores | {f"validation_{name}": found[name] for name in ("loss", *self._task.curves)}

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
        self._saved_at = self._reported_at = time.monotonic()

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
