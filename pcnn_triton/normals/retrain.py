"""Make the shipped weights: generate shapes, train on them with `pcnn train normals`, then on harder variants."""

import argparse
import functools
import shutil
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.commands import console, train
from pcnn_triton.normals import variants, weights
from pcnn_triton.normals.surfaces import CLOSED_KINDS, random_surface
from pcnn_triton.training.run_folder import RunFolder

SHAPES = 2000
POINTS = 16384
EPOCHS = 5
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
    io.write(path, io.PointFile(points.astype(np.float64)).with_normals(normals))


def retrain(folder: Path, out: Path = weights.PATH, shapes: int = SHAPES, epochs: int = EPOCHS) -> None:
    learn = functools.partial(train.run, "normals", resume=True, cpu=True, validation=0.01)
    write_shapes(folder / "shapes", shapes)
    learn(folder / "shapes", folder / "run", epochs=epochs)
    write_variants(folder / "shapes", folder / "variants")
    second = {"epochs": round(_SECOND_EPOCHS * epochs), "learning_rate": _SECOND_RATE, "start_from": folder / "run"}
    learn(folder / "variants", folder / "second-run", **second)  # type: ignore[arg-type]
    with io.atomic(out) as temporary:
        shutil.copyfile(RunFolder(folder / "second-run").weights, temporary)
    console.note(f"The weights are in {out}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the shapes and the run; the same folder again continues")
    parser.add_argument("--out", type=Path, default=weights.PATH, help="by default, replaces the package's weights")
    parser.add_argument("--shapes", type=int, default=SHAPES)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    retrain(**vars(parser.parse_args()))
