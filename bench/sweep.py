"""Time the sum kernels over tile sizes on a GPU, beside the rule in `pcnn_triton_kernels.tiles`.

    python -m bench.sweep [--seconds 420]

Prints one JSON line for each tile as it goes. Without a GPU, TRITON_INTERPRET=1 rehearses it on tiny clouds.
"""

import argparse
import dataclasses
import itertools
import json
import time
from unittest import mock

import torch
import triton

import pcnn_triton as pcnn
from bench import inputs
from pcnn_triton_kernels import tiles
from pcnn_triton_kernels.tiles import Tile

ON_GPU = inputs.DEVICE.type == "cuda"
SHAPES = [(128, 16, 4), (64, 16, 4), (128, 32, 4), (64, 32, 4), (128, 16, 8), (32, 16, 1), (64, 16, 2), (256, 16, 8)]
NARROW_SHAPES = [(8, 4, 1), (4, 8, 1), (16, 2, 1), (2, 16, 1), (8, 16, 4), (16, 4, 2), (32, 1, 1), (32, 4, 4)]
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
        return lambda: next(pairs.gather(values, count))[1]
    return lambda: pairs.scatter(lambda rows: values, values, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=420, help="start no new tile after this long")
    deadline = time.monotonic() + parser.parse_args().seconds
    runs = {job: prepare(*job) for job in JOBS}
    # The likeliest tiles come first for every job, in case time runs out.
    for index, job, precision in itertools.product([None, *range(len(SHAPES))], JOBS, ["tf32", "ieee"]):
        is_narrow = job[2] <= 4
        if time.monotonic() > deadline or (is_narrow and precision == "tf32"):
            continue
        torch.backends.cuda.matmul.fp32_precision = precision
        run, row = runs[job], {"job": job, "precision": precision, "tile": "rule"}
        if index is None:
            print(json.dumps(row | {"ms": milliseconds(run)}), flush=True)
            continue
        rows, columns, warps = (NARROW_SHAPES if is_narrow else SHAPES)[index]
        tile, expected = Tile(rows, columns, triton.next_power_of_2(job[2]), warps), run()
        row["tile"] = dataclasses.asdict(tile)
        with mock.patch.object(tiles, "for_narrow_sum" if is_narrow else "for_sum", return_value=tile):
            try:
                error = float((run() - expected).norm() / expected.norm())
                row |= (
                    {"ms": milliseconds(run)} if error < (3e-3 if precision == "tf32" else 1e-5) else {"wrong": error}
                )
            except triton.OutOfResources as problem:
                row["failed"] = str(problem)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
