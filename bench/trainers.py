"""A trainer of any preset, on generated shapes."""

from pathlib import Path

import numpy as np

from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.training import loop
from pcnn_triton.training.hardware import is_bfloat16_faster
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import planning
from pcnn_triton.training.shapes.config import SPARE_POINTS
from pcnn_triton.training.shapes.splitting import History
from pcnn_triton.training.shapes.training_set import ShapeSet
from pcnn_triton.training.synthetic.surfaces import random_surface
from pcnn_triton.training.tasks import find_task


def new_trainer(task, preset, folder, accelerator):
    kind, preset = find_task(task, preset)
    choices = kind.choices_type(preset, epochs=1000, turn="any")
    surfaces = [random_surface(seed, SPARE_POINTS * kind.presets[preset].points, "machine") for seed in range(8)] * 4
    points, normals = (np.concatenate(column) for column in list(zip(*surfaces, strict=True))[:2])
    parts = (points[:, 2] > 0).astype(np.int64) if task == "segment" else None
    shapes = Shapes(
        points, np.arange(33) * (len(points) // 32), np.arange(32) % 2, parts, normals if task == "normals" else None
    )
    config = planning.plan(kind, Dataset("bench", ("a", "b"), shapes), Path("bench"), choices)
    run = RunFolder(folder)
    run.write_config(config)
    data = ShapeSet(kind(config, run), shapes, None, History())
    return loop.Trainer(data, accelerator, is_bfloat16_faster(accelerator.device)), config
