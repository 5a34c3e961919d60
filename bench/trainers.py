"""A trainer of any preset, on generated shapes."""

import numpy as np

from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.training import loop, planning
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.synthetic.surfaces import random_surface
from pcnn_triton.training.tasks import TASKS


def new_trainer(task, preset, folder, accelerator):
    kind, choices = TASKS[task], planning.Choices(preset, epochs=1000, turn="any")
    surfaces = [random_surface(seed, choices.points_to_load(kind), "machine") for seed in range(8)] * 4
    points, normals = (np.concatenate(column) for column in list(zip(*surfaces, strict=True))[:2])
    parts = (points[:, 2] > 0).astype(np.int64) if task == "segment" else None
    shapes = Shapes(
        points, np.arange(33) * (len(points) // 32), np.arange(32) % 2, parts, normals if task == "normals" else None
    )
    config = planning.plan(kind, Dataset("bench", ("a", "b"), shapes), "bench", shapes, None, choices)
    run = RunFolder(folder)
    run.write_config(config)
    return loop.Trainer(kind(config), shapes, None, run, accelerator), config
