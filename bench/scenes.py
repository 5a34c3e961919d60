"""Train, score and time the scene task through its commands, beside KPConv and boosted trees.

`python -m bench.scenes airborne ours KPConv trees` keeps its runs in build/scenes, and its figures in
results/scenes.json.
"""

import argparse
import contextlib
import csv
import dataclasses
import io as text
import json
import time
from pathlib import Path
from types import MappingProxyType

import pcnn_triton as pcnn
import pcnn_triton_cli
from bench import inputs, kpconv, trees
from pcnn_triton import io
from pcnn_triton.datasets.scenes.layouts import list_tiles
from pcnn_triton.datasets.scenes.tiles import codes_of
from pcnn_triton.training import tasks
from pcnn_triton.training.scenes.scores import confusion_of, scores_of

RESULTS = Path(__file__).parent / "results" / "scenes.json"
_KITTI = (
    "car bicycle motorcycle truck other-vehicle person bicyclist motorcyclist road parking sidewalk other-ground "
    "building fence vegetation trunk terrain pole sign"
)
CLASSES = {
    "airborne": ["ground=2", "vegetation=3,4,5", "building=6"],
    "oakland": ["vegetation=1", "wire=2", "pole=3", "ground=4", "facade=5"],
    "semantickitti": [f"{name}={code}" for code, name in enumerate(_KITTI.split(), 1)],
}


class KPConvScene(tasks.Scene):
    presets = MappingProxyType(
        {"kpconv": dataclasses.replace(tasks.Scene.presets["voxels"], network=kpconv.KPConvSegmenter)}
    )


def command(*arguments):
    with contextlib.redirect_stdout(text.StringIO()) as output:
        if status := pcnn_triton_cli.main(list(map(str, arguments))):
            raise SystemExit(status)
    return output.getvalue()


def points_a_second(answer, files):
    """From files in memory to their answers: the best of three passes."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        for file in files:
            answer(file)
        seconds.append(time.perf_counter() - began)
    return round(sum(len(file.points) for file in files) / min(seconds))


def network(data, run, preset, minutes):
    """A finished run is scored again without training."""
    recipe = "--classes", *CLASSES[data.name], "--preset", preset, "--minutes", minutes
    command("train", "scene", data, "--out", run, "--resume", *recipe)
    scores, predictor = json.loads(command("eval", run, data, "--json", "--overwrite")), pcnn.Predictor(run)
    steps = int(list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))[-1]["step"])
    speed = points_a_second(predictor, [io.read(path) for path in list_tiles(data)["test"]])
    return scores, {"minutes": minutes, "steps": steps, "points_a_second": speed}


def boosted_trees(data, run):
    """With the classes and the scale of our run."""
    config, splits = pcnn.Predictor(run).config, list_tiles(data)
    training, test = ([io.read(path) for path in splits[split]] for split in ("train", "test"))

    def labels(file):
        return config.labels.of(codes_of(file, config.reading.label))

    fitted = trees.fit([trees.describe(file, config.reading) for file in training], list(map(labels, training)))
    began = time.perf_counter()
    found = [fitted.predict(trees.describe(file, config.reading)) for file in test]
    speed = round(sum(map(len, found)) / (time.perf_counter() - began))
    confusion = sum(map(confusion_of, map(labels, test), found, [len(config.labels)] * len(test)))
    return scores_of(confusion, config.classes), {"points_a_second": speed}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=CLASSES)
    parser.add_argument("methods", nargs="+", choices=("ours", "KPConv", "trees"), help="trees need our run")
    parser.add_argument("--minutes", type=float, default=10.0)
    parser.add_argument("--runs", type=Path, default=Path("build/scenes"))
    options = parser.parse_args()
    tasks.TASKS = (*tasks.TASKS, KPConvScene)
    data = inputs.DATA / "scenes" / options.data
    for method in options.methods:
        if method == "trees":
            scores, figures = boosted_trees(data, options.runs / f"{data.name}-ours")
        else:
            preset = "voxels" if method == "ours" else "kpconv"
            scores, figures = network(data, options.runs / f"{data.name}-{method}", preset, options.minutes)
        percentages = {name: round(100 * iou, 1) for name, iou in scores["per_class"].items()}
        figures = {"miou": round(100 * scores["miou"], 1), "iou": percentages} | figures
        print(data.name, method, figures, flush=True)
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        results.setdefault(data.name, {})[method] = figures
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
