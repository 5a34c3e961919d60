"""The scene network on crops of airborne lidar, with voxels and neighbour search included."""

import pytest
import torch

from bench import inputs, scene

pytestmark = pytest.mark.skipif(inputs.DEVICE.type != "cpu", reason="KPConv's search runs on the CPU")


class Nothing(torch.nn.Module):
    """Leaves the rest of the network."""

    def __init__(self, c_in, c_out):
        super().__init__()
        self.added = c_out - c_in

    def forward(self, rows, _):
        return torch.nn.functional.pad(rows, (0, self.added))


def network(method):
    if method == "KPConv":
        levels = [level for seed in range(100, 104) for level in scene.pyramid(scene.draw_crops(seed))]
        return scene.SceneNetwork(scene.KPConv, scene.KPConv.calibrate(levels))
    if method == "floor":
        return scene.SceneNetwork(Nothing, lambda level: None)
    return scene.SceneNetwork(scene.PCNN, scene.PCNN.prepare)


def training_step(model):
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def step(crops):
        torch.nn.functional.cross_entropy(model(crops), crops.labels, ignore_index=-1).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


@pytest.mark.parametrize("method", ["ours", "KPConv", "floor"])
@pytest.mark.parametrize(("mode", "size"), [("step", 4000), ("step", 20_000), ("inference", 20_000)])
def test_scene_network(measure, mode, size, method):
    pytest.importorskip("laspy")
    model, cases = network(method), [scene.draw_crops(inputs.SEED + seed, size=size) for seed in range(4)]
    run = training_step(model) if mode == "step" else torch.inference_mode()(model.eval())

    def every_case(_):
        for crops in cases:
            run(crops)

    measure("scene", f"four batches of 4×{size:,}, {mode}", method, every_case)
