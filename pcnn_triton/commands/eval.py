"""`pcnn eval`."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from pcnn_triton import pictures
from pcnn_triton.axes import turn_between
from pcnn_triton.commands import console
from pcnn_triton.datasets import Shapes
from pcnn_triton.errors import InputError
from pcnn_triton.prediction import Predictor
from pcnn_triton.training import evaluation, planning
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.segment import Segment
from pcnn_triton.training.task import Scores

_DRAWN_SHAPES = 6
_LINES = {
    "accuracy": "accuracy          {:.2%}",
    "class_accuracy": "class accuracy    {:.2%}",
    "instance_miou": "instance mIoU     {:.2%}",
    "class_miou": "class mIoU        {:.2%}",
    "oriented_error": "1 - cos           {:.4f}",
    "angle_error": "unoriented angle  {:.2f}°",
}


def run(
    run: Path,
    data: Path,
    split: str | None = None,
    points: int | None = None,
    votes: int = 1,
    noise: float = 0.0,
    uneven: float = 1.0,
    seed: int = 0,
    picture: Path | None = None,
    overwrite: bool = False,
    as_json: bool = False,
    device: str | None = None,
) -> None:
    predictor = Predictor(run, console.choose_device(device))
    task, config = predictor.task, predictor.config
    if picture:
        pictures.check_drawable(picture, overwrite)
    if predictor.epochs < config.schedule.epochs:
        console.note(f"{run} has had {predictor.epochs} of its {config.schedule.epochs} epochs.")
    split, shapes = _load(predictor, data, split, points)
    trial = evaluation.Trial(points or config.preprocessing.points, votes, noise, uneven, seed)
    if uneven > 1 and np.diff(shapes.ptr).max() <= trial.points:
        raise InputError(f"--uneven chooses among a shape's points, so --points must be below {trial.points:,}")

    with console.progress("Evaluating") as update:
        groups = evaluation.groups(shapes, trial.points)
        records = []
        for group in groups:
            records.append(evaluation.evaluate(task, predictor.model, shapes, trial, group))
            update(len(records), len(groups))
    scores = {"task": config.task, "split": split} | dataclasses.asdict(trial) | evaluation.summarise(task, records)
    print(json.dumps(scores) if as_json else _text(scores), flush=True)

    if "confusion" in scores:
        path = picture or RunFolder(run).confusion
        try:
            pictures.draw_confusion(path, np.array(scores["confusion"]), config.classes)
            console.note(f"The confusion matrix is in {path}.")
        except (OSError, InputError):
            if picture:
                raise
            console.note(f"{run} is not writable; --picture draws the confusion matrix elsewhere.")
    elif picture:
        _draw_examples(picture, predictor, shapes, trial)


def _load(predictor: Predictor, path: Path, split: str | None, points: int | None) -> tuple[str, Shapes]:
    """By default the test split. Without one: the held-out shapes of the run's own data, or all of any other."""
    config, column = predictor.config, predictor.task.per_point
    loaded = planning.Choices(points=config.preprocessing.points).points_to_load(type(predictor.task))
    shapes = None
    if split in (None, "test"):
        data = console.load_data(path, max(loaded, points or 0), column, ("test",))
        shapes, name = data.test, "test"
    if shapes is None and split != "test":
        data = console.load_data(path, loaded, column, ("train", "validation"))
        splits = data.train, data.validation
        if data.train is not None:
            splits = planning.split(data, str(path), config.source.validation_share)
        is_own = planning.digest(*splits) == config.source.digest
        if points and points > loaded:
            data = console.load_data(path, points, column, ("train", "validation"))
        own = planning.split(data, str(path), config.source.validation_share) if is_own else None
        training, validation = own or (data.train, data.validation)
        name = split or ("validation" if is_own or validation is not None else "all")
        if name == "all" and planning.place(path) in (config.source.place, planning.place(config.source.path)):
            raise InputError(
                f"{path} has changed since training, so its held-out shapes are unknown; --split train scores them all"
            )
        shapes = validation if name == "validation" else training
    if shapes is None:
        raise InputError(f"{path} has no {name} shapes for this run; --split chooses others")
    if data.up and config.preprocessing.up and data.up != config.preprocessing.up:
        turn = turn_between(data.up, config.preprocessing.up).astype(np.float32)
        normals = None if shapes.normals is None else shapes.normals @ turn
        shapes = dataclasses.replace(shapes, points=shapes.points @ turn, normals=normals)
    return name, planning.relabel(shapes, data, config, str(path))


def _text(scores: Scores) -> str:
    votes = f", {scores['votes']} votes" if scores["votes"] > 1 else ""
    lines = [f"{scores['shapes']:,} shapes ({scores['split']}), up to {scores['points']:,} points each{votes}"]
    lines += [_LINES[name].format(value) for name, value in scores.items() if name in _LINES]
    if per_class := scores.get("per_class"):
        width = max(map(len, per_class))
        lines += ["", *(f"  {name:{width}}  {value:7.2%}" for name, value in per_class.items())]
    return "\n".join(lines)


def _draw_examples(path: Path, predictor: Predictor, shapes: Shapes, trial: evaluation.Trial) -> None:
    """Evenly spaced shapes of the split, not the best ones, below their ground truth."""
    task, random = predictor.task, np.random.default_rng(trial.seed)
    places = np.unique(np.linspace(0, len(shapes) - 1, _DRAWN_SHAPES).astype(int))
    truths, results = [], []
    for index in shapes.labels.argsort(kind="stable")[places]:
        batch = trial.draw(shapes, index[None], random)
        answers = evaluation.vote(task, predictor.model, batch, trial.votes, random)[1]
        scores = task.scores(task.records(answers, batch))
        if isinstance(task, Segment):
            assert batch.parts is not None
            truth, found = (pictures.part_colours(ids.numpy()) for ids in (batch.parts, task.ids[answers.argmax(1)]))
            title = f"predicted, mIoU {scores['instance_miou']:.0%}"
        else:
            assert batch.normals is not None
            truth, found = (pictures.normal_colours(normals.numpy()) for normals in (batch.normals, answers))
            title = f"predicted, 1 - cos {scores['oriented_error']:.3f}"
        truths.append(pictures.Panel("ground truth", batch.points.numpy(), truth))
        results.append(pictures.Panel(title, batch.points.numpy(), found))
    pictures.draw_clouds(path, truths + results, predictor.config.preprocessing.up, len(truths), inches=2)
