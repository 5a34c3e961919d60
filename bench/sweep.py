"""Time the sum kernels over tile sizes on a GPU, beside the rule in `pcnn_triton_kernels.tiles`.

    python -m bench.sweep [--seconds 400] [--out build/sweep.jsonl]

Saves one JSON line for each tile as it goes, and prints the best beside the rule at the end.
 Without a GPU, TRITON_INTERPRET=1 rehearses it on tiny clouds.
"""

import argparse
import itertools
import json
import time
from pathlib import Path
from unittest import mock

import torch
import triton

import pcnn_triton as pcnn
from bench import inputs
from pcnn_triton_kernels import tiles
from pcnn_triton_kernels.tiles import Tile
from tests.support.precision import matmul_precision

ON_GPU = inputs.DEVICE.type == "cuda"
# (rows, columns, warps, taps in a line)
SHAPES = [
    (16, 16, 1, 3),
    (32, 16, 1, 3),
    (16, 32, 1, 3),
    (64, 16, 4, 3),
    (64, 32, 4, 3),
    (32, 16, 1, 1),
    (128, 16, 4, 1),
]
NARROW_SHAPES = [
    (*shape, 1) for shape in [(8, 4, 1), (4, 8, 1), (16, 2, 1), (2, 16, 1), (4, 16, 1), (16, 4, 2), (32, 4, 4)]
]
# (clouds, points, channels, direction)
JOBS = [
    (32, 1024, 4, "gather"),
    (32, 256, 64, "gather"),
    (32, 256, 64, "scatter"),
    (4, 2048, 50, "scatter"),
    (1, 300_000, 32, "gather"),
]


def milliseconds(run):
    if ON_GPU:
        return triton.testing.do_bench(run, warmup=5, rep=30, return_mode="median")
    began = time.perf_counter()
    run()
    return (time.perf_counter() - began) * 1e3


def prepare(clouds, points, channels, direction):
    clouds, points = (clouds, points) if ON_GPU else (1, 20)
    cloud = pcnn.Cloud(inputs.clouds(clouds, points), points**-0.5, backend="triton")
    offsets, width = pcnn.Grid().offsets(3, device=inputs.DEVICE), torch.tensor(2**0.5, device=inputs.DEVICE)
    pairs, count = cloud.geometry(torch.float32, None, offsets, width, (3, 3, 3)).pairs(), clouds * points
    values = torch.randn((count, channels) if direction == "gather" else (count, 27, channels), device=inputs.DEVICE)
    if direction == "gather":
        return lambda: pairs.gather(values)
    return lambda: pairs.scatter(values)


def time_tile(run, job, precision, index):
    """`index` is into the shapes, or None for the rule."""
    if index is None:
        return {"tile": "rule", "ms": milliseconds(run)}
    is_narrow = job[2] <= 4
    rows, columns, warps, line = (NARROW_SHAPES if is_narrow else SHAPES)[index]
    tile, expected = Tile(rows, columns, tiles.power_of_2(job[2]), warps, line=line), run()
    with mock.patch.object(tiles, "for_narrow_sum" if is_narrow else "for_sum", return_value=tile):
        try:
            error = float((run() - expected).norm() / expected.norm())
            result = {"ms": milliseconds(run)} if error < (3e-3 if precision == "tf32" else 1e-5) else {"wrong": error}
        except triton.OutOfResources as problem:
            result = {"failed": str(problem)}
    return {"tile": tile._asdict(), **result}


def summarise(rows):
    for (job, precision), group in itertools.groupby(sorted(rows, key=_case), _case):
        rule, *others = group
        best = min((row for row in others if "ms" in row), key=lambda row: row["ms"], default=rule)
        print(f"{job} {precision}: the rule {rule['ms']:.3f} ms, the best {best['ms']:.3f} ms with {best['tile']}")
    print(f"Wrong results: {sum('wrong' in row for row in rows)}")


def _case(row):
    return row["job"], row["precision"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=400, help="start no new tile after this long")
    parser.add_argument("--out", type=Path, default=Path("build/sweep.jsonl"))
    options, rows = parser.parse_args(), []
    deadline, runs = time.monotonic() + options.seconds, {job: prepare(*job) for job in JOBS}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("a") as saved:
        # The likeliest tiles come first for every job, in case time runs out.
        for index, job, precision in itertools.product([None, *range(len(SHAPES))], JOBS, ["tf32", "ieee"]):
            if time.monotonic() < deadline and not (job[2] <= 4 and precision == "tf32"):
                with matmul_precision(precision):
                    rows.append({"job": job, "precision": precision} | time_tile(runs[job], job, precision, index))
                print(json.dumps(rows[-1]), file=saved, flush=True)
    summarise(rows)


if __name__ == "__main__":
    main()
