"""A run's scores on a data set."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from pcnn_triton.datasets.listing import Reading
from pcnn_triton.datasets.preparing import Shape, prepare
from pcnn_triton.datasets.reading import Reader
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import trusting
from pcnn_triton.training.shapes import format1
from pcnn_triton.training.shapes.config import SPARE_POINTS, place
from pcnn_triton.training.shapes.questions import Record, Trial, groups
from pcnn_triton.training.shapes.selection import Selection
from pcnn_triton.training.task import Evaluation, Report, counted

if TYPE_CHECKING:
    from pcnn_triton.training.shapes.task import ShapeTask

_KEPT_EXAMPLES = 128


@dataclasses.dataclass(frozen=True)
class Exam(Trial):
    """The options of `pcnn eval`."""

    split: str | None = None
    up: str | None = None
    label: str | None = None
    columns: tuple[str, ...] | None = None
    units: str | None = None


def evaluate(task: "ShapeTask", model: nn.Module, data: Path, exam: Exam, is_drawn: bool, report: Report) -> Evaluation:
    config, source, columns, units = task.config, task.config.source, exam.columns, exam.units
    history, usual_label, is_trusted = format1.history_of(task.folder, config, task.per_point, data)
    if place(data) == source.place:
        columns, units = columns or source.columns, units or source.units
    with trusting(is_trusted):
        reader = Reader(data, Reading(task.per_point, exam.label, columns, units), usual_label)
    selection, published = Selection(reader, task, history, exam.split), reader.listing.published
    # Another published set has a vertical axis of its own.
    up = exam.up or (reader.listing.up if published != source.published and config.preprocessing.up else None)
    task.check_reading(up, columns, report)
    task.note_label(reader.options.label, report)
    trial = Trial(exam.points or config.preprocessing.points, exam.votes, exam.noise, exam.uneven, exam.seed)
    is_thinned = bool(exam.points or exam.noise or exam.uneven > 1)

    records: list[Record] = []
    examples, stride, has_meshes = [], 1, False
    shapes = selection.shapes(report.progress)
    shapes = _thinned(task, shapes, trial) if is_thinned else map(task.with_truth, shapes)
    with trusting(is_trusted):
        for group in groups(task.ask(shape, trial.points, up, trial.seed) for shape in shapes):
            results = task.examine(model, group, trial.votes, trial.seed)
            for question, (answer, record) in zip(group, results, strict=True):
                if is_drawn and task.per_point and len(records) % stride == 0:
                    examples.append(task.example(question, answer, task.scores([record], published)))
                if len(examples) == _KEPT_EXAMPLES:
                    examples, stride = examples[::2], 2 * stride
                records.append(record)
                has_meshes |= question.shape.file.faces is not None
    if has_meshes and task.per_point and not is_thinned:
        report.note(
            "Meshes are scored at their vertices. --points N scores their surfaces, as training's validation does."
        )
    scores = {"split": selection.name} | vars(trial) | task.summary(records, published)
    scores |= task.findings(records, selection.origins)
    sampling = f", up to {trial.points:,} points each" if is_thinned else ""
    votes = f", {trial.votes} votes" if trial.votes > 1 else ""
    text = f"{counted(len(records), 'shape')} ({selection.name}){sampling}{votes}\n{task.text(scores, published)}"
    up = up or config.preprocessing.up
    return Evaluation(scores, text, lambda path: task.draw_scores(path, scores, examples, up))


def _thinned(task: "ShapeTask", shapes: Iterator[Shape], trial: Trial) -> Iterator[Shape]:
    count, largest = max(SPARE_POINTS * task.config.preprocessing.points, trial.points), 0
    for shape in shapes:
        prepared = prepare(shape, count, task.per_point)
        largest = max(largest, len(prepared.points))
        yield trial.draw(prepared, 0)
    if trial.uneven > 1 and largest <= trial.points:
        raise InputError(f"--uneven chooses among a shape's points, so --points must be below {largest:,}")
