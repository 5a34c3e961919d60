"""Variants of the classifier's recipe, scored on a fifth of the training shapes that is the same for every seed.

python -m bench.recipes train VARIANT SEED DATA EPOCHS BATCH_SIZE OUT   # appends a line to OUT/recipes.jsonl
python -m bench.recipes report OUT                                      # prints a table, and draws OUT/sampling.png
"""

import argparse
import dataclasses
import json
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from pcnn_triton.nn import PCNNConv
from pcnn_triton.training import loop
from pcnn_triton.training.hardware import is_bfloat16_faster
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import batches, planning, splitting
from pcnn_triton.training.shapes.config import ShapeChoices
from pcnn_triton.training.shapes.training_set import ShapeSet
from pcnn_triton.training.task import Report
from pcnn_triton.training.tasks.classify import Classify

NARROW = {"convolution": "narrow", "depths": [0, 3, 2], "skipping": 0.1}
CHANGES = {  # to a preset's network, and to its augmentation
    "mixed": ({}, {"mixed": 0.5}),
    "sharp": ({"kernel_scale": 0.5}, {}),
    "narrow": (NARROW, {}),
    "depthwise": (NARROW | {"convolution": "depthwise"}, {}),
    "fine": ({"depths": [1, 2, 1]}, {}),
    "quarter": ({}, {"turn": "quarter"}),
    "even": ({}, {"uneven": 1.0, "thinned": 0.0, "thinning": 1.0}),
    "unweighted": ({}, {}),
    "scaled": ({"resolution": 1024}, {}),  # σ = N^-1/2 at every count, as in the paper
}
CURVES = {"even-density": "density weights", "even-uniform": "uniform weights", "even-pointnet": "PointNet"}
COUNTS, RATIOS, UNEVEN_COUNT = (1024, 768, 512, 384, 256, 128, 64), (1, 10, 100, 1000, 10_000), 512
SCORED_AT_ONCE = 128


def parse(variant):
    preset, *names = variant.split("+")
    network, augmentation = {}, {}
    for name in names:
        network, augmentation = network | CHANGES[name][0], augmentation | CHANGES[name][1]
    return preset, network, augmentation


class Unweighted(Classify):
    def build(self):
        model = super().build()
        for layer in model.modules():
            if isinstance(layer, PCNNConv):
                layer.extension = "uniform"
        return model


def prepare(variant, seed, path, epochs, batch_size, folder, share):
    """The task, and the shapes to train on and to score."""
    preset, network, augmentation = parse(variant)
    choices = ShapeChoices(preset, epochs=epochs, batch_size=batch_size, seed=seed, validation=share)
    data = Classify.load(path, Classify.presets[preset].points, choices, Report())
    training, held_out = splitting.split(data, str(path), share, splitting.History())
    config = planning.plan(Classify, dataclasses.replace(data, train=training, validation=held_out), path, choices)
    augmentation = dataclasses.replace(config.augmentation, **augmentation)
    config = dataclasses.replace(config, options=config.options | network, augmentation=augmentation)
    return (Unweighted if "unweighted" in variant else Classify)(config, folder), training, held_out


def train(variant, seed, data, epochs, batch_size, out, validation):
    folder = RunFolder(out / "runs" / f"{data.name}-{variant}-{seed}-{epochs}-{batch_size}-{validation:g}")
    task, training, held_out = prepare(variant, seed, data, epochs, batch_size, folder, validation)
    shapes, accelerator = ShapeSet(task, training, held_out, splitting.History()), loop.start_accelerator()
    trainer = loop.Trainer(shapes, accelerator, is_bfloat16_faster(accelerator.device))
    began, steps = time.monotonic(), epochs * shapes.epoch_steps
    while trainer.step < steps:  # on a GPU, `run` would spend a third of its time validating and saving
        trainer.train_step()
        trainer.step += 1
        if trainer.step % 1000 == 0:
            print(f"{folder.path.name}: step {trainer.step} of {steps}, {time.monotonic() - began:.0f} s", flush=True)
    if held_out is None:  # a run for `pcnn eval`
        folder.path.mkdir(parents=True)
        folder.write_config(task.config)
        shapes.store()
        folder.write_results(trainer.average, [{"epoch": epochs, "seconds": time.monotonic() - began}])
        return
    line = {"variant": variant, "seed": seed, "data": data.name, "epochs": epochs, "batch_size": batch_size}
    line |= {"shapes": len(held_out), "steps": steps, "seconds": round(time.monotonic() - began, 1)}
    trials = [(count, 1) for count in COUNTS] + [(UNEVEN_COUNT, ratio) for ratio in RATIOS[1:]]
    trials += [(256, ratio) for ratio in RATIOS[1:]]
    line["device"] = torch.cuda.get_device_name() if accelerator.device.type == "cuda" else "cpu"
    line["scores"] = [score(task, trainer.average, held_out, *trial) for trial in trials]
    out.mkdir(parents=True, exist_ok=True)
    with (out / "recipes.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


@torch.inference_mode()
def score(task, model, shapes, points, uneven):
    """Every run gets the same samples."""
    random, device, outputs = np.random.default_rng(0), next(model.parameters()).device, []
    for chosen in np.split(np.arange(len(shapes)), range(SCORED_AT_ONCE, len(shapes), SCORED_AT_ONCE)):
        outputs.append(task.outputs(model, batches.draw(shapes, chosen, points, random, uneven).to(device)))
    is_right = torch.cat(outputs).argmax(1).cpu().numpy() == shapes.labels
    by_class = np.mean([is_right[shapes.labels == label].mean() for label in np.unique(shapes.labels)])
    return {"points": points, "uneven": uneven, "accuracy": is_right.mean(), "class_accuracy": by_class}


def report(out):
    runs = defaultdict(lambda: defaultdict(list))  # for each recipe and trial, the seeds' accuracies
    for line in map(json.loads, (out / "recipes.jsonl").read_text().splitlines()):
        recipe = line["data"], line["variant"], line["epochs"], line["batch_size"]
        for each in line["scores"]:
            runs[recipe][each["points"], each["uneven"]].append(100 * each["accuracy"])
        runs[recipe]["by class", 1].append(100 * line["scores"][0]["class_accuracy"])
    print(
        "| data | variant | epochs | batch | seeds | 1,024 points | 512 | 256 | 128 | by class |\n"
        + "| --- " * 10
        + "|"
    )
    for recipe, trials in sorted(runs.items()):
        seeds = [trials[count, 1] for count in (1024, 512, 256, 128, "by class")]
        cells = [f"{np.mean(each):.2f} ({min(each):.1f} to {max(each):.1f})" for each in seeds]
        print("|", " | ".join(map(str, [*recipe, len(seeds[0]), *cells])), "|")
    if curves := {CURVES[recipe[1]]: trials for recipe, trials in runs.items() if recipe[1] in CURVES}:
        plot(curves, out / "sampling.png")


def plot(curves, path):
    """Means over the seeds, in bands from the worst to the best."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    panels = [
        (left, COUNTS, [(count, 1) for count in COUNTS], "points, evenly drawn"),
        (right, RATIOS, [(UNEVEN_COUNT, ratio) for ratio in RATIOS], f"unevenness, at {UNEVEN_COUNT} points"),
    ]
    for axes, places, trials, label in panels:
        for name, scores in sorted(curves.items()):
            values = np.array([scores[trial] for trial in trials])
            axes.plot(places, values.mean(1), marker="o", label=name)
            axes.fill_between(places, values.min(1), values.max(1), alpha=0.2)
        axes.set(xscale="log", xlabel=label, ylabel="validation accuracy, %")
        axes.set_xticks(places, [f"{place:,}" for place in places])
        axes.minorticks_off()
    left.invert_xaxis()
    left.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    training, reporting = commands.add_parser("train"), commands.add_parser("report")
    training.add_argument("variant")
    for name, kind in {"seed": int, "data": Path, "epochs": int, "batch_size": int}.items():
        training.add_argument(name, type=kind)
    training.add_argument("--validation", type=float, default=0.2, help="0 scores nothing, and keeps the run in OUT")
    for command, function in ((training, train), (reporting, report)):
        command.add_argument("out", type=Path)
        command.set_defaults(function=function)
    options = vars(parser.parse_args())
    options.pop("function")(**options)


if __name__ == "__main__":
    main()
