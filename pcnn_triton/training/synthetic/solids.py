"""Random solids, each a function that is negative inside and about the distance to its surface."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

Solid = Callable[[Tensor], Tensor]
"""From `[3,N]` positions to `[N]` distances."""


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def direction(rng: Generator) -> np.ndarray:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def rotation(rng: Generator) -> np.ndarray:
    from scipy.spatial.transform import Rotation  # slow to import

    return Rotation.from_quat(rng.normal(size=4)).as_matrix()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).reshape(len(values), -1)


def _length(vectors: Tensor) -> Tensor:
    return ((vectors * vectors).sum(0) + 1e-12).sqrt()


def _corner(excess: Tensor) -> Tensor:
    """The distance to the region where every row of `excess` is negative."""
    return _length(excess.relu()) + excess.amax(0).clamp_max(0)


def _placed(solid: Solid, centre: np.ndarray, axes: np.ndarray) -> Solid:
    matrix, shift = _tensor(axes), _tensor(-axes @ centre)
    return lambda x: solid(torch.addmm(shift, matrix, x))


def _ellipsoid(radii: np.ndarray) -> Solid:
    inverse = _tensor(1 / radii)

    def distance(x: Tensor) -> Tensor:
        scaled = x * inverse
        level = _length(scaled)
        return (level * (level - 1) / _length(scaled * inverse)).clamp_min(-radii.min())

    return distance


def _box(halves: np.ndarray, rounding: float = 0.0) -> Solid:
    inner = _tensor(halves - rounding)
    return lambda x: _corner(x.abs() - inner) - rounding


def _ring(radius: float, width: float, height: float, rounding: float, taper: float) -> Solid:
    """A rounded rectangle swept about the z axis: a cylinder, a cone, a tube or a torus."""

    def distance(x: Tensor) -> Tensor:
        across = ((_length(x[:2]) + taper * x[2] - radius).abs() - width) / (1 + taper**2) ** 0.5
        return _corner(torch.stack([across, x[2].abs() - height]) + rounding) - rounding

    return distance


def _bone(start: np.ndarray, end: np.ndarray, first_radius: float, last_radius: float) -> Solid:
    origin, axis, squared = _tensor(start), _tensor(end - start), float(np.square(end - start).sum())

    def distance(x: Tensor) -> Tensor:
        offset = x - origin
        along = ((axis.T / squared) @ offset).clamp(0, 1)
        return _length(offset - axis * along) - along[0] * (last_radius - first_radius) - first_radius

    return distance


def _union(first: Solid, second: Solid, fillet: float = 0.0) -> Solid:
    def distance(x: Tensor) -> Tensor:
        a, b = first(x), second(x)
        nearer = torch.minimum(a, b)
        return nearer - (fillet - (a - b).abs()).relu().square() / (4 * fillet) if fillet else nearer

    return distance


def complement(solid: Solid) -> Solid:
    return lambda x: -solid(x)


def _cut(solid: Solid, tool: Solid, fillet: float = 0.0) -> Solid:
    return complement(_union(complement(solid), tool, fillet))


def _bent(rng: Generator, solid: Solid, wavelength: float, slope: float, creased: bool = False) -> Solid:
    """Displace space by waves, which bends a solid or, if they are short, roughens it."""
    frequencies = rng.normal(size=(8, 3)) * 2 * np.pi / wavelength / 3**0.5
    amplitudes = rng.normal(size=(3, 8)) * slope / 3 / np.linalg.norm(frequencies, axis=1)
    waves, phases, pushes = _tensor(frequencies), _tensor(rng.uniform(0, 2 * np.pi, 8)), _tensor(amplitudes)

    def distance(x: Tensor) -> Tensor:
        angles = torch.addmm(phases, waves, x)
        return solid(torch.addmm(x, pushes, 2 * (angles / 2).sin().abs() - 1 if creased else angles.sin()))

    return distance


def _sometimes(value: float, rng: Generator, chance: float) -> float:
    return value if rng.random() < chance else 0.0


def _fillet(rng: Generator, largest: float) -> float:
    return 0.0 if rng.random() < 0.25 else largest * rng.uniform(0.15, 1)


def _near_surface(rng: Generator, solid: Solid) -> np.ndarray:
    probes = rng.uniform(-0.7, 0.7, (3, 1000))
    return probes[:, int(solid(_tensor(probes)).abs().argmin())]


def _part(rng: Generator, size: float) -> Solid:
    """A block, plate, rod, ring or lens."""
    halves = size * rng.uniform(0.4, 1, 3)
    for axis in rng.permutation(3)[: rng.choice(3, p=[0.45, 0.4, 0.15])]:
        halves[axis] = max(halves[axis] * log_uniform(rng, 0.03, 0.5), 0.005)
    roundness, kind = rng.choice([0, rng.random(), 1], p=[0.5, 0.35, 0.15]), rng.random()
    if kind < 0.4:
        return _box(halves, roundness * halves.min())
    if kind < 0.65:
        taper = _sometimes(rng.random() * min(halves[0] / halves[2], 1.5), rng, 0.4)
        return _ring(-size, size + halves[0], halves[2], roundness * min(halves[0], halves[2]), taper)
    if kind < 0.8:
        width, height = halves[0] * 0.35 + 0.004, halves[2] * rng.uniform(0.3, 1) + 0.004
        return _ring(size * 0.7, width, height, rng.choice([roundness, 1]) * min(width, height), 0.0)
    return _ellipsoid(halves + 0.004)


def _limb(rng: Generator, start: np.ndarray, heading: np.ndarray, radius: float, length: float) -> Solid:
    """A chain of bones, which may end in a paddle or in digits side by side."""
    end, last = start + heading * length, max(radius * rng.uniform(0.4, 1.1), 0.005)
    bone, ending = _bone(start, end, radius, last), rng.random()
    if ending < 0.45 and np.linalg.norm(end) < 0.9:
        turned = heading + rng.uniform(0.2, 0.95) * direction(rng)
        rest = _limb(rng, end, turned / np.linalg.norm(turned), last, length * rng.uniform(0.5, 1))
        return _union(bone, rest, _fillet(rng, last))
    if 0.7 < ending < 0.88:
        paddle = _ellipsoid(last * rng.uniform([1.5, 1, 0.3], [4, 2.5, 1.2]) + 0.004)
        return _union(bone, _placed(paddle, end, rotation(rng)), _fillet(rng, last))
    if ending >= 0.88:
        side, thickness, count = np.cross(heading, direction(rng)), max(last * 0.45, 0.007), rng.integers(2, 6)
        side *= thickness / np.linalg.norm(side)
        reach, spread = thickness * rng.uniform(4, 10), rng.uniform(1.8, 4)
        for place in np.arange(count) - (count - 1) / 2:
            tip = end + heading * reach + side * place * spread
            bone = _union(bone, _bone(end + side * place * 1.5, tip, thickness, thickness * 0.8), thickness * 0.3)
    return bone


def creature(rng: Generator) -> Solid:
    """A blended body with limbs, fins, lumps and dents."""
    size = log_uniform(rng, 0.2, 0.65)
    body = _ellipsoid(size * rng.uniform([0.8, 0.35, 0.25], 1))
    for _ in range(rng.integers(4)):
        lump = _ellipsoid(size * rng.uniform(0.25, 0.8, 3))
        body = _union(body, _placed(lump, _near_surface(rng, body) * 1.2, rotation(rng)), _fillet(rng, size / 3))
    solid, girth = body, log_uniform(rng, 0.02, 0.13)
    for _ in range(rng.integers(1, 9)):
        root, kind = _near_surface(rng, body), rng.random()
        if kind < 0.55:
            heading = root / np.linalg.norm(root) + 0.8 * direction(rng)
            radius, length = girth * rng.uniform(0.5, 1.3), rng.uniform(0.15, 0.45)
            limb = _limb(rng, root * 0.85, heading / np.linalg.norm(heading), radius, length)
            solid = _union(solid, limb, _fillet(rng, radius * 1.5))
        elif kind < 0.75:
            radii = np.array([rng.uniform(0.15, 0.5), rng.uniform(0.06, 0.3), log_uniform(rng, 0.006, 0.05)])
            solid = _union(solid, _placed(_ellipsoid(radii), root * 1.2, rotation(rng)), _fillet(rng, 0.04))
        else:
            detail = _placed(_part(rng, size * rng.uniform(0.2, 0.8)), root, rotation(rng))
            solid = (_cut if kind < 0.92 else _union)(solid, detail, _fillet(rng, 0.06))
    if rng.random() < 0.2:
        solid = _cut(solid, _placed(lambda x: size * 0.5 - x[2], np.zeros(3), rotation(rng)))
    return _weathered(rng, solid, 0.75)


def figure(rng: Generator) -> Solid:
    """A slender trunk with long limbs, some of them close to it, and many small lumps and creases."""
    girth, bow = log_uniform(rng, 0.07, 0.3), 0.25 * rng.random() * direction(rng)
    places = np.linspace(-1, 1, rng.integers(3, 7))
    joints = np.outer(places, [rng.uniform(0.25, 0.7), 0, 0]) + np.outer(places**2, bow)
    trunk = _bone(joints[0], joints[-2], girth * 0.5, girth * 0.4)
    for joint in joints:
        lump = _ellipsoid(girth * rng.uniform(0.45, 1.2, 3))
        trunk = _union(trunk, _placed(lump, joint, rotation(rng)), _fillet(rng, girth))
    solid = trunk
    for _ in range(rng.integers(1, 5)):
        root, heading = joints[rng.integers(len(joints))] + 0.6 * girth * direction(rng), direction(rng)
        radius, length = girth * rng.uniform(0.15, 0.55), rng.uniform(0.2, 0.45)
        for mirror in ([1, 1, 1], [1, -1, 1]):
            solid = _union(solid, _limb(rng, root * mirror, heading * mirror, radius, length), _fillet(rng, radius))
    body = solid
    for _ in range(rng.integers(8)):
        radii = log_uniform(rng, 0.04, 0.2) * rng.uniform([0.7, 0.3, 0.12], 1)
        detail = _placed(_ellipsoid(radii), _near_surface(rng, body), rotation(rng))
        solid = (_cut if rng.random() < 0.3 else _union)(solid, detail, _fillet(rng, 0.04))
    return _weathered(rng, solid, 0.8)


def machine(rng: Generator) -> Solid:
    """Parts that are joined and drilled, mostly at right angles."""
    solid = _part(rng, rng.uniform(0.4, 0.9))
    for _ in range(rng.integers(9)):
        axes = np.eye(3)[rng.permutation(3)] if rng.random() < 0.75 else rotation(rng)
        part = _placed(_part(rng, log_uniform(rng, 0.12, 0.7)), _near_surface(rng, solid), axes)
        solid = (_cut if rng.random() < 0.3 else _union)(solid, part, _sometimes(_fillet(rng, 0.06), rng, 0.4))
    return _weathered(rng, solid, 0.3)


def vessel(rng: Generator) -> Solid:
    """A hollow body with an opening: a cup, a shell or a pipe."""
    halves, wall = rng.uniform(0.25, 0.75, 3), log_uniform(rng, 0.006, 0.08)
    body = _ellipsoid(halves) if rng.random() < 0.5 else _box(halves, halves.min() * rng.random())
    if rng.random() < 0.5:
        body = _union(body, _bone(np.zeros(3), direction(rng) * 0.7, *rng.uniform(0.12, 0.35, 2)), 0.15)
    rim = halves[2] * rng.uniform(-0.4, 0.8)
    solid = _cut(lambda x: body(x).abs() - wall, lambda x: rim - x[2], _fillet(rng, wall))
    for _ in range(rng.integers(4)):
        part = _placed(_part(rng, rng.uniform(0.15, 0.5)), _near_surface(rng, solid), rotation(rng))
        solid = (_cut if rng.random() < 0.25 else _union)(solid, part, _fillet(rng, 0.05))
    return _weathered(rng, solid, 0.5)


def landscape(rng: Generator) -> Solid:
    """Ground below z = 0, or a room, with things standing in it."""
    solid: Solid = lambda x: x[2]  # noqa: E731
    if rng.random() < 0.35:
        halves = rng.uniform([0.5, 0.5, 0.2], [1, 1, 0.45])
        solid = complement(_placed(_box(halves), halves * [0, 0, 1], np.eye(3)))
    elif rng.random() < 0.7:
        solid = _bent(rng, _bent(rng, solid, 0.25, 0.3 * rng.random()), 1.2, 0.7 * rng.random())
    for _ in range(rng.integers(10)):
        size = log_uniform(rng, 0.06, 0.35)
        turn = rng.uniform(0, np.pi)
        axes = np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])
        solid = _union(solid, _placed(_part(rng, size), rng.uniform([-0.9, -0.9, 0], [0.9, 0.9, size / 2]), axes))
    return solid


def _weathered(rng: Generator, solid: Solid, chance: float) -> Solid:
    if rng.random() < chance * 0.8:
        solid = _bent(rng, solid, log_uniform(rng, 0.08, 0.45), rng.uniform(0.1, 0.65), rng.random() < 0.35)
    return _bent(rng, solid, log_uniform(rng, 0.7, 2), rng.uniform(0.15, 0.6)) if rng.random() < chance else solid
