"""A task whose network takes samples of whole shapes. Validation, `eval` and `predict` all get their answers here."""

import dataclasses
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton import datasets
from pcnn_triton._common import checks
from pcnn_triton._common.axes import AXES
from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.datasets.preparing import LEFT_OUT, Shape
from pcnn_triton.errors import InputError
from pcnn_triton.io.point_file import PointFile, with_fans
from pcnn_triton.training import pictures
from pcnn_triton.training.augmentation import random_maps
from pcnn_triton.training.config import Options, given
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import batches, evaluation, planning
from pcnn_triton.training.shapes.batches import Batch
from pcnn_triton.training.shapes.config import SPARE_POINTS, Provenance, ShapeChoices, ShapeConfig, ShapePreset
from pcnn_triton.training.shapes.questions import Question, Record, ask
from pcnn_triton.training.shapes.transfer import NamedAxis, carry_over
from pcnn_triton.training.task import Evaluation, Prediction, Report, Scores, Task, TrainingSet, listed

_FEWEST_TO_ANSWER = 4
_DRAWN_SHAPES, _DRAWN_POINTS = 6, 20_000


@dataclasses.dataclass(frozen=True)
class Request:
    """The options of `pcnn predict`."""

    points: int
    votes: int = 1
    up: str | None = None
    category: str | None = None
    columns: tuple[str, ...] | None = None
    units: str | None = None


class Example(NamedTuple):
    label: int
    truth: pictures.Panel
    answer: pictures.Panel


class ShapeTask(Task):
    config: ShapeConfig
    config_type = ShapeConfig
    presets: ClassVar[Mapping[str, ShapePreset]]
    choices_type: ClassVar[type[ShapeChoices]] = ShapeChoices
    per_point: ClassVar[str | None] = None  # the column that the data must have
    clouds: ClassVar[int] = 32  # the most samples that a large shape is answered from
    answers_by_class: ClassVar[bool] = True  # so it has none for a class that it was not trained on
    needs_proportions: ClassVar[bool] = False  # so a user's shapes are not stretched unasked
    orients_by_up: ClassVar[bool] = False  # and so uses that axis even if training had none
    can_replay: ClassVar[bool] = False  # since its outputs and loss take nothing from the host but the sizes
    caption: ClassVar[str] = ""  # of one shape's answer, formatted with its scores

    @classmethod
    def begin(cls, data: Path, folder: RunFolder, options: Options, start: Self | None, report: Report) -> TrainingSet:
        return planning.begin(cls, data, folder, options, start, report)

    def resume(self, data: Path, options: Options, report: Report) -> TrainingSet:
        return planning.resume(self, data, options, report)

    def evaluate(self, model: nn.Module, data: Path, options: Options, is_drawn: bool, report: Report) -> Evaluation:
        return evaluation.evaluate(self, model, data, self.parse(evaluation.Exam, options), is_drawn, report)

    @classmethod
    def load(cls, path: Path, points: int, told: ShapeChoices | Provenance, report: Report) -> Dataset:
        how: Options = {"per_point": cls.per_point, "label": told.label, "columns": told.columns, "units": told.units}
        splits = "train", "validation"
        data = datasets.load(path, max_points=SPARE_POINTS * points, splits=splits, progress=report.progress, **how)
        cls.note_label(data.label, report)
        return data

    @classmethod
    def completed(cls, config: ShapeConfig, training: Shapes, choices: Any, start: ShapeConfig | None) -> ShapeConfig:
        """A new run's config with the task's own settings. It refuses data that has nothing to teach."""
        return config

    def named_axes(self) -> dict[str, NamedAxis]:
        """The weights whose sizes depend on the data's classes or parts."""
        return {}

    def build_from(self, start: Task) -> nn.Module:
        assert isinstance(start, ShapeTask)
        earlier, model = super().build_from(start), self.build()
        carry_over(earlier, start.named_axes(), model, self.named_axes())
        return model

    def calibrate(self, model: nn.Module, training: Shapes, validation: Shapes | None, report: Report) -> None:
        """Keeps in the run folder how far the final model can be trusted."""

    def draw(self, shapes: Shapes, chosen: np.ndarray, random: np.random.Generator) -> Batch:
        """A training batch of the chosen shapes."""
        own = self.config.preprocessing
        return batches.draw_augmented(shapes, chosen, own.points, self.config.augmentation, own.up, random)

    def ask(self, shape: Shape, points: int | None = None, up: str | None = None, seed: int = 0) -> Question:
        """`points` and `up` are by default those of training."""
        if self.config.format == 1:
            shape = dataclasses.replace(shape, file=with_fans(shape.file))
        own = self.config.preprocessing
        return ask(shape, points or own.points, self.clouds, up, own.up, seed)

    def ballots(self, outputs: Tensor, batch: Batch, maps: Tensor | None) -> Tensor:
        """What votes average. `maps` are the `[B,3,3]` transforms that this vote's points went through."""
        return outputs.softmax(1)

    @abstractmethod
    def tally(self, ballots: np.ndarray, question: Question) -> np.ndarray:
        """The answer, from one shape's mean ballots."""

    @torch.inference_mode()
    def vote(self, model: nn.Module, questions: list[Question], votes: int, seed: int) -> tuple[list, Tensor, Batch]:
        """The mean answers over the samples and `votes - 1` copies of them, then the samples' own outputs and batch.

        Copies are turned only in the ways that training was, and stretched half as much.
        """
        config, device = self.config, next(model.parameters()).device
        how = dataclasses.replace(config.augmentation, stretch=config.augmentation.stretch**0.5)
        batch = Batch.join([question.batch for question in questions])
        outputs = self.outputs(model, batch.to(device)).cpu()
        total = self.ballots(outputs, batch, None)
        # A generator for each shape, so that its answer does not depend on the others.
        draws = [(len(question.batch.sizes), np.random.default_rng(seed)) for question in questions if votes > 1]
        for _ in range(votes - 1):
            maps = torch.cat([random_maps(count, how, config.preprocessing.up, random) for count, random in draws])
            turned = self.outputs(model, batches.transformed(batch, maps).to(device)).cpu()
            total = total + self.ballots(turned, batch, maps)
        rows = [len(question.batch.points if self.per_point else question.batch.sizes) for question in questions]
        means = zip((total / votes).split(rows), questions, strict=True)
        return [self.tally(mean.numpy(), question) for mean, question in means], outputs, batch

    def answer(self, model: nn.Module, question: Question, votes: int) -> Any:
        """A verdict on the class, or a part or normal for each row of the file."""
        (answer,), _, _ = self.vote(model, [question], votes, 0)
        return answer

    def results(self, model: nn.Module, questions: list[Question], votes: int = 1, seed: int = 0) -> list[Any]:
        """Each question's answer and record."""
        answers, outputs, batch = self.vote(model, questions, votes, seed)
        loss = float(self.loss(outputs, batch))
        pairs = zip(answers, questions, strict=True)
        return [(answer, self.record(answer, question.shape) | {"loss": loss}) for answer, question in pairs]

    def examine(self, model: nn.Module, questions: list[Question], votes: int, seed: int) -> list[Any]:
        """`results`, with what only `eval` takes the time to record."""
        return self.results(model, questions, votes, seed)

    def findings(self, records: list[Record], origins: list[dict[str, str | int]]) -> Scores:
        """The scores that only `eval` gives. `origins` says where each record's shape is stored."""
        return {}

    def with_truth(self, shape: Shape) -> Shape:
        """A whole shape, with what its answer is scored against."""
        return shape

    @abstractmethod
    def record(self, answer: Any, shape: Shape) -> Record: ...

    @abstractmethod
    def scores(self, records: list[Record], published: str | None) -> Scores:
        """A published set may have conventions of its own."""

    @property
    @abstractmethod
    def curves(self) -> tuple[str, ...]:
        """The scores that training logs."""

    @abstractmethod
    def text(self, scores: Scores, published: str | None) -> str: ...

    def summary(self, records: list[Record], published: str | None) -> Scores:
        loss = float(np.mean([record["loss"] for record in records]))
        return {"shapes": len(records), "loss": loss} | self.scores(records, published)

    def check_prediction(self, options: Options, report: Report) -> None:
        self._request(options, report)

    def predict(self, model: nn.Module, file: PointFile, options: Options, report: Report) -> Prediction:
        request = self._request(options, Report())
        shape, name = Shape.of(file, self.label(request.category), request.units), file.path or "the cloud"
        question = self.ask(shape, request.points, request.up)
        if len(question.sample.points) < _FEWEST_TO_ANSWER or not question.batch.points.any():
            raise InputError(f"{name} needs at least {_FEWEST_TO_ANSWER} finite points, not all equal")
        if shape.left_out:
            counted = f"{shape.left_out:,} of {len(file.points):,} rows"
            warnings.warn(f"{name}: left out {counted}, which {LEFT_OUT}", stacklevel=3)
        return self.prediction(self.answer(model, question, request.votes))

    def _request(self, options: Options, report: Report) -> Request:
        usual = max(self.config.preprocessing.points, _FEWEST_TO_ANSWER)
        request = self.parse(Request, {"points": usual} | given(options))
        checks.whole_number("points", request.points, _FEWEST_TO_ANSWER)
        checks.whole_number("votes", request.votes)
        self.label(request.category)
        self.check_reading(request.up, request.columns, report)
        return request

    def prediction(self, answer: Any) -> Prediction:
        values: Options = {str(self.per_point): answer}
        return Prediction(**values)

    def label(self, category: str | None) -> int:
        """The class of a shape to predict for."""
        if category is not None:
            raise InputError(f"a category is for part segmentation, and this run's task is {self.name}")
        return 0

    def trained_labels(self) -> list[int]:
        return list(range(len(self.config.classes)))

    def untrained(self, classes: tuple[str, ...], labels: np.ndarray) -> list[str]:
        """The names of those labels, which index `classes`, that the run has no answer for."""
        is_known = np.isin(self.config.class_numbers(classes), self.trained_labels())
        return [classes[k] for k in np.unique(labels) if self.answers_by_class and not is_known[k]]

    def require_trained(self, classes: tuple[str, ...], labels: np.ndarray, path: Path) -> None:
        if unknown := self.untrained(classes, labels):
            raise InputError(f"{path} has classes that the run was not trained on: {listed(unknown)}")

    def check_reading(self, up: str | None, columns: tuple[str, ...] | None, report: Report) -> None:
        """Says where the files are taken otherwise than the training data, or could be."""
        own, told = self.config.preprocessing.up, self.config.source.columns
        if up is not None:
            checks.choice("up", up, AXES)
        if up and not own and not self.orients_by_up:
            raise InputError("this run does not know its own vertical axis, so up cannot be used; train it with --up")
        if up and own and up != own:
            report.note(f"Taking {up} as up, where the training data had {own}.")
        elif own and not up and (self.orients_by_up or self.config.augmentation.turn != "any"):
            report.note(f"Taking {own} as up, like the training data; --up names another axis.")
        if told and not columns:
            report.note(f"The training data was read with --columns {','.join(told)}, and these files without.")

    @staticmethod
    def note_label(label: str | None, report: Report) -> None:
        if label:
            report.note(f"Taking the parts from column {label}; --label names another.")

    def colours(self, values: Any, rows: Any) -> np.ndarray | None:
        """Of some rows of a `Sample` or a `Prediction`."""
        return None

    def panel(self, name: str, file: PointFile, prediction: Prediction, options: Options) -> pictures.Panel:
        sample = Shape.of(file, units=options.get("units")).sample(_DRAWN_POINTS)
        title = f"{name}\n{prediction.likeliest(1)}".strip()
        return pictures.Panel(title, sample.points, self.colours(prediction, sample.rows))

    def draw_panels(self, path: Path, panels: list[pictures.Panel], options: Options) -> None:
        pictures.draw_clouds(path, panels, options.get("up") or self.config.preprocessing.up)

    def example(self, question: Question, answer: np.ndarray, scores: Scores) -> Example:
        sample, shown = question.sample, slice(_DRAWN_POINTS)
        points, colours = sample.points[shown].copy(), self.colours(self.prediction(answer), sample.rows[shown])
        truth = pictures.Panel("ground truth", points, self.colours(sample, shown))
        return Example(question.shape.label, truth, pictures.Panel(self.caption.format(**scores), points, colours))

    def draw_scores(self, path: Path, scores: Scores, examples: list[Example], up: str | None) -> None:
        """Evenly spaced shapes of the split, not the best ones, below their ground truth."""
        examples = sorted(examples, key=lambda example: example.label)
        places = np.unique(np.linspace(0, len(examples) - 1, _DRAWN_SHAPES).astype(int))
        _, truths, answers = zip(*(examples[place] for place in places), strict=True)
        pictures.draw_clouds(path, truths + answers, up, len(places), inches=2)
