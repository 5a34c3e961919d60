"""Small data sets on disk, and the command line in this process."""

import contextlib
import dataclasses
import json
import os
import socket
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
import torch

import pcnn_triton_cli
from pcnn_triton import io
from pcnn_triton.datasets import Dataset, Shapes
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes import planning
from pcnn_triton.training.synthetic.shapes import NAMES, random_shapes
from pcnn_triton.training.tasks import find_task
from tests.support.subprocesses import run_python

POINTS = 64
CLASSES = ("cone", "=torus $x^$")  # users' names must stay text
_LEVEL = {"levels": [16], "widths": [16], "tolerance": 1e-2}
_TINY = {
    ("classify", "residual"): _LEVEL | {"depths": [1]},
    ("segment", "residual"): _LEVEL | {"depths": [1]},
    ("normals", "paper"): _LEVEL,
}


def write_classes(folder, counts=(("train", 16), ("test", 6))):
    """Cones and tori, far from the origin and in other units."""
    for seed, (split, count) in enumerate(counts):
        clouds, labels = random_shapes(12 * count, POINTS, seed)
        for name, kind in zip(CLASSES, ("cone", "torus"), strict=True):
            (folder / name / split).mkdir(parents=True, exist_ok=True)
            for index, cloud in enumerate(clouds[labels == NAMES.index(kind)][:count].double().numpy()):
                np.save(folder / name / split / f"{index}.npy", 40 * cloud + [5e5, 4e6, 0])
    return folder


def ball(random, count):
    """A sphere with its normals. The upper half is part 7, and the lower one part 3."""
    normals = random.standard_normal((count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return io.PointFile(normals * 3 + 10, {"label": np.where(normals[:, 2] > 0, 7, 3)}).with_normals(normals)


def write_balls(folder):
    random = np.random.default_rng(0)
    for name in ("marble", "planet"):
        (folder / name).mkdir(parents=True)
        for index in range(8):
            io.write(folder / name / f"{index}.npz", ball(random, POINTS + 8 * index))
    return folder


def spheres(sizes):
    """Shapes in memory. Each point's part is its row, and its normal is itself."""
    points = torch.nn.functional.normalize(torch.randn(sum(sizes), 3)).numpy()
    return Shapes(points, np.cumsum([0, *sizes]), np.arange(len(sizes)) % 2, np.arange(len(points)), points)


def planned(task, shapes, known_up=None, classes=("a", "b"), preset=None, folder=None, **choices):
    """A new run's task."""
    kind, preset = find_task(task, preset)
    data = Dataset("test", classes, shapes, up=known_up)
    return kind(planning.plan(kind, data, Path("data"), kind.choices_type(preset, **choices)), folder)


def trained_on_balls(folder, task, epochs, *preset):
    data = write_balls(folder / "data")
    options = "--epochs", epochs, "--batch-size", 4, "--up", "z", "--points", 64, *preset
    assert pcnn("train", task, data, "--out", folder / "run", *options) == 0
    return folder / "run", data


def results(run):
    checkpoint = RunFolder(run).read_checkpoint()
    return checkpoint.states, [row | {"seconds": 0} for row in checkpoint.progress["rows"]]


def second_half_zeroed(contents):
    return contents[: len(contents) // 2].ljust(len(contents), b"\0")


def pcnn(*arguments):
    return pcnn_triton_cli.main(list(map(str, arguments)))


def launch_two(*arguments):
    """Two processes under torchrun, which meet on a free port of this machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if os.path.exists("/sys/class/net/lo") else "lo0")
        return run_python(*launcher, *arguments)


@contextlib.contextmanager
def tiny_presets():
    """The networks that the tests train, with one narrow level, and no curves, which take longer than the training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pcnn_triton.training.hardware.CPU_HAS_BFLOAT16", False)  # the same precision on every host
        patch.setattr("pcnn_triton.training.pictures.draw_curves", lambda *_: None)
        for (name, preset), options in _TINY.items():
            task, _ = find_task(name, preset)
            schedule = dataclasses.replace(task.presets[preset].schedule, learning_rate=0.02)
            tiny = dataclasses.replace(task.presets[preset], options=options, schedule=schedule)
            patch.setattr(task, "presets", MappingProxyType({**task.presets, preset: tiny}))
        yield


@pytest.fixture(scope="module")
def quick_training():
    pytest.importorskip("accelerate")
    with tiny_presets():
        yield


class Console:
    """Runs commands. `messages` is the last one's standard error."""

    def __init__(self, capsys):
        self._capsys, self.messages = capsys, ""

    def _run(self, *arguments):
        self._capsys.readouterr()
        try:
            status = pcnn(*arguments)
        except SystemExit as stop:
            status = stop.code
        output, self.messages = self._capsys.readouterr()
        return status, output

    def __call__(self, *arguments):
        status, output = self._run(*arguments)
        assert status == 0, self.messages
        return output

    def json(self, *arguments):
        """Standard output must be one JSON object."""
        return json.loads(self(*arguments, "--json"))

    def refusal(self, *arguments):
        status, _ = self._run(*arguments)
        errors = [line for line in self.messages.splitlines() if not line.startswith(("Taking", "pcnn: warning"))]
        assert status == 2 and len(errors) == 1 and errors[0].startswith("pcnn: "), self.messages
        return errors[0]


@pytest.fixture
def console(capsys):
    return Console(capsys)
