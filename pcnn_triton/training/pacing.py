"""How far a run has come, by its steps or by the clock: when it validates, and when it ends."""

import math
import statistics
from collections import deque
from typing import Any

from pcnn_triton.training.config import Schedule

_MOST_VALIDATIONS = 20
_TRAINING_PER_PAUSE = 20  # seconds of training for each one of validating and saving
_TIMED_STEPS, _TIMED_PAUSES = 9, 3  # the latest ones, whose medians foretell the next
_GUESSED_STEPS = 1000  # until one has been timed


class StepPace:
    """A fixed number of steps, with a validation after each epoch and at the end."""

    save_seconds = 20  # a validation is saved only this long after the last save, since one can take a second

    def __init__(self, steps: int, epoch_steps: int) -> None:
        self.steps, self._epoch_steps = steps, epoch_steps

    def left(self, step: int, seconds: float) -> float:
        """The steps still to take. The run is over when this is below 1."""
        return self.steps - step

    def is_validation_due(self, step: int, seconds: float) -> bool:
        return step % self._epoch_steps == 0

    def stepped(self, seconds: float) -> None:
        pass

    def validated(self, began: float, ended: float) -> None:
        pass

    def state(self) -> dict[str, Any]:
        return {}


class ClockPace:
    """Whatever steps fit in a time. It knows only the times that it is told, so processes that share those agree."""

    save_seconds = 0  # each validation foretells the last, which is saved

    def __init__(self, seconds: float, state: dict[str, Any]) -> None:
        self._seconds = seconds
        self._step_seconds = state.get("step_seconds", seconds / _GUESSED_STEPS)
        self._pauses: list[float] = state.get("pauses", [])  # in steps, so that they follow a change of speed
        self._validated_at = state.get("validated_at", 0.0)
        self._times: deque[float] = deque(maxlen=_TIMED_STEPS)
        self._is_warm = False

    @property
    def steps(self) -> float:
        """Of a whole run at the present speed."""
        return max(self.left(0, 0), 1)

    @property
    def _pause_steps(self) -> float:
        return statistics.median_low(self._pauses or [0])

    def left(self, step: int, seconds: float) -> float:
        return (self._seconds - seconds) / self._step_seconds - self._pause_steps

    def is_validation_due(self, step: int, seconds: float) -> bool:
        gap = max(self._seconds / _MOST_VALIDATIONS, _TRAINING_PER_PAUSE * self._pause_steps * self._step_seconds)
        return seconds - self._validated_at >= gap and self._seconds - seconds > gap / 2

    def stepped(self, seconds: float) -> None:
        """A step took this long. A process's first is not typical, since it may compile kernels."""
        if self._is_warm:
            self._times.append(seconds)
            self._step_seconds = max(statistics.median_low(self._times), math.ulp(self._seconds))
        self._is_warm = True

    def validated(self, began: float, ended: float) -> None:
        self._validated_at = ended
        if self._times:
            self._pauses = [*self._pauses, (ended - began) / self._step_seconds][-_TIMED_PAUSES:]

    def state(self) -> dict[str, Any]:
        return {"step_seconds": self._step_seconds, "pauses": self._pauses, "validated_at": self._validated_at}


def pace_of(schedule: Schedule, epoch_steps: int, state: dict[str, Any]) -> StepPace | ClockPace:
    """`state` is that of the pace to continue."""
    if schedule.minutes:
        return ClockPace(60 * schedule.minutes, state)
    return StepPace(schedule.steps or epoch_steps * (schedule.epochs or 0), epoch_steps)
