"""`pcnn eval`."""

import json
from pathlib import Path
from typing import Any

from pcnn_triton.commands import console
from pcnn_triton.errors import InputError
from pcnn_triton.training import pictures
from pcnn_triton.training.prediction import Predictor
from pcnn_triton.training.task import Report


def run(
    run: Path,
    data: Path,
    picture: Path | None = None,
    overwrite: bool = False,
    as_json: bool = False,
    device: str | None = None,
    **options: Any,
) -> None:
    predictor = Predictor(run, console.choose_device(device))
    task = predictor.task
    if picture:
        pictures.check_drawable(picture, overwrite)
    with console.progress("Evaluating") as update:
        found = task.evaluate(predictor.model, data, options, bool(picture), Report(console.note, update))
    print(json.dumps({"task": task.name} | found.scores) if as_json else found.text, flush=True)
    if picture:
        found.draw(picture)
    elif task.usual_picture:
        try:
            pictures.check_drawable(run / task.usual_picture, overwrite)
            found.draw(run / task.usual_picture)
            console.note(f"Drew {run / task.usual_picture}.")
        except InputError as error:  # the scores are already out, so this is no reason to fail
            console.note(f"No picture was drawn: {error}")
