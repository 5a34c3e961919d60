"""`pcnn eval`."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcnn_triton.commands import console
from pcnn_triton.datasets.listing import Options
from pcnn_triton.datasets.preparing import Shape, prepare
from pcnn_triton.datasets.published import SHAPENET_PART
from pcnn_triton.datasets.reading import Reader
from pcnn_triton.errors import InputError
from pcnn_triton.io.failures import trusting
from pcnn_triton.training import evaluation, format1, pictures, planning
from pcnn_triton.training.config import Config
from pcnn_triton.training.prediction import Predictor
from pcnn_triton.training.questions import Question
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.selection import Selection
from pcnn_triton.training.tasks.task import Record, Scores, Task

_DRAWN_SHAPES, _DRAWN_POINTS, _KEPT_EXAMPLES = 6, 20_000, 128
_LINES = {
    "accuracy": "accuracy          {:.2%}",
    "class_accuracy": "class accuracy    {:.2%}",
    "miou": "mIoU              {:.2%}",
    "instance_miou": "instance mIoU     {:.2%}",
    "class_miou": "class mIoU        {:.2%}",
    "oriented_error": "1 - cos           {:.4f}",
    "angle_error": "unoriented angle  {:.2f}°",
}


class _Example(NamedTuple):
    label: int
    truth: pictures.Panel
    result: pictures.Panel


def run(
    run: Path,
    data: Path,
    split: str | None = None,
    points: int | None = None,
    votes: int = 1,
    noise: float = 0.0,
    uneven: float = 1.0,
    seed: int = 0,
    up: str | None = None,
    label: str | None = None,
    columns: tuple[str, ...] | None = None,
    units: str | None = None,
    picture: Path | None = None,
    overwrite: bool = False,
    as_json: bool = False,
    device: str | None = None,
) -> None:
    predictor, folder = Predictor(run, console.choose_device(device)), RunFolder(run)
    task, config = predictor.task, predictor.config
    predictor.check_up(up)
    if picture:
        pictures.check_drawable(picture, overwrite)
    history, usual_label, is_trusted = format1.history_of(folder, config, data)
    if planning.place(data) == config.source.place:
        columns, units = columns or config.source.columns, units or config.source.units
    console.note_columns(config, columns)
    with trusting(is_trusted):
        reader = Reader(data, Options(task.per_point, label, columns, units), usual_label)
    console.note_label(reader.options.label)
    selection, published = Selection(reader, config, history, split), reader.listing.published
    up = up or _known_up(reader, config)
    console.note_up(config, up, task.takes_whole_clouds)
    trial = evaluation.Trial(points or config.preprocessing.points, votes, noise, uneven, seed)
    is_thinned = bool(points or noise or uneven > 1)

    records: list[Record] = []
    examples, stride = [], 1
    with console.progress("Evaluating") as update, trusting(is_trusted):
        shapes = _spoiled(task, selection.shapes(update), trial, is_thinned)
        for group in evaluation.groups(task.ask(shape, trial.points, up, seed) for shape in shapes):
            results = evaluation.evaluate(task, predictor.model, group, votes, seed)
            for question, (answer, record) in zip(group, results, strict=True):
                if picture and task.per_point and len(records) % stride == 0:
                    examples.append(_example(question, answer, task.scores([record], published)))
                if len(examples) == _KEPT_EXAMPLES:
                    examples, stride = examples[::2], 2 * stride
                records.append(record)
    scores = {"task": config.task, "split": selection.name} | dataclasses.asdict(trial)
    scores |= evaluation.summarise(task, records, published)
    print(json.dumps(scores) if as_json else _text(scores, is_thinned, published), flush=True)

    if "confusion" in scores:
        _draw_confusion(picture, folder, scores, overwrite)
    elif picture:
        _draw_examples(picture, examples, up or config.preprocessing.up)


def _known_up(reader: Reader, config: Config) -> str | None:
    """A published set's vertical axis. On the set that the run is from, the run's own axis stands."""
    is_other = reader.listing.published != config.source.published
    return reader.listing.up if is_other and config.preprocessing.up else None


def _spoiled(task: Task, shapes: Iterator[Shape], trial: evaluation.Trial, is_thinned: bool) -> Iterator[Shape]:
    """A whole mesh is scored at its vertices, where `predict` answers, against the normals that its faces give them."""
    count, largest = max(planning.SPARE_POINTS * task.config.preprocessing.points, trial.points), 0
    for shape in shapes:
        if is_thinned:
            prepared = prepare(shape, count, task.per_point)
            shape, largest = trial.draw(prepared, 0), max(largest, len(prepared.points))
        elif task.per_point == "normals" and shape.file.faces is not None:
            from pcnn_triton.normals.meshes import vertex_normals  # scipy is slow to import

            truth = np.nan_to_num(vertex_normals(shape.file.points, shape.file.faces))
            shape = dataclasses.replace(shape, normals=truth)
        yield shape
    if trial.uneven > 1 and largest <= trial.points:
        raise InputError(f"--uneven chooses among a shape's points, so --points must be below {largest:,}")


def _text(scores: Scores, is_thinned: bool, published: str | None) -> str:
    sampling = f", up to {scores['points']:,} points each" if is_thinned else ""
    votes = f", {scores['votes']} votes" if scores["votes"] > 1 else ""
    is_pooled = "miou" in scores and published != SHAPENET_PART
    hidden = ("instance_miou", "class_miou") if is_pooled else ("miou",)
    lines = [f"{scores['shapes']:,} shapes ({scores['split']}){sampling}{votes}"]
    lines += [_LINES[name].format(value) for name, value in scores.items() if name in _LINES and name not in hidden]
    table = (
        {f"label {name}": iou for name, iou in scores["per_label"].items()} if is_pooled else scores.get("per_class")
    )
    if table:
        width = max(map(len, table))
        lines += ["", *(f"  {name:{width}}  {value:7.2%}" for name, value in table.items())]
    return "\n".join(lines)


def _draw_confusion(picture: Path | None, folder: RunFolder, scores: Scores, overwrite: bool) -> None:
    """The scores are already out, so the default picture is never a reason to fail."""
    path = picture or folder.confusion
    try:
        pictures.check_drawable(path, overwrite)
        pictures.draw_confusion(path, np.array(scores["confusion"]), scores["classes"])
        console.note(f"The confusion matrix is in {path}.")
    except InputError as error:
        if picture:
            raise
        console.note(f"The confusion matrix was not drawn. {error}")


def _example(question: Question, answer: np.ndarray, scores: Scores) -> _Example:
    sample, shown = question.sample, slice(_DRAWN_POINTS)
    points, found = sample.points[shown].copy(), answer[sample.rows[shown]]
    if sample.parts is not None:
        truth, colours = pictures.part_colours(sample.parts[shown]), pictures.part_colours(found)
        title = f"predicted, mIoU {scores['instance_miou']:.0%}"
    else:
        assert sample.normals is not None
        truth, colours = pictures.normal_colours(sample.normals[shown]), pictures.normal_colours(found)
        title = f"predicted, 1 - cos {scores['oriented_error']:.3f}"
    panels = pictures.Panel("ground truth", points, truth), pictures.Panel(title, points, colours)
    return _Example(question.shape.label, *panels)


def _draw_examples(path: Path, examples: list[_Example], up: str | None) -> None:
    """Evenly spaced shapes of the split, not the best ones, below their ground truth."""
    examples = sorted(examples, key=lambda example: example.label)
    chosen = [examples[place] for place in np.unique(np.linspace(0, len(examples) - 1, _DRAWN_SHAPES).astype(int))]
    panels = [example.truth for example in chosen] + [example.result for example in chosen]
    pictures.draw_clouds(path, panels, up, len(chosen), inches=2)
