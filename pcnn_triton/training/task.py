"""All that the loop and the commands know of a task. It owns its data, loss, scores, answer and drawing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import io
from pcnn_triton.errors import InputError
from pcnn_triton.io import PointFile
from pcnn_triton.training import pictures
from pcnn_triton.training.config import Config, Options, Preset, given
from pcnn_triton.training.run_folder import RunFolder

Scores = dict[str, Any]  # values that JSON can hold


class Report(NamedTuple):
    """The way to the user, who by default is told nothing."""

    note: Callable[[str], None] = lambda _: None
    progress: Callable[[float, float], None] = lambda done, total: None

    def part(self, index: int, count: int) -> "Report":
        """For one of `count` equal parts of the work."""
        return Report(self.note, lambda done, total: self.progress(index + done / total, count))


class Evaluation(NamedTuple):
    scores: Scores
    text: str
    draw: Callable[[Path], None]


@dataclass(frozen=True)
class Prediction:
    """Only the fields of the run's task are set. Arrays have a row for each of the input's."""

    label: str | None = None
    probabilities: dict[str, float] | None = None  # from the likeliest class down
    parts: np.ndarray | None = None  # int64 part ids; -1 for a row that is left out
    normals: np.ndarray | None = None  # float32 unit vectors; NaN for a row that is left out
    codes: np.ndarray | None = None  # int32: each scene point's class, as its first code; -1 for a row that is left out
    confidence: np.ndarray | None = None  # float32: that class's probability
    unfamiliar: bool | None = None  # the shape is unlike the training data; None if the run has no calibration

    def likeliest(self, count: int) -> str:
        ranked = list((self.probabilities or {}).items())[:count]
        text = ", ".join(f"{name} {_percentage(share)}" for name, share in ranked)
        return f"unfamiliar; {text}" if self.unfamiliar else text


def _percentage(share: float) -> str:
    """Rounding must not make an answer look certain."""
    return ">99.9%" if share > 0.999 else "<0.1%" if share < 0.001 else f"{share:.1%}"


class TrainingSet(ABC):
    """A task's training and held-out data. `share` picks this process's items, as in `range(count)[share]`."""

    task: "Task"
    epoch_steps: int  # between validations, unless the clock sets those; any number, if the data has no epochs
    description: str

    @abstractmethod
    def batch(self, step: int, share: slice, random: np.random.Generator) -> Any:
        """Anything with `.to(device)`. It follows from the arguments alone, so that a resumed run is the same run."""

    @abstractmethod
    def validate(self, model: nn.Module, share: slice) -> list[Any]:
        """Records of how right the model is on held-out data, if there is any."""

    @abstractmethod
    def curves(self, records: list[Any]) -> dict[str, float]:
        """The scores to log, from the records of all processes."""

    def replay_key(self, batch: Any) -> Hashable | None:
        """Equal for batches, each a named tuple, that one CUDA graph can serve. None for one that no graph should."""
        return None

    def check_step(self, processes: int, device: torch.device, bfloat16: bool) -> None:  # noqa: B027
        """Refuses a step that cannot be taken, before the run begins."""

    def store(self) -> None:  # noqa: B027
        """Adds to the run folder what it lacks of the data."""

    def finish(self, model: nn.Module, report: Report) -> None:  # noqa: B027
        """Adds to the run folder what it lacks of the final model. Only one process does this."""


class Task(ABC):
    name: ClassVar[str]
    presets: ClassVar[Mapping[str, Preset]]  # the first is the default; a config can name only their networks
    config_type: ClassVar[type[Config]]
    inherited: ClassVar[tuple[str, ...]] = ("network", "options")  # what a run shares with the one it starts from
    result_name: ClassVar[str | None] = None  # `predict` writes FILE_<this>, or else prints a class
    usual_picture: ClassVar[str | None] = None  # what `eval` draws in the run folder, without --picture
    gains_from_cpu_bfloat16: ClassVar[bool] = True
    is_one_of_several: ClassVar[bool] = False  # of its name, whose presets take different options

    def __init__(self, config: Any, folder: RunFolder) -> None:
        self.config: Config = config
        self.folder = folder

    @classmethod
    @abstractmethod
    def begin(cls, data: Path, folder: RunFolder, options: Options, start: Self | None, report: Report) -> TrainingSet:
        """Reads the data and plans a run, without writing to its folder. `options` names the preset."""

    @abstractmethod
    def resume(self, data: Path, options: Options, report: Report) -> TrainingSet:
        """Refuses data or options that are not those of the run."""

    def read_model(self) -> tuple[nn.Module, dict[str, Any]]:
        """As the folder's, with whatever else the task needs from there to answer."""
        return self.folder.read_model(self.build)

    def sizes(self) -> tuple[Any, ...]:
        """The network's positional arguments."""
        return ()

    @abstractmethod
    def outputs(self, model: nn.Module, batch: Any) -> Tensor:
        """Runs under autocast, and `loss` does not."""

    @abstractmethod
    def loss(self, outputs: Tensor, batch: Any) -> Tensor: ...

    @abstractmethod
    def evaluate(
        self, model: nn.Module, data: Path, options: Options, is_drawn: bool, report: Report
    ) -> Evaluation: ...

    @abstractmethod
    def check_prediction(self, options: Options, report: Report) -> None:
        """Raises and notes once what `predict` would for every file."""

    def read(self, path: Path, options: Options, target: Path | None) -> PointFile:
        """A file to predict, which is refused now if its answers could not go to `target` later."""
        return io.read(path, columns=options.get("columns"))

    @abstractmethod
    def predict(self, model: nn.Module, file: PointFile, options: Options, report: Report) -> Prediction: ...

    def with_answers(self, file: PointFile, prediction: Prediction, target: Path) -> PointFile:
        """What `predict` writes, for a task with a `result_name`."""
        return file

    @abstractmethod
    def panel(self, name: str, file: PointFile, prediction: Prediction, options: Options) -> pictures.Panel: ...

    def draw_panels(self, path: Path, panels: list[pictures.Panel], options: Options) -> None:
        pictures.draw_clouds(path, panels)

    @classmethod
    def networks(cls) -> dict[str, type]:
        return {preset.network.__name__: preset.network for preset in cls.presets.values()}

    def build(self) -> nn.Module:
        return self.networks()[self.config.network](*self.sizes(), **self.config.options)

    def build_from(self, start: "Task") -> nn.Module:
        """Another run's model, for this one to begin with."""
        for name in self.inherited:
            if getattr(start.config, name) != getattr(self.config, name):
                raise InputError(f"cannot start from {start.folder.path}: its {name} and the new run's differ")
        return start.folder.read_model(start.build)[0].train()

    @classmethod
    def parse[Parsed](cls, kind: type[Parsed], options: Options) -> Parsed:
        """The given options as a dataclass, which must have a field for each."""
        if others := given(options).keys() - {field.name for field in fields(kind)}:  # type: ignore[arg-type]
            presets = f" with preset {' or '.join(cls.presets)}" if cls.is_one_of_several else ""
            raise InputError(f"--{min(others).replace('_', '-')} is not for {cls.name}{presets}")
        return kind(**given(options))

    def require_unchanged(self, options: Options) -> None:
        before = self.config.choices()
        for name, value in given(options).items():
            if value != before.get(name):
                words = name.replace("_", " ")
                setting = f"no {words}" if before.get(name) is None else f"{words} {before[name]}"
                raise InputError(
                    f"{self.folder.path} was started with {setting}, and cannot resume with {words} {value}; "
                    f"--start-from {self.folder.path} --preset {self.config.preset} trains it further, "
                    "into another --out"
                )


def table(totals: dict[str, float], rows: dict[str, float]) -> str:
    """Shares as percentages: the totals, then the rows."""
    width = max(map(len, rows), default=0)
    lines = [f"  {name:{width}}  {value:7.2%}" for name, value in rows.items()]
    return "\n".join([*(f"{name:18}{value:.2%}" for name, value in totals.items()), "", *lines])


def listed(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
