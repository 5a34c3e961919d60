"""Random points on smooth shapes, with their exact normals and principal curvatures."""

from typing import NamedTuple

import numpy as np
import torch

_BAND = 0.02


def _torus(ring, tube):
    return lambda x, y, z: (x.hypot(y) - ring) ** 2 + z**2 - tube**2


# Each is the zero set of a function that is negative inside, within a box of these half sides.
SHAPES = {
    "torus": (_torus(1, 0.35), (1.4, 1.4, 0.4)),
    "ellipsoid": (lambda x, y, z: (x / 1.2) ** 2 + (y / 0.8) ** 2 + (z / 0.5) ** 2 - 1, (1.3, 0.9, 0.6)),
    "bumpy ball": (
        lambda x, y, z: x.hypot(y).hypot(z) - 1 - 0.12 * (4 * x).sin() * (3 * y + 1).sin() * (4 * z).cos(),
        (1.2, 1.2, 1.2),
    ),
    "sphere": (lambda x, y, z: x**2 + y**2 + z**2 - 1, (1.1, 1.1, 1.1)),
    "thin ring": (_torus(1, 0.12), (1.2, 1.2, 0.2)),
    "rounded cube": (lambda x, y, z: x**4 + y**4 + z**4 - 0.8**4, (0.9, 0.9, 0.9)),
    "peanut": (lambda x, y, z: (x**2 + y**2 + z**2) ** 2 - 1.28 * (x**2 - y**2 - z**2) - 0.25, (1.3, 0.6, 0.6)),
    "open tube": (lambda x, y, z: x**2 + y**2 + 0 * z**2 - 0.25, (0.6, 0.6, 1.5)),
    "open hills": (lambda x, y, z: z - 0.2 * (3 * x).sin() * (2.5 * y).cos() + 0 * z**2, (1.5, 1.5, 0.3)),
}
TUNING_SHAPES = ("torus", "ellipsoid", "bumpy ball")  # the fit's settings were chosen on these, and not on the others


class Curved(NamedTuple):
    points: np.ndarray  # [N,3]
    normals: np.ndarray  # [N,3]
    curvatures: np.ndarray  # [N,2]

    def noisy(self, noise, seed=1):
        return self.points + np.random.default_rng(seed).normal(0, noise, self.points.shape)

    def height(self, points):
        """The root mean square distance of the same rows from the surface, to first order."""
        return float(np.sqrt(np.mean(((points - self.points) * self.normals).sum(1) ** 2)))

    def curvature_error(self, curvatures):
        return float(np.linalg.norm(curvatures - self.curvatures) / np.linalg.norm(self.curvatures))

    def thinned(self, ratio, seed=2):
        """With a density that falls by this ratio along x."""
        x = self.points[:, 0]
        is_kept = np.random.default_rng(seed).random(len(x)) < ratio ** ((x.min() - x) / np.ptp(x))
        return Curved(*(values[is_kept] for values in self))


def curved(name, count=20_000, seed=0):
    """Points are drawn evenly from a thin band about the surface, and projected."""
    function, box = SHAPES[name]
    random, found = np.random.default_rng(seed), []

    def with_slope(points, create_graph=False):
        points = points.detach().requires_grad_()
        value = function(*points.T)
        return points, value, torch.autograd.grad(value.sum(), points, create_graph=create_graph)[0]

    while sum(map(len, found)) < count:
        points, value, slope = with_slope(torch.from_numpy(random.uniform(-1, 1, (100_000, 3)) * box))
        found.append(points[value.abs() < _BAND * slope.norm(dim=1)].detach())
    points = torch.cat(found)[:count]
    for _ in range(6):
        points, value, slope = with_slope(points)
        points = points - (value / slope.square().sum(1))[:, None] * slope

    points, _, slope = with_slope(points, create_graph=True)
    hessian = torch.stack([torch.autograd.grad(part.sum(), points, retain_graph=True)[0] for part in slope.T], 1)
    length = slope.detach().norm(dim=1, keepdim=True).numpy()
    normals = slope.detach().numpy() / length
    tangents = np.linalg.svd(normals[:, None])[2][:, 1:]
    curvatures = np.linalg.eigvalsh(tangents @ hessian.numpy() @ tangents.mT)[:, ::-1] / length
    return Curved(points.detach().numpy(), normals, curvatures)
