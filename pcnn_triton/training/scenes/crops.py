"""Training crops: upright cylinders of ground, each around a point of a class that is drawn evenly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pcnn_triton.datasets.scenes.areas import Areas, class_counts
from pcnn_triton.datasets.scenes.classes import Classes
from pcnn_triton.datasets.scenes.features import channels
from pcnn_triton.datasets.scenes.reading import Reading
from pcnn_triton.datasets.scenes.tiles import LabelledScene, Tile
from pcnn_triton.training.augmentation import Augmentation, jittered, random_maps

_OFF_CENTRE = 0.4  # radii
_WAVELENGTHS = (20, 60)  # voxels


@dataclass(frozen=True)
class Cropping:
    radius: float = 28.0  # voxels
    stretch: float = 1.35  # each axis is scaled by up to this, or its inverse
    scale: float = 1.2  # and all of them by up to this
    thinning: float = 8.0  # two crops in three keep fewer points, by up to this factor
    slope: float = 0.25  # half are laid on a hillside, with this standard deviation
    hills: float = 0.3  # three in five are laid over waves, of about this slope at most
    noise: float = 0.2  # half are jittered, by up to this many voxels
    blanking: float = 0.2  # the share that lose their intensity, and likewise their colour


class Crops(NamedTuple):
    points: Tensor  # [P,3], in metres
    features: Tensor  # [P,F]
    labels: Tensor  # [P]
    ptr: Tensor  # stays on the host, so that nothing waits for it

    def to(self, device: torch.device) -> "Crops":
        points, features, labels = (each.to(device, non_blocking=device.type == "cuda") for each in self[:3])
        return Crops(points, features, labels, self.ptr)


class Cropper:
    """No crop has a point of the held-out areas."""

    def __init__(
        self, tiles: Sequence[Tile], reading: Reading, classes: Classes, held_out: Areas, how: Cropping
    ) -> None:
        self._tiles, self._reading, self._classes, self._held_out, self._how = tiles, reading, classes, held_out, how
        self._counts = np.stack([self._usable(tile) for tile in tiles])
        self.totals = self._counts.sum(0)

    def draw(self, count: int, random: Generator) -> Crops:
        crops = [self._augmented(*self._crop(random), random) for _ in range(count)]
        points, features, labels = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*crops, strict=True))
        return Crops(points, features, labels, torch.from_numpy(np.cumsum([0, *(len(crop[0]) for crop in crops)])))

    def _usable(self, tile: Tile) -> np.ndarray:
        """The tile's points of each class, outside the held-out areas."""
        if not self._held_out.squares:
            return self._classes.totals(tile.counts)
        scene, codes, _ = tile.open()
        counts = class_counts(scene, self._classes.of(codes), len(self._classes))
        return counts[~self._held_out.holds(scene.places)].sum(0)

    def _anchor(self, random: Generator) -> tuple[LabelledScene, int, np.ndarray]:
        """A tile, and a point's row and its column's place."""
        label = random.choice(np.flatnonzero(self.totals))
        tile = self._tiles[random.choice(len(self._tiles), p=self._counts[:, label] / self.totals[label])]
        opened, sizes = tile.open(), np.array(list(tile.counts.values()))
        own = np.where(self._classes.of(np.array(list(tile.counts))) == label, sizes, 0)
        while True:
            code = random.choice(len(own), p=own / own.sum())
            row = opened.by_code[sizes[:code].sum() + random.integers(sizes[code])]
            place = opened.scene.places[np.searchsorted(opened.scene.ptr, row, "right") - 1]
            if not self._held_out.holds(place[None])[0]:
                return opened, row, place

    def _crop(self, random: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (scene, codes, _), row, place = self._anchor(random)
        radius = self._how.radius * self._reading.voxel_size
        centre = scene.points[row] + np.r_[random.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * radius, 0].astype(np.float32)
        low, high = (place + np.floor((centre[:2] + reach) / scene.side).astype(int) for reach in (-radius, radius))
        columns = scene.columns_in(low, high + 1)
        rows, points, features = scene.cut(columns[~self._held_out.holds(scene.places[columns])], place)
        points -= centre
        share = self._how.thinning ** -max(random.uniform(-0.5, 1), 0)
        is_kept = (points[:, 0] ** 2 + points[:, 1] ** 2 < radius**2) & (random.random(len(rows), np.float32) < share)
        kept = np.flatnonzero(is_kept | (rows == row))
        return points.take(kept, 0), features.take(kept, 0), self._classes.of(codes.take(rows.take(kept)))

    def _augmented(
        self, points: np.ndarray, features: np.ndarray, labels: np.ndarray, random: Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        how, voxel = self._how, self._reading.voxel_size
        matrix = random_maps(1, Augmentation("up", how.stretch), "z", random)[0].numpy()
        matrix[0] *= random.choice([-1, 1])
        matrix *= how.scale ** random.uniform(-1, 1)
        # Any shift will do that takes the crop to a random place in the grid.
        points = points @ matrix + random.uniform(0, 64 * voxel, 3).astype(np.float32)
        points[:, 2] += self._terrain(points[:, :2] / voxel, random) * voxel
        if (noise := how.noise * random.uniform(-1, 1)) > 0:
            points = jittered(random, points, float(noise * voxel))
        for name, own in channels(self._reading.features).items():
            if name in ("intensity", "colour"):
                features[:, own] *= 0 if random.random() < how.blanking else random.uniform(0.6, 1.4)
        return points, features, labels

    def _terrain(self, places: np.ndarray, random: Generator) -> np.ndarray:
        """Heights to add, in voxels. Walls and poles stay upright, so a flat survey can teach a hilly one."""
        heights = np.zeros(len(places), np.float32)
        if random.random() < 0.5:
            heights += places @ random.normal(0, self._how.slope, 2).astype(np.float32)
        if random.random() < 0.6:
            for length in _WAVELENGTHS:
                radian, direction = length / (2 * np.pi), random.standard_normal(2, np.float32)
                wave = np.sin(places @ direction / radian + random.uniform(0, 2 * np.pi))
                heights += wave * (radian * random.uniform(0, self._how.hills))
        return heights
