"""`pcnn retrain`: generate shapes, train on them with `pcnn train normals`, then on harder variants."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from pcnn_triton import io
from pcnn_triton.commands import console, train
from pcnn_triton.errors import InputError
from pcnn_triton.normals import weights
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.synthetic import variants
from pcnn_triton.training.synthetic.surfaces import CLOSED_KINDS, SCANNED_KINDS, SIDELESS_KINDS, random_surface

POINTS = 16384
_SECOND_EPOCHS = 0.6  # of the first run's
_SECOND_RATE = 4e-3


def write_shapes(folder: Path, count: int) -> None:
    """A folder for each kind of surface. Seeds from `count` upwards are left for testing."""
    with console.progress("Generating") as update:
        for seed in range(count):
            update(seed, count)
            if not any(folder.glob(f"*/{seed}.ply")):
                points, normals, kind = random_surface(seed, POINTS)
                _write(folder / kind / f"{seed}.ply", points, normals)


def write_variants(source: Path, folder: Path) -> None:
    """Three quarters of the shapes: of the closed ones, 30% as blades and 30% as open pieces."""
    for path in source.glob("*/*.ply"):
        if int(path.stem) % 4 == 3:
            continue
        file, kind, rng = io.read(path), path.parent.name, np.random.default_rng([int(path.stem), 1])
        points, normals = file.points, file.normals
        assert normals is not None
        if kind in CLOSED_KINDS and (choice := rng.random()) < 0.6:
            vary = variants.blade if choice < 0.3 else variants.piece
            kind, (points, normals) = vary.__name__, vary(rng, points, normals)
        _write(folder / kind / path.name, points, normals)


def _write(path: Path, points: np.ndarray, normals: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # an interrupted run wrote it
        io.write(path, io.PointFile(points.astype(np.float64)).with_normals(normals))


def _learn(shapes: Path, out: Path, **choices: Any) -> None:
    for choice, kinds in (("open_classes", SIDELESS_KINDS), ("scanned_classes", SCANNED_KINDS)):
        choices[choice] = tuple(kind for kind in kinds if (shapes / kind).exists())
    train.run("normals", shapes, out, resume=True, cpu=True, validation=0.01, **choices)


def run(folder: Path, out: Path | None, shapes: int, epochs: int, overwrite: bool) -> None:
    out = out or folder / weights.PATH.name
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists: add --overwrite to replace it")
    folder.mkdir(parents=True, exist_ok=True)
    if not out.parent.is_dir():
        raise InputError(f"cannot write {out}: there is no folder {out.parent}")
    write_shapes(folder / "shapes", shapes)
    _learn(folder / "shapes", folder / "run", epochs=epochs)
    write_variants(folder / "shapes", folder / "variants")
    second = {"epochs": round(_SECOND_EPOCHS * epochs), "learning_rate": _SECOND_RATE, "start_from": folder / "run"}
    _learn(folder / "variants", folder / "second-run", **second)
    with io.atomic(out) as temporary:
        shutil.copyfile(RunFolder(folder / "second-run").weights, temporary)
    console.note(f"The weights are in {out}.")
