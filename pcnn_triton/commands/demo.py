"""`pcnn demo`: the other commands, on generated shapes in class folders."""

import itertools
import shlex
from pathlib import Path

from pcnn_triton import io
from pcnn_triton.commands import console, eval, predict, train
from pcnn_triton.errors import InputError
from pcnn_triton.training.synthetic.shapes import NAMES, random_shapes

_POINTS = 1024
_STRETCH = 1.2


def run(out: Path | None, epochs: int, shapes: int) -> None:
    if out is None:
        out = next(path for number in itertools.count(1) if not (path := Path(f"pcnn-demo-{number}")).exists())
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder; choose another --out")
    data, run, picture = out / "shapes", out / "run", out / "predictions.png"

    console.note(f"Writing stretched and turned shapes ({', '.join(NAMES)}) to {data}")
    for seed, (split, count) in enumerate((("train", shapes), ("test", shapes // 4))):
        clouds, labels = random_shapes(count, _POINTS, seed)
        for index, (cloud, label) in enumerate(zip(clouds.numpy(), labels.tolist(), strict=True)):
            folder = data / NAMES[label] / split
            folder.mkdir(parents=True, exist_ok=True)
            io.write(folder / f"shape_{index:04}.ply", cloud)

    _show("train", "classify", data, "--out", run, "--epochs", epochs, "--turn", "any", "--stretch", _STRETCH)
    train.run("classify", data, run, epochs=epochs, turn="any", stretch=_STRETCH)
    _show("eval", run, data)
    eval.run(run, data)
    examples = [min(folder.iterdir()) for folder in sorted(data.glob("*/test"))]
    _show("predict", run, *examples, "--picture", picture)
    predict.run(run, examples, picture=picture)
    console.note(f"\nSee {picture}, and the curves and confusion matrix in {run}.")


def _show(*arguments: object) -> None:
    console.note(f"\n$ pcnn {shlex.join(map(str, arguments))}")
