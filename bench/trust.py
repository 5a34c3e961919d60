"""How well a classifier's probabilities and its `unfamiliar` flag hold, on shapes that had no part in setting them.

python -m bench.trust OUT                      # generated parts, 20 meshes a class
python -m bench.trust OUT --modelnet10 FOLDER  # its training split, with three classes left out at random
"""

import argparse
from pathlib import Path

import numpy as np

from pcnn_triton import Predictor, datasets, io
from pcnn_triton.commands import train
from pcnn_triton.training.synthetic.shapes import random_shapes

PARTS = ("bolt", "bracket", "flange", "gear")
MOST_STRANGERS = 600


def stacked(*rings):
    """A mesh through rings of equally many corners, each an `[n,2]` outline and a height."""
    points = np.concatenate([np.c_[outline, np.full(len(outline), height)] for outline, height in rings])
    corners = len(rings[0][0])
    own = np.arange(len(points) - corners)
    beside = own - own % corners + (own + 1) % corners
    faces = np.r_[np.c_[own, beside, own + corners], np.c_[beside, beside + corners, own + corners]]
    return io.PointFile(points, faces=faces)


def part(name, random):
    a, b, c = random.uniform(0.6, 1.4, 3)
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    if name == "bolt":
        head = circle / np.cos(angles % (np.pi / 3) - np.pi / 6)[:, None]
        shaft = 0.5 * a * circle
        return stacked((0 * head, 0), (head, 0), (head, 0.7 * b), (shaft, 0.7 * b), (shaft, 4 * c), (0 * shaft, 4 * c))
    if name == "bracket":
        wall = 0.15 * b
        side, bend = np.array([[0, 0], [a, 0], [a, wall], [wall, wall], [wall, 1], [0, 1]]), np.full((6, 2), wall / 2)
        return stacked((bend, 0), (side, 0), (side, c), (bend, c))
    bore, hub = 0.25 * a * circle, 0.4 * a * circle
    if name == "flange":
        return stacked(
            (bore, 0), (circle, 0), (circle, 0.15 * b), (hub, 0.15 * b), (hub, 0.6 * c), (bore, 0.6 * c), (bore, 0)
        )
    teeth = circle * (1 + 0.1 * c * np.sign(np.sin(random.integers(8, 17) * angles)))[:, None]
    return stacked((bore, 0), (teeth, 0), (teeth, 0.3 * b), (bore, 0.3 * b), (bore, 0))


def generated(folder):
    """Writes the data. Gives other shapes of its classes, each with its class, and shapes of none of them."""
    random = np.random.default_rng(0)
    for name in PARTS:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(20):
            io.write(folder / name / f"{index}.ply", part(name, random), overwrite=True)
    return [(part(name, random), name) for name in PARTS * 75], list(random_shapes(200, 1024)[0])


def without_three(folder, modelnet, choice):
    """Likewise. A fifth of the other classes' shapes are kept from the run."""
    data, random = datasets.load(modelnet, splits=("train",)), np.random.default_rng(choice)
    shapes, left_out = data.train, random.choice(len(data.classes), 3, replace=False)
    clouds = np.split(shapes.points, shapes.ptr[1:-1])
    is_stranger, is_kept = np.isin(shapes.labels, left_out), random.random(len(shapes)) < 0.2
    for index in np.flatnonzero(~is_stranger & ~is_kept):
        (folder / data.classes[shapes.labels[index]]).mkdir(parents=True, exist_ok=True)
        np.save(folder / data.classes[shapes.labels[index]] / f"{index}.npy", clouds[index])
    print("Left out:", ", ".join(data.classes[label] for label in sorted(left_out)))
    known = [(clouds[index], data.classes[shapes.labels[index]]) for index in np.flatnonzero(~is_stranger & is_kept)]
    return known, [clouds[index] for index in random.permutation(np.flatnonzero(is_stranger))[:MOST_STRANGERS]]


def measure(folder, known, strangers, **options):
    train.run("classify", folder / "data", folder / "run", resume=True, **options)
    predictor = Predictor(folder / "run")
    answers = [predictor(shape) for shape, _ in known]
    figures = {
        "accuracy": [answer.label == name for answer, (_, name) in zip(answers, known, strict=True)],
        "confidence": [answer.probabilities[answer.label] for answer in answers],
        "known flagged": [answer.unfamiliar for answer in answers],
        "strangers flagged": [predictor(shape).unfamiliar for shape in strangers],
    }
    print(folder.name, *(f"{name} {np.mean(each):.1%} of {len(each)}" for name, each in figures.items()), sep="; ")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--modelnet10", type=Path, metavar="FOLDER")
    parser.add_argument("--choice", type=int, default=0, help="the seed that picks ModelNet10's three classes")
    parser.add_argument("--epochs", type=int, default=10, help="on ModelNet10")
    parser.add_argument("--preset", default="residual")
    options = parser.parse_args()
    if options.modelnet10:
        folder = options.out / f"modelnet10-{options.choice}"
        shapes = without_three(folder / "data", options.modelnet10, options.choice)
        measure(folder, *shapes, preset=options.preset, epochs=options.epochs, up="y", turn="mirror", stretch=1.2)
    else:
        measure(options.out / "parts", *generated(options.out / "parts" / "data"), preset=options.preset)


if __name__ == "__main__":
    main()
