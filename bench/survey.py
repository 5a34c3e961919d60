"""Time `pcnn predict` from LAZ to LAZ on mosaics of one tile, and compare the tile's answers inside them.

`python -m bench.survey RUN TILE` keeps its figures in results/survey.json. It imports no torch,
since a child's peak memory counts its parent's.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np

RESULTS = Path(__file__).parent / "results" / "survey.json"
_EDGE = 10.0  # metres of a tile that see its neighbours


def write_mosaic(tile, count, path):
    """Copies of the tile, edge to edge, up to `count` points. They fall anywhere on the voxels' grid."""
    copies = math.ceil(count / len(tile))
    places = itertools.product(range(math.ceil(copies**0.5)), repeat=2)
    with laspy.open(path, "w", header=tile.header) as writer:
        for first, (row, column) in zip(range(0, count, len(tile)), places, strict=False):
            points = tile.points[: count - first].copy()
            points.X += column * (np.ptp(tile.X) + 1)
            points.Y += row * (np.ptp(tile.Y) + 1)
            writer.write_points(points)


def predict(run, source, target):
    """Seconds and peak bytes."""
    command = [sys.executable, "-m", "pcnn_triton", "predict", run, source, "--out", target, "--overwrite"]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"pcnn predict failed on {source}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def agreement(alone, mosaic):
    """For each whole copy, the share of the tile's inner points that have the class that they have alone."""
    plan = alone.xyz[:, :2]
    is_inner = ((plan > plan.min(0) + _EDGE) & (plan < plan.max(0) - _EDGE)).all(1)
    with laspy.open(mosaic) as reader:
        codes = (np.array(copy.classification) for copy in reader.chunk_iterator(len(alone)) if len(copy) == len(alone))
        return [float((copy == np.array(alone.classification))[is_inner].mean()) for copy in codes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("tile", type=Path)
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        mosaic, answers = Path(folder, "mosaic.laz"), Path(folder, "answers.laz")
        predict(options.run, options.tile, answers)
        tile, alone = laspy.read(options.tile), laspy.read(answers)
        for count in (2_000_000, 20_000_000):
            write_mosaic(tile, count, mosaic)
            seconds, peak = predict(options.run, mosaic, answers)
            shares = agreement(alone, answers)
            row = {"tile": options.tile.name, "points": count, "seconds": round(seconds, 1)}
            row |= {"peak_gigabytes": round(peak / 1e9, 2)}
            results.append(row | {"agreement_in_place": round(shares[0], 4), "least_agreement": round(min(shares), 4)})
            print(results[-1], flush=True)
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
