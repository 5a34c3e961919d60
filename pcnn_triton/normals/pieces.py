"""Cut a large cloud into pieces that fit the memory, each with a view of the rest."""

from collections.abc import Iterator

import numpy as np

PIECE = 1 << 17
_CONTEXT = 0.15  # points from outside a piece, for each inside


def pieces(points: np.ndarray, largest: int = PIECE) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices of each piece, and of points around it: all those at its border, and ever fewer farther away."""
    stretch = np.sqrt(np.random.default_rng(0).random(len(points)))

    def split(inside: np.ndarray, outside: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if count == 1:
            yield inside, outside
            return
        own = points[inside]
        low, high = np.quantile(own[:: len(own) // 1024 + 1], [0.05, 0.95], axis=0)
        along, cut = own[:, np.argmax(high - low)], len(inside) * (count // 2) // count
        is_first = np.zeros(len(inside), bool)
        is_first[np.argpartition(along, cut)[:cut]] = True
        for chosen, share in ((is_first, count // 2), (~is_first, count - count // 2)):
            half, others = inside[chosen], np.concatenate([inside[~chosen], outside])
            yield from split(half, _context(points, half, others, stretch), share)

    return split(np.arange(len(points)), np.zeros(0, np.int64), -(-len(points) // largest))


def _context(points: np.ndarray, inside: np.ndarray, others: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """A point is kept with a chance that falls as 1/distance², so the spacing grows with the distance."""
    own, around = points[inside], points[others]
    distances = np.maximum(own.min(0) - around, around - own.max(0)).max(1).clip(0)
    count = int(_CONTEXT * len(inside))
    return np.sort(others[np.argpartition(distances * stretch[others], count)[:count]])
