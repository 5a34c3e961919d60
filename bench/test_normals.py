"""Oriented normals beside Open3D, from Python and as a whole command."""

import functools
import importlib

import pytest

from bench import inputs
from pcnn_triton import estimate_normals, io
from pcnn_triton.training.synthetic.surfaces import random_surface
from pcnn_triton_cli.normals import SHAPES
from tests.support.subprocesses import run_python

each_method = pytest.mark.parametrize("method", ["ours", "Open3D"])


@functools.cache
def surface(count):
    return random_surface(SHAPES + inputs.SEED, count, "creature").points.astype(float)


def peer():
    pytest.importorskip("open3d")
    return importlib.import_module("bench.open3d_normals")


@each_method
@pytest.mark.parametrize("case", [1024, 16_384, 100_000, "kitti_000001.bin"])
def test_normals(measure, case, method):
    is_scan = isinstance(case, str)
    ours = functools.partial(estimate_normals, device=inputs.DEVICE)
    function = ours if method == "ours" else peer().estimate_normals
    points = inputs.scan(case).double().cpu().numpy() if is_scan else surface(case)
    row = f"{'a KITTI sweep, ' * is_scan}{len(points):,} points"
    measure("normals", row, method, function, [points], is_warm=method == "Open3D")  # it compiles nothing


@pytest.mark.parametrize("count", [100_000, 1_000_000])
def test_normals_at_scale(measure, count):
    """Open3D takes minutes on a million points."""
    ours = functools.partial(estimate_normals, device=inputs.DEVICE)
    ours(surface(16_384))
    measure("normals at scale", f"{count:,} points", "ours", ours, [surface(count)], is_warm=True)


@each_method
def test_normals_command(measure, tmp_path, method):
    files = tmp_path / "scan.ply", tmp_path / "out.ply"
    io.write(files[0], surface(100_000))
    if method == "ours":  # what the script `pcnn` runs
        command = "-c", "import pcnn_triton_cli as c; exit(c.main())", "normals", *files, "--overwrite"
    else:
        command = "-m", peer().__name__, *files
    row = "PLY to PLY in a new process, 100,000 points"
    measure("normals", row, method, lambda _: run_python(*command), is_warm=method == "Open3D")
