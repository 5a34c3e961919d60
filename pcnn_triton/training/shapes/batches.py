"""Draw batches from shapes in memory, and augment them. Whole batches at once, so no worker processes are needed."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton.datasets.shapes import Shapes
from pcnn_triton.training.augmentation import Augmentation, jittered, random_maps

_TILE = 32  # whole tiles of points are the fastest


class Batch(NamedTuple):
    """Packed rows, whatever the layout that the network gets."""

    points: Tensor  # [P,3]
    sizes: tuple[int, ...]
    labels: Tensor  # [B]
    parts: Tensor | None = None  # [P]
    normals: Tensor | None = None  # [P,3]

    def for_points(self, by_shape: Tensor) -> Tensor:
        """`[B,...] → [P,...]`."""
        return torch.cat([row.expand(size, *row.shape) for row, size in zip(by_shape, self.sizes, strict=True)])

    def through(self, model: nn.Module, **options: Tensor) -> Tensor:
        """Dense, which is faster, if the shapes are equally large. `ptr` stays on the host, so nothing waits."""
        if len(set(self.sizes)) == 1:
            return model(self.points.view(len(self.sizes), -1, 3), **options)
        return model(self.points, ptr=torch.from_numpy(np.cumsum([0, *self.sizes])), **options)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        points, sizes, labels, *columns = zip(*batches, strict=True)
        parts, normals = (None if any(each is None for each in column) else torch.cat(column) for column in columns)
        return Batch(torch.cat(points), tuple(itertools.chain(*sizes)), torch.cat(labels), parts, normals)

    def to(self, device: torch.device) -> "Batch":
        tensors = {name: value for name, value in self._asdict().items() if isinstance(value, Tensor)}
        moved = {name: value.to(device, non_blocking=device.type == "cuda") for name, value in tensors.items()}
        return self._replace(**moved)  # type: ignore[arg-type]


def draw(
    shapes: Shapes,
    chosen: np.ndarray,
    points: int | np.ndarray,
    random: np.random.Generator,
    uneven: float | np.ndarray = 1.0,
) -> Batch:
    """Up to `points` random points of each chosen shape, whose chances differ by `uneven` from one end to the other."""
    first, sizes = shapes.ptr[chosen, None], (shapes.ptr[chosen + 1] - shapes.ptr[chosen])[:, None]
    places, kept = np.arange(sizes.max()), np.minimum(sizes, np.reshape(points, (-1, 1)))
    rows = first + np.minimum(places, sizes - 1)
    if (kept < sizes).any():
        # The smallest exponential keys, each divided by its weight, are a weighted sample without replacement.
        keys = random.standard_exponential(rows.shape, np.float32)
        if np.any(uneven != 1):
            along = (shapes.points.take(rows, 0) @ random.standard_normal((len(rows), 3, 1), np.float32))[..., 0]
            keys *= np.reshape(uneven, (-1, 1)) ** (along / np.ptp(along, axis=1, keepdims=True).clip(1e-6))
        keys[places >= sizes] = np.inf
        rows = first + keys.argsort()
    rows = rows[places < kept]
    parts, normals = (
        None if column is None else torch.from_numpy(column.take(rows, 0)) for column in (shapes.parts, shapes.normals)
    )
    labels = torch.from_numpy(shapes.labels[chosen])
    return Batch(torch.from_numpy(shapes.points.take(rows, 0)), tuple(kept[:, 0].tolist()), labels, parts, normals)


def training_counts(shapes: int, points: int, how: Augmentation) -> np.ndarray:
    """Every batch has the same mix of point counts.

    Batch norm would otherwise learn to rely on statistics of one count, which eval mode does not have; and the CPU's
    matrix products are compiled again for each new number of rows.
    """
    counts, thinned = np.full(shapes, points), round(shapes * how.thinned)
    fewer = points / how.thinning ** (np.arange(1, thinned + 1) / max(thinned, 1))
    counts[shapes - thinned :] = np.minimum(np.ceil(fewer / _TILE - 1e-9) * _TILE, points)
    return counts


def draw_augmented(
    shapes: Shapes, chosen: np.ndarray, points: int, how: Augmentation, up: str | None, random: np.random.Generator
) -> Batch:
    def for_half(most: float) -> np.ndarray:
        return most * random.uniform(-1, 1, len(chosen)).clip(0)

    counts = training_counts(len(chosen), points, how)
    batch = draw(shapes, chosen, counts, random, np.exp(for_half(math.log(how.uneven))))
    batch = transformed(batch, random_maps(len(chosen), how, up, random))
    return with_noise(batch, for_half(how.noise), random) if how.noise else batch


def transformed(batch: Batch, maps: Tensor) -> Batch:
    """Normals follow the inverse transpose, which keeps them perpendicular and outward."""
    normals = batch.normals
    if normals is not None:
        normals = torch.nn.functional.normalize(map_rows(normals, batch.sizes, maps.inverse().mT), dim=1)
    return batch._replace(points=map_rows(batch.points, batch.sizes, maps), normals=normals)


def map_rows(rows: Tensor, sizes: tuple[int, ...], maps: Tensor) -> Tensor:
    return torch.cat([part @ matrix for part, matrix in zip(rows.split(list(sizes)), maps, strict=True)])


def with_noise(batch: Batch, deviation: float | np.ndarray, random: np.random.Generator) -> Batch:
    scale = np.repeat(np.broadcast_to(deviation, len(batch.sizes)).astype(np.float32), batch.sizes)[:, None]
    return batch._replace(points=torch.from_numpy(jittered(random, batch.points.numpy(), scale)))
