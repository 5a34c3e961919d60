"""`pcnn predict`."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton import io
from pcnn_triton.commands import console
from pcnn_triton.datasets.preparing import Shape
from pcnn_triton.errors import InputError
from pcnn_triton.training import pictures
from pcnn_triton.training.prediction import Prediction, Predictor

_SHOWN_CLASSES = 3
_DRAWN_FILES = 16
_DRAWN_POINTS = 20_000


def run(
    run: Path,
    files: list[Path],
    out: Path | None = None,
    overwrite: bool = False,
    columns: tuple[str, ...] | None = None,
    picture: Path | None = None,
    as_json: bool = False,
    device: str | None = None,
    **options: Any,
) -> int:
    """A file that cannot be used is reported and the others go on; the exit status is then 2."""
    predictor = Predictor(run, console.choose_device(device))
    config = predictor.config
    predictor.check(up=options.get("up"), category=options.get("category"))
    if picture:
        pictures.check_drawable(picture, overwrite)
    targets = _targets(files, out, predictor.task.per_point, overwrite)
    console.note_up(config, options.get("up"), predictor.task.takes_whole_clouds)
    console.note_columns(config, columns)

    results = []
    panels: list[pictures.Panel] = []
    with console.progress("Predicting") as update:
        for done, (path, target) in enumerate(zip(files, targets, strict=True)):
            update(done, len(files))
            try:
                file = io.read(path, columns=columns)
                prediction = predictor(file, **options)
                if target:
                    io.write(target, _with_answers(file, prediction, target), overwrite=overwrite)
            except (InputError, OSError) as error:
                console.note(f"pcnn: {error}")
                continue
            answer = {"label": prediction.label, "probabilities": prediction.probabilities}
            results.append({"file": str(path)} | ({"output": str(target)} if target else answer))
            if not as_json:
                print(f"{path}: {target or _likeliest(prediction, _SHOWN_CLASSES)}", flush=True)
            if picture and len(panels) < _DRAWN_FILES:
                panels.append(_panel(path, Shape.of(file, units=options.get("units")), prediction))
    if as_json:
        print(json.dumps({"predictions": results}))
    if picture and panels:
        pictures.draw_clouds(picture, panels, options.get("up") or config.preprocessing.up)
    return 0 if len(results) == len(files) else 2


def _targets(files: list[Path], out: Path | None, column: str | None, overwrite: bool) -> list[Path] | list[None]:
    """Where each file's per-point results go. Everything is refused before anything is written."""
    if column is None:
        if out:
            raise InputError("--out is for per-point results, and a classifier has none; --json prints its answers")
        return [None] * len(files)
    if out and out.suffix.lower() in io.READABLE and not out.is_dir():
        if len(files) > 1:
            raise InputError(f"--out must be a folder when there are several files, but got {out}")
        targets = [out]
    else:
        if out:
            out.mkdir(parents=True, exist_ok=True)
        # Surveys stay LAS, which keeps their coordinate system.
        suffixes = [file.suffix if file.suffix.lower() in (".las", ".laz") else ".ply" for file in files]
        targets = [
            (out or file.parent) / f"{file.stem}_{column}{suffix}" for file, suffix in zip(files, suffixes, strict=True)
        ]
    uses = Counter(path.resolve() for path in (*targets, *files))
    for target, file in zip(targets, files, strict=True):
        if uses[target.resolve()] > 1:
            raise InputError(f"{target} would be an input or another file's result too; predict these separately")
        io.check_writable(target, file, overwrite=overwrite)
    return targets


def _with_answers(file: io.PointFile, prediction: Prediction, target: Path) -> io.PointFile:
    if prediction.normals is not None:
        return file.with_normals(prediction.normals)
    assert prediction.parts is not None
    file = file.with_columns(predicted_part=prediction.parts.astype(np.int32))
    # PLY is what viewers open. In any other format, colours would pass for measured ones.
    is_painted = target.suffix.lower() == ".ply" and file.colours is None
    return file.with_colours(pictures.part_colours(prediction.parts)) if is_painted else file


def _likeliest(prediction: Prediction, count: int) -> str:
    ranked = list((prediction.probabilities or {}).items())[:count]
    return ", ".join(f"{name} {probability:.1%}" for name, probability in ranked)


def _panel(path: Path, shape: Shape, prediction: Prediction) -> pictures.Panel:
    sample = shape.sample(_DRAWN_POINTS)
    if prediction.parts is not None:
        return pictures.Panel(path.name, sample.points, pictures.part_colours(prediction.parts[sample.rows]))
    if prediction.normals is not None:
        return pictures.Panel(path.name, sample.points, pictures.normal_colours(prediction.normals[sample.rows]))
    return pictures.Panel(f"{path.name}\n{_likeliest(prediction, 1)}", sample.points)
