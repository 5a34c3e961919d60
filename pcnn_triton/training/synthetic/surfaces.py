"""Points with exact normals on random solids: spread over the whole surface, or as a scanner sees it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pcnn_triton.training.synthetic import solids
from pcnn_triton.training.synthetic.solids import Solid, log_uniform

CLOSED_KINDS = ("creature", "figure", "machine", "vessel")
SCANNED_KINDS = ("scanned object", "scanned landscape")
SIDELESS_KINDS = ("landscape", "scanned landscape")
KINDS = (*CLOSED_KINDS, "landscape", *SCANNED_KINDS)
_SHARES = (0.28, 0.28, 0.19, 0.09, 0.04, 0.02, 0.1)

_REACH = 1.4  # solids lie within this of the origin along each axis
_CLEARANCE = 0.03  # around a scanner
_BAND = 0.006
_ON_SURFACE = 3e-4
_CORNERS = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5])] * 3).T


class Surface(NamedTuple):
    points: np.ndarray  # [N,3] float32, in random order, centred on their box and scaled to radius 1
    normals: np.ndarray  # [N,3] float32, pointing out of the solid
    kind: str


def random_surface(seed: int, points: int, kind: str | None = None) -> Surface:
    """A surface of one of `KINDS`. A scan has as many points as hit something, up to `points`."""
    rng = np.random.default_rng(seed)
    kind = kind or str(rng.choice(KINDS, p=_SHARES))
    while True:
        solid = getattr(solids, "creature" if kind == "scanned object" else kind.removeprefix("scanned "))(rng)
        is_scan = kind in SCANNED_KINDS
        found = _scan(rng, solid, kind == "scanned object") if is_scan else _spread(rng, solid, points)
        # A cut may leave next to nothing, and a scanner may stand inside something.
        if found.shape[1] >= (min(points, 500) if is_scan else points):
            break
    positions, normals = np.split(found.T.numpy()[rng.permutation(found.shape[1])[:points]], 2, 1)
    positions = positions - (positions.min(0) + positions.max(0)) / 2
    return Surface(positions / np.linalg.norm(positions, axis=1).max(), normals.copy(), kind)


def _spread(rng: Generator, solid: Solid, count: int) -> Tensor:
    """Draw points evenly from a thin band about the surface, found by halving cells, and project them."""
    cells, side = torch.zeros(3, 1), 2 * _REACH
    for depth in range(6):
        side /= 2
        cells = (cells[:, :, None] + side * _CORNERS[:, None]).flatten(1)
        if depth >= 3:
            cells = cells[:, solid(cells).abs() < side * (0.9 if depth == 5 else 1.3)]
    found = torch.zeros(6, 0)
    for _ in range(count // 500 + 4 if cells.shape[1] > 200 else 0):
        jitter = torch.from_numpy(rng.random((3, 16384), np.float32) - 0.5)
        drawn = cells[:, rng.integers(cells.shape[1], size=16384)] + side * jitter
        found = torch.cat([found, _projected(solid, drawn[:, solid(drawn).abs() < _BAND])], 1)
        if found.shape[1] >= count:
            break
    return found


def _scan(rng: Generator, solid: Solid, from_outside: bool) -> Tensor:
    """March a grid of rays to the surface. Its rows may be far apart, like a spinning scanner's rings."""
    origin, rows = rng.uniform([-0.4, -0.4, 0.05], [0.4, 0.4, 0.35]), int(log_uniform(rng, 40, 80))
    if from_outside:
        origin, turn, tilt = np.array([-2.0, 0, 0]), (-0.4, 0.4), (-0.4, 0.4)
    elif rng.random() < 0.4:  # a depth camera
        origin[0], turn, tilt = -0.5, (-0.6, 0.6), (-0.5, 0.3)
    else:
        rows = int(log_uniform(rng, 12, 50))
        turn, tilt = (0.0, rng.uniform(1.5, 2 * np.pi)), (-rng.uniform(0.5, 1.2), rng.uniform(0, 0.6))
    azimuth, elevation = torch.cartesian_prod(torch.linspace(*turn, 6000 // rows), torch.linspace(*tilt, rows)).T
    rays = torch.stack([azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()])
    tips, hits = torch.tensor(origin, dtype=torch.float32)[:, None].expand_as(rays), []
    if solid(tips[:, :1]) < _CLEARANCE:
        return torch.zeros(6, 0)
    for _ in range(50):
        distance = solid(tips)
        hits.append(tips[:, distance.abs() < 0.002])
        goes_on = (distance >= 0.002) & (tips.abs().amax(0) < 2.1)
        tips, rays = (tips + 0.8 * distance * rays)[:, goes_on], rays[:, goes_on]
    return _projected(solid, torch.cat(hits, 1))


def _projected(solid: Solid, positions: Tensor) -> Tensor:
    """`[6,M]` positions and normals of the points that Newton's method brings to the surface."""
    for _ in range(3):
        with torch.enable_grad():
            start = positions.detach().requires_grad_()
            distance = solid(start)
            (gradient,) = torch.autograd.grad(distance.sum(), start)
        slope = gradient.square().sum(0).sqrt()
        normals, step = gradient / slope, distance.detach() / slope
        positions = positions - step * normals
    return torch.cat([positions, normals])[:, step.abs() < _ON_SURFACE]
