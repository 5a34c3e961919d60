"""What defines a run of any task: the options that it was started with, and its `config.json`."""

import dataclasses
import json
import typing
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Self

FORMAT = 2

Options = dict[str, Any]
"""A command's options by name. None is one that was not given."""


@dataclass(frozen=True)
class Schedule:
    """A short warm-up, then a straight line down to zero. Its length is in epochs, steps or minutes."""

    epochs: int | None = None
    batch_size: int = 32
    learning_rate: float = 2e-3
    optimiser: str = "adamw"  # or "muon", which leaves the first and last layers and the norms to AdamW
    weight_decay: float = 0.05
    label_smoothing: float = 0.0
    averaging: float = 0.02  # the saved weights are a moving average over about this share of the steps
    largest_gradient: float | None = None  # a longer one is shortened to this
    steps: int | None = None
    minutes: float | None = None  # of wall time, with validation and saving

    def __post_init__(self) -> None:
        if [self.epochs, self.steps, self.minutes].count(None) != 2:
            raise ValueError("a schedule has exactly one of epochs, steps and minutes")


@dataclass(frozen=True)
class Preset:
    network: type
    options: dict[str, Any]  # its keyword arguments
    schedule: Schedule


@dataclass(frozen=True)
class Choices:
    """The options of `pcnn train` that every task has. None is the preset's or the data's own value."""

    preset: str
    epochs: int | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    start_from: Path | None = None

    def settings(self, task: str, preset: Preset) -> dict[str, Any]:
        """The fields of `Config` that do not depend on the data."""
        schedule = preset.schedule
        if self.epochs or self.steps or self.minutes:
            schedule = dataclasses.replace(schedule, epochs=self.epochs, steps=self.steps, minutes=self.minutes)
        return {
            "task": task,
            "preset": self.preset,
            "network": preset.network.__name__,
            "options": preset.options,
            "schedule": self.applied_to(schedule),
            "seed": self.seed,
            "start_from": self.start_from and str(self.start_from),
        }

    def applied_to(self, defaults: Any) -> Any:
        """A copy of a dataclass, with the choices that are named like its fields."""
        return dataclasses.replace(defaults, **{k: v for k, v in given(vars(self)).items() if k in vars(defaults)})


@dataclass(frozen=True, kw_only=True)
class Config:
    """A task's subclass adds its own settings: numbers, strings, tuples and dataclasses of those."""

    format: int = FORMAT
    task: str
    preset: str
    network: str
    options: dict[str, Any]
    schedule: Schedule
    seed: int
    start_from: str | None = None  # the run whose weights this one began with

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2, ensure_ascii=False) + "\n"

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return _typed(cls, fields)

    def choices(self) -> Options:
        """The options that would plan this run again."""
        return vars(self.schedule) | vars(self) | {"start_from": self.start_from and Path(self.start_from)}


def given(options: Options) -> Options:
    return {name: value for name, value in options.items() if value is not None}


def _typed(kind: Any, value: Any) -> Any:
    """A value from JSON as the type of its field."""
    if isinstance(kind, UnionType):
        return None if value is None else _typed(typing.get_args(kind)[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _typed(hints.get(name), each) for name, each in dict(value).items()})
    if typing.get_origin(kind) is tuple:
        return tuple(_typed(typing.get_args(kind)[0], each) for each in value)
    return kind(value) if kind in (str, int) else value
