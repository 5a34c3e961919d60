"""What can be known of the GPU kernels without a GPU. Writes bench/results/counts.json."""

import importlib.metadata
import json
from pathlib import Path

import pytest

import pcnn_triton as pcnn
from bench import inputs, sampling_steps, work
from tests.support.subprocesses import compiled_without_a_gpu

ROWS = {"sm_90": 48, "other NVIDIA": 32}  # as `tiles.for_sum` chooses for the forward pass
LOOPS = ["4 to 64", "64 to 256, with geometry gradients", "64 to 256, TF32", "64 to 256, bfloat16"]


def clouds():
    for size in (1024, 2048, 16_384):
        yield (
            f"{'ModelNet40' if size == 1024 and inputs.HAS_MODELNET else 'generated'}, {size:,}",
            inputs.clouds(8, size),
            size**-0.5,
        )
    for size in (100_000, 1_000_000):
        yield f"sphere, {size:,}", inputs.sphere(size), size**-0.5
    try:
        yield "ShapeNet chairs and cars, 2,048", inputs.shapenet(8), 2048**-0.5
        for name in inputs.SCANS:
            points = inputs.scan(name)
            yield name, points[None], pcnn.suggest_sigma(points)
    except pytest.skip.Exception as reason:
        print(f"left out: {reason}")


def pairs():
    for name, batch, sigma in clouds():
        tiled = [pcnn.Cloud(points, sigma) for points in batch]
        for target, rows in ROWS.items():
            totals = map(sum, zip(*(work.count_pairs(cloud, cloud, rows) for cloud in tiled), strict=True))
            yield {"cloud": name, "target": target, "points": batch[..., 0].numel(), **work.Counts(*totals)._asdict()}


if __name__ == "__main__":
    counts = {
        "triton": importlib.metadata.version("triton"),
        "pairs": list(pairs()),
        "loops": [row for row in compiled_without_a_gpu("tests.support.compile_report", "90", *LOOPS) if row["loop"]],
        "launches": compiled_without_a_gpu("bench.launches"),
        "farthest points": {f"{n:,}": sampling_steps.count_steps(inputs.sphere(n)[0], n // 4) for n in (10**5, 10**6)},
        "host": compiled_without_a_gpu("bench.host"),
    }
    (Path(__file__).parent / "results" / "counts.json").write_text(json.dumps(counts, indent=1) + "\n")
