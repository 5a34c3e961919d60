"""The scene network on crops of airborne lidar, with voxels and neighbour search included."""

import functools

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from bench import inputs, kpconv
from pcnn_triton.datasets.scenes.areas import Areas
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.reading import Reading
from pcnn_triton.datasets.scenes.tiles import load_tile
from pcnn_triton.training.scenes.crops import Cropper, Cropping
from tests.support.compare import shared_data

pytestmark = pytest.mark.skipif(inputs.DEVICE.type != "cpu", reason="KPConv's search runs on the CPU")
READING = Reading(0.4, "classification", ("returns", "intensity"))


class Nothing(torch.nn.Module):
    def __init__(self, c_in, c_out):
        super().__init__()
        self.added = c_out - c_in

    def forward(self, rows, _):
        return torch.nn.functional.pad(rows, (0, self.added))


class Floor(pcnn.models.SceneSegmenter):
    """The network without its convolutions."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        kpconv.replace_convolutions(self, Nothing)

    def neighbourhoods(self, level):
        return None


NETWORKS = {"ours": pcnn.models.SceneSegmenter, "KPConv": kpconv.KPConvSegmenter, "floor": Floor}


@functools.cache
def batches(radius):
    tiles = [load_tile(path, READING) for path in sorted(shared_data("scenes/airborne/train").iterdir())]
    classes = Classes.parse(["ground=2", "vegetation=3,4,5", "building=6"])
    cropper, random = Cropper(tiles, READING, classes, Areas(), Cropping(radius)), np.random.default_rng(inputs.SEED)
    return [cropper.draw(4, random) for _ in range(4)]


@pytest.mark.parametrize("method", NETWORKS)
@pytest.mark.parametrize(("mode", "radius"), [("step", 28), ("step", 64), ("inference", 64)])
def test_scene_network(measure, mode, radius, method):
    pytest.importorskip("laspy")
    model = NETWORKS[method](3, READING.voxel_size, 3, check=False)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def every_batch(_=None):
        for crops in batches(radius):
            logits = model(crops.points, ptr=crops.ptr, features=crops.features)
            if model.training:
                torch.nn.functional.cross_entropy(logits, crops.labels, ignore_index=-1).backward()
                optimiser.step()
                optimiser.zero_grad()

    for _ in range(5 if method == "KPConv" else 1):  # its caps are set in the first steps
        every_batch()
    model.train(mode == "step")
    with torch.inference_mode(mode != "step"):
        measure("scene", f"four batches of four crops of radius {radius}, {mode}", method, every_batch)
