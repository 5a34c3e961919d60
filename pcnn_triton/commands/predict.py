"""`pcnn predict`."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from pcnn_triton import io
from pcnn_triton.commands import console, processes
from pcnn_triton.datasets.files import inputs_under, without_results
from pcnn_triton.errors import InputError
from pcnn_triton.training import pictures
from pcnn_triton.training.prediction import Predictor
from pcnn_triton.training.task import Report, listed
from pcnn_triton.training.tasks import TASKS

_SHOWN_CLASSES = 3
_DRAWN_FILES = 16


def run(
    run: Path,
    files: list[Path],
    out: Path | None = None,
    overwrite: bool = False,
    picture: Path | None = None,
    as_json: bool = False,
    device: str | None = None,
    **options: Any,
) -> int:
    """A file that cannot be used is reported and the others go on; the exit status is then 2."""
    with processes.joined() as team:
        predictor = Predictor(run, console.choose_device(device or team.device))
        task, is_main = predictor.task, team.rank == 0
        once = Report(console.note) if is_main else Report()
        task.check_prediction(options, once)
        if picture:
            pictures.check_drawable(picture, overwrite)
        files = [file for path in files for file in _files_at(path, out, once)]
        targets = _targets(files, out, task.result_name, overwrite)
        team.gather([])  # or one process would find that another's results exist

        mine = range(team.rank, len(files), team.size)
        outcomes: list[tuple[int, dict[str, Any], pictures.Panel | None]] = []
        with console.progress("Predicting", is_main) as update:
            for done, index in enumerate(mine):
                path, target, report = files[index], targets[index], Report(console.note, update).part(done, len(mine))
                report.progress(0, 1)
                try:
                    file = task.read(path, options, target)
                    prediction = task.predict(predictor.model, file, options, report)
                    if target:
                        io.write(target, task.with_answers(file, prediction, target), overwrite=overwrite)
                except (InputError, OSError) as error:
                    console.note(f"pcnn: {error}")
                    continue
                if not as_json:
                    print(f"{path}: {target or prediction.likeliest(_SHOWN_CLASSES)}\n", end="", flush=True)
                answer = {name: getattr(prediction, name) for name in ("label", "probabilities", "unfamiliar")}
                entry = {"file": str(path)} | ({"output": str(target)} if target else answer)
                is_drawn = picture and len(outcomes) < _DRAWN_FILES
                outcomes.append((index, entry, task.panel(path.name, file, prediction, options) if is_drawn else None))
                del file, prediction  # or two large files would be in memory at once
        outcomes = sorted(team.gather(outcomes))
    if not is_main:
        return 0
    if as_json:
        print(json.dumps({"predictions": [entry for _, entry, _ in outcomes]}))
    if picture and (panels := [panel for _, _, panel in outcomes if panel]):
        task.draw_panels(picture, panels[:_DRAWN_FILES], options)
    return 0 if len(outcomes) == len(files) else 2


def _files_at(path: Path, out: Path | None, report: Report) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := inputs_under(path)):
        raise InputError(f"{path}: has no files that end in {' '.join(io.READABLE)}")
    files = without_results(found, [kind.result_name for kind in TASKS if kind.result_name])
    if out and path.resolve() in out.resolve().parents:
        files = [file for file in files if not file.resolve().is_relative_to(out.resolve())]
    if results := [str(file) for file in sorted(set(found) - set(files))]:
        report.note(f"Skipping what looks like earlier results: {listed(results)}. Name such a file to predict it.")
    if not files:
        raise InputError(f"{path}: all its files are in {out}, where the results go")
    return files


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
