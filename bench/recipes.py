"""Train a variant of a classifier's recipe, and score it on a fifth of the training shapes, the same for every seed.

python -m bench.recipes DATA VARIANT EPOCHS SEED  # adds a line to bench/results/recipes.jsonl, or to --out

`bench/variants.py` has the variants, and `python -m bench.report` makes the tables and the plot.
"""

import argparse
import dataclasses
import json
import tempfile
from pathlib import Path

import numpy as np
import torch

from bench.recipe_report import KEPT, TRIALS
from bench.variants import Variant
from pcnn_triton.training import loop
from pcnn_triton.training.hardware import is_bfloat16_faster
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import batches, planning, splitting
from pcnn_triton.training.shapes.config import ShapeChoices
from pcnn_triton.training.shapes.training_set import ShapeSet
from pcnn_triton.training.task import Report

HELD_OUT = 0.2
SCORED_AT_ONCE = 128


def train(path, variant, epochs, seed, batch_size, folder):
    """The task, its model and the held-out shapes."""
    preset, *changes = variant.split("+")
    choices = ShapeChoices(preset, epochs=epochs, batch_size=batch_size, seed=seed, validation=HELD_OUT)
    data = Variant.load(path, Variant.presets[preset].points, choices, Report())
    training, held_out = splitting.split(data, str(path), HELD_OUT, splitting.History())
    config = planning.plan(Variant, dataclasses.replace(data, train=training, validation=held_out), path, choices)
    task, accelerator = Variant(config, folder, changes), loop.start_accelerator()
    shapes = ShapeSet(task, training, held_out, splitting.History())
    trainer = loop.Trainer(shapes, accelerator, is_bfloat16_faster(accelerator.device))
    while trainer.step < epochs * shapes.epoch_steps:  # `run` would also validate and save
        trainer.train_step()
        trainer.step += 1
    return task, trainer.average, held_out


@torch.inference_mode()
def score(task, model, shapes, points, uneven):
    """Every run gets the same samples."""
    random, device, outputs = np.random.default_rng(0), next(model.parameters()).device, []
    for chosen in np.split(np.arange(len(shapes)), range(SCORED_AT_ONCE, len(shapes), SCORED_AT_ONCE)):
        outputs.append(task.outputs(model, batches.draw(shapes, chosen, points, random, uneven).to(device)))
    is_right = torch.cat(outputs).argmax(1).cpu().numpy() == shapes.labels
    return {"points": points, "uneven": uneven, "right": int(is_right.sum())}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, kind in {"data": Path, "variant": str, "epochs": int, "seed": int}.items():
        parser.add_argument(name, type=kind)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--out", type=Path, default=KEPT)
    options = parser.parse_args()
    line = {name: getattr(options, name) for name in ("variant", "epochs", "seed", "batch_size")}
    with tempfile.TemporaryDirectory() as folder:
        task, model, held_out = train(options.data, **line, folder=RunFolder(Path(folder)))
    device = torch.cuda.get_device_name() if next(model.parameters()).is_cuda else "cpu"
    line |= {"data": options.data.name, "shapes": len(held_out), "device": device}
    line["scores"] = [score(task, model, held_out, *trial) for trial in TRIALS]
    with options.out.open("a") as file:
        file.write(json.dumps(line) + "\n")


if __name__ == "__main__":
    main()
