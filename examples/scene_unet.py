"""A small U-net for scenes from the layers: a voxel pyramid, with strided and transposed convolutions.

It learns to tell ground, poles and wires apart in generated streets, in metres and without their positions.
"""

import argparse

import torch
from torch import nn

import pcnn_triton as pcnn

VOXEL = 0.3


def street(count=3000):
    """Points that crowd around a scanner, somewhere far from the origin, and their classes."""
    ground = torch.randn(count, 3) * torch.tensor([4, 4, 0.02])
    feet = torch.randn(4, 1, 3) * torch.tensor([4, 4, 0])
    poles = feet + torch.rand(4, 60, 1) * torch.tensor([0, 0, 5])
    wires = feet[:-1].lerp(feet[1:], torch.rand(3, 60, 1)) + torch.tensor([0, 0, 5])
    parts = [ground, poles.flatten(0, 1), wires.flatten(0, 1)]
    labels = torch.cat([torch.full((len(part),), label) for label, part in enumerate(parts)])
    return torch.cat(parts).double() + 1e6 * torch.rand(3, dtype=torch.float64), labels


class Layer(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv, self.norm = pcnn.nn.PCNNConv(in_channels, out_channels, bias=False), nn.BatchNorm1d(out_channels)

    def forward(self, features, cloud, query=None):
        return self.norm(self.conv(features, cloud, query)).relu()


class UNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.stem, self.down, self.middle, self.up = Layer(1, 16), Layer(16, 32), Layer(32, 32), Layer(32, 16)
        self.head = nn.Linear(16, classes)

    def forward(self, points):
        raw = pcnn.Cloud(points, VOXEL / 2, tolerance=1e-2)
        ones, fine, cells = pcnn.voxel_pool(torch.ones(len(points), 1), raw, VOXEL)
        _, coarse, _ = pcnn.voxel_pool(None, fine, 2 * VOXEL)
        skip = self.stem(ones, fine)
        features = self.middle(self.down(skip, fine, query=coarse), coarse)
        return self.head(skip + self.up(features, coarse, query=fine))[cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    torch.manual_seed(0)
    model = UNet(3)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(parser.parse_args().steps):
        points, labels = street()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    points, labels = street()
    with torch.no_grad():
        found = model.eval()(points).argmax(1)
    for label, name in enumerate(("ground", "pole", "wire")):
        both, either = (found == label) & (labels == label), (found == label) | (labels == label)
        print(f"{name} IoU {both.sum() / either.sum():.2f}")


if __name__ == "__main__":
    main()
