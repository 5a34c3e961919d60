"""Make the shipped weights: generate shapes, and train on them with `pcnn train normals`."""

import argparse
import shutil
from pathlib import Path

import numpy as np

from pcnn_triton import io
from pcnn_triton.commands import console, train
from pcnn_triton.normals import weights
from pcnn_triton.normals.surfaces import random_surface
from pcnn_triton.training.run_folder import RunFolder

SHAPES = 2000
POINTS = 16384
EPOCHS = 5


def write_shapes(folder: Path, count: int) -> None:
    """A folder for each kind of surface. Seeds from `count` upwards are left for testing."""
    with console.progress("Generating") as update:
        for seed in range(count):
            update(seed, count)
            if not any(folder.glob(f"*/{seed}.ply")):
                points, normals, kind = random_surface(seed, POINTS)
                (folder / kind).mkdir(parents=True, exist_ok=True)
                io.write(folder / kind / f"{seed}.ply", io.PointFile(points.astype(np.float64)).with_normals(normals))


def retrain(folder: Path, out: Path = weights.PATH, shapes: int = SHAPES, epochs: int = EPOCHS) -> None:
    write_shapes(folder / "shapes", shapes)
    train.run("normals", folder / "shapes", folder / "run", resume=True, cpu=True, epochs=epochs, validation=0.01)
    with io.atomic(out) as temporary:
        shutil.copyfile(RunFolder(folder / "run").weights, temporary)
    console.note(f"The weights are in {out}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the shapes and the run; the same folder again continues")
    parser.add_argument("--out", type=Path, default=weights.PATH, help="by default, replaces the package's weights")
    parser.add_argument("--shapes", type=int, default=SHAPES)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    retrain(**vars(parser.parse_args()))
