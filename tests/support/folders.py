"""Small data sets on disk, and the command line in this process."""

import numpy as np

import pcnn_triton_cli
from pcnn_triton import io
from pcnn_triton.shapes import NAMES, random_shapes

POINTS = 64
CLASSES = ("cone", "=torus $x^$")  # users' names must stay text


def write_classes(folder, counts=(("train", 16), ("test", 6))):
    """Cones and tori, far from the origin and in other units."""
    for seed, (split, count) in enumerate(counts):
        clouds, labels = random_shapes(12 * count, POINTS, seed)
        for name, kind in zip(CLASSES, ("cone", "torus"), strict=True):
            (folder / name / split).mkdir(parents=True, exist_ok=True)
            for index, cloud in enumerate(clouds[labels == NAMES.index(kind)][:count].double().numpy()):
                np.save(folder / name / split / f"{index}.npy", 40 * cloud + [5e5, 4e6, 0])
    return folder


def ball(random, count):
    """A sphere with its normals. The upper half is part 7, and the lower one part 3."""
    normals = random.standard_normal((count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return io.PointFile(normals * 3 + 10, {"label": np.where(normals[:, 2] > 0, 7, 3)}).with_normals(normals)


def write_balls(folder):
    random = np.random.default_rng(0)
    for name in ("marble", "planet"):
        (folder / name).mkdir(parents=True)
        for index in range(8):
            io.write(folder / name / f"{index}.npz", ball(random, POINTS + 8 * index))
    return folder


def pcnn(*arguments):
    return pcnn_triton_cli.main(list(map(str, arguments)))
