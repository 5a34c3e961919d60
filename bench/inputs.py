"""What the benchmarks run on. Third-party data is used where ../shared/data has it, and generated shapes otherwise."""

import functools
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from pcnn_triton import io
from pcnn_triton.io.casting import cast_if_exact
from pcnn_triton.training.synthetic.shapes import random_shapes
from tests.support.compare import shared_data

DATA = Path(__file__).parents[2] / "shared" / "data"
HAS_MODELNET = (DATA / "modelnet40").exists()
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SEED = int(os.environ.get("BENCH_SEED", "0"))


@functools.cache
def _modelnet():
    import h5py

    with h5py.File(DATA / "modelnet40" / "ply_data_train0.h5") as file:
        shapes = torch.from_numpy(file["data"][:]).float()
    return shapes[torch.randperm(len(shapes), generator=torch.Generator().manual_seed(0))]


def sphere(count, seed=0):
    points = torch.randn(1, count, 3, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.normalize(points, dim=2).to(DEVICE)


def clouds(count, size, seed=0):
    """`[count, size, 3]` in the unit sphere: ModelNet40 up to its 1024 points, generated shapes above that."""
    if size > 1024 or not HAS_MODELNET:
        return random_shapes(count, size, seed)[0].to(DEVICE)
    # They are stored in farthest-point order, so a prefix is what pooling gives.
    return _modelnet()[(seed * count + torch.arange(count)) % len(_modelnet()), :size].to(DEVICE)


SCANS = ("kitti_000001.bin", "room_scan1.pcd", "lone-star.laz")


def shapenet(count):
    with pytest.importorskip("h5py").File(next(shared_data("shapenet_parts").glob("*train*.h5"))) as file:
        shapes = torch.from_numpy(file["data"][:]).float()
    return shapes[:: len(shapes) // count][:count].to(DEVICE)


def scan(name):
    """In float32, unless that would round survey coordinates."""
    try:
        points = io.read(shared_data(f"scans/{name}")).points
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    return torch.from_numpy(cast_if_exact(points, np.float32)).to(DEVICE)


def layer_tensors(points, c_in, c_out):
    """Features, weight and the output's gradient."""
    generator = torch.Generator().manual_seed(0)
    shapes = (*points.shape[:-1], c_in), (27, c_in, c_out), (*points.shape[:-1], c_out)
    features, weight, cotangent = (torch.randn(shape, generator=generator).to(DEVICE) for shape in shapes)
    return features.requires_grad_(), weight.requires_grad_(), cotangent


PAPER_LAYERS = [(32, 1024, 4, 64), (32, 256, 64, 256), (32, 64, 256, 1024), (4, 2048, 128, 50), (1, 30_000, 32, 32)]


def label(layer):
    return "{}×{:,}, {}→{}".format(*layer)
