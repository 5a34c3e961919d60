"""Generated surfaces in the unit sphere, for the self-check, the demo and the benchmarks."""

import math

import torch
from torch import Tensor

NAMES = ("ellipsoid", "box", "cylinder", "cone", "torus")


def random_shapes(clouds: int, points: int, seed: int = 0) -> tuple[Tensor, Tensor]:
    """`[clouds, points, 3]` randomly stretched and turned shapes, and each one's index in `NAMES`."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(len(NAMES), (clouds,), generator=generator)
    u, v, side = torch.rand(3, clouds, points, 1, generator=generator)
    circle = torch.cat([torch.cos(2 * math.pi * u), torch.sin(2 * math.pi * u)], 2)

    def revolve(radius: Tensor, height: Tensor) -> Tensor:
        return torch.cat([radius * circle, height], 2)

    height, disc, tube = 2 * v - 1, v.sqrt(), 2 * math.pi * v
    face = (6 * side).long()
    square = torch.cat([2 * u - 1, height, 2.0 * (face % 2) - 1], 2)
    is_wall = side < 2 / 3
    surfaces = [
        revolve((1 - height.square()).sqrt(), height),
        square.gather(2, (torch.arange(3) + face // 2) % 3),
        revolve(disc.where(~is_wall, 1), height.where(is_wall, (side - 5 / 6).sign())),
        revolve(disc, (1 - 2 * disc).where(is_wall, -1)),
        revolve(1 + 0.4 * tube.cos(), 0.4 * tube.sin()),
    ]
    stretch = 0.6 + 0.4 * torch.rand(clouds, 1, 3, generator=generator)
    turn = torch.linalg.qr(torch.randn(clouds, 3, 3, generator=generator)).Q
    shapes = (torch.stack(surfaces)[labels, torch.arange(clouds)] * stretch) @ turn
    return shapes / shapes.norm(dim=2, keepdim=True).amax(1, keepdim=True), labels
