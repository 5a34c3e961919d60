"""Holding out squares of ground for validation. They are the same for every file, so overlapping ones leak nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pcnn_triton.datasets.scenes.classes import IGNORED, Classes
from pcnn_triton.datasets.scenes.scene import Scene, place_keys
from pcnn_triton.datasets.scenes.tiles import Tile

_USUAL_SIDE = 4  # columns
_FEWEST_SQUARES = {4: 100, 2: 30}  # below which that side is halved
_MOST_SQUARES = 2000
_MOST_OF_A_CLASS = 2.5  # times the share


@dataclass(frozen=True)
class Areas:
    side: int = _USUAL_SIDE  # in columns
    squares: tuple[tuple[int, ...], ...] = ()  # places, in units of the side

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Whether each of these columns is inside."""
        squares = np.array(self.squares, np.int64).reshape(-1, 2)
        return np.isin(place_keys(places // self.side), place_keys(squares))


def hold_out(tiles: Sequence[Tile], classes: Classes, share: float, seed: int) -> Areas:
    """About `share` of the labelled points, with some of each class where that leaves training most of it."""
    if not share:
        return Areas()
    places, counts = (np.concatenate(parts) for parts in zip(*(_census(tile, classes) for tile in tiles), strict=True))
    side = _USUAL_SIDE
    while side > 1 and _square_count(places, side) < _FEWEST_SQUARES[side]:
        side //= 2
    while _square_count(places, side) > _MOST_SQUARES:
        side *= 2
    _, first, owners = np.unique(place_keys(places // side), return_index=True, return_inverse=True)
    totals = np.column_stack([np.bincount(owners, column) for column in counts.T])

    everything, held = totals.sum(0), np.zeros(len(classes))
    most = everything * min(_MOST_OF_A_CLASS * share, (1 + share) / 2)
    order, chosen = np.random.default_rng(seed).permutation(len(totals)).tolist(), set()
    for is_for_rare_classes in (True, False):
        for square in order:
            is_lacking = held < share * everything / 2
            is_wanted = totals[square, is_lacking].any() if is_for_rare_classes else True
            is_full = held.sum() >= share * everything.sum() and not (is_for_rare_classes and not held.all())
            if is_wanted and not is_full and square not in chosen and (held + totals[square] <= most).all():
                chosen.add(square)
                held += totals[square]
    return Areas(side, tuple(map(tuple, (places[first[sorted(chosen)]] // side).tolist())))


def class_counts(scene: Scene, labels: np.ndarray, classes: int) -> np.ndarray:
    """`[columns,classes]`."""
    cells = np.repeat(np.arange(len(scene.places)) * classes, scene.sizes) + labels
    return np.bincount(cells[labels != IGNORED], minlength=len(scene.places) * classes).reshape(-1, classes)


def _census(tile: Tile, classes: Classes) -> tuple[np.ndarray, np.ndarray]:
    """The columns that have labels, and their counts."""
    scene, codes, _ = tile.open()
    counts = class_counts(scene, classes.of(codes), len(classes))
    return scene.places[counts.any(1)], counts[counts.any(1)].astype(np.int32)


def _square_count(places: np.ndarray, side: int) -> int:
    return len(np.unique(place_keys(places // side)))
