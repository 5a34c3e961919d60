"""Label a scene of any size, tile by tile.

Each tile is given a margin of context, and all lie on one grid, so an answer hardly depends on where the cuts fall.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton.datasets.scenes.scene import Scene

_MARGIN = 2  # columns
_TILE_POINTS = 600_000
_WIDEST_TILE = 1024  # columns, within which float32 coordinates are exact enough
_GOLDEN_SHIFT = np.array([0.819173, 0.671044, 0.549700])  # its multiples spread evenly over a cell of every level


class Answers(NamedTuple):
    rows: np.ndarray  # of the scene
    labels: np.ndarray
    confidence: np.ndarray  # the label's probability


@torch.inference_mode()
def label_columns(model: nn.Module, scene: Scene, columns: np.ndarray, votes: int) -> Iterator[Answers]:
    """Answers for every point of these columns."""
    device = next(model.parameters()).device
    for tile in _tiles(scene, columns):
        low, high = scene.places[tile].min(0), scene.places[tile].max(0) + 1
        margin = np.setdiff1d(scene.columns_in(low - _MARGIN, high + _MARGIN), tile, assume_unique=True)
        rows, points, features = scene.cut(np.concatenate([tile, margin]), (low + high) // 2)
        count = int((scene.ptr[tile + 1] - scene.ptr[tile]).sum())
        inputs = torch.from_numpy(points).to(device), torch.from_numpy(features).to(device)
        total = sum(_vote(model, *inputs, vote, scene.side, count) for vote in range(votes))
        assert isinstance(total, Tensor)
        confidence, labels = total.max(0)
        yield Answers(rows[:count], labels.cpu().numpy(), (confidence / votes).cpu().numpy())


def _vote(model: nn.Module, points: Tensor, features: Tensor, number: int, side: float, count: int) -> Tensor:
    """`[classes,count]` probabilities. Each further vote turns the tile by right angles, and shifts it in the grid."""
    if number:
        turn = np.linalg.matrix_power([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], number)
        points = torch.addmm(points.new_tensor(number * _GOLDEN_SHIFT % 1 * side), points, points.new_tensor(turn))
    return model(points, features=features)[:count].T.float().contiguous().softmax(0)


def _tiles(scene: Scene, columns: np.ndarray) -> Iterator[np.ndarray]:
    """Halves of the longer side, again and again."""
    waiting = [columns] if len(columns) else []
    while waiting:
        tile = waiting.pop()
        places, sizes = scene.places[tile], scene.ptr[tile + 1] - scene.ptr[tile]
        extents = np.ptp(places, axis=0)
        if len(tile) == 1 or (sizes.sum() <= _TILE_POINTS and extents.max() < _WIDEST_TILE):
            yield tile
            continue
        along = places[:, extents.argmax()]
        is_low = along <= (along.min() + along.max()) // 2
        waiting += [tile[~is_low], tile[is_low]]
