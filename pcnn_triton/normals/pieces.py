"""Cut a large cloud into pieces that fit the memory, each with a view of the rest."""

from collections.abc import Iterator

import numpy as np

PIECE = 1 << 17
_CONTEXT = 0.07  # points from outside a piece, for each inside
_RUN = 16  # points in spatial order, which count as equally far from a piece


def pieces(points: np.ndarray, largest: int = PIECE) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of points in k-d order, and the rows of others: all those at a run's border, and ever fewer farther away."""
    if len(points) <= largest:
        yield slice(0, len(points)), np.zeros(0, np.int64)
        return
    firsts = np.arange(0, len(points), _RUN)
    lows, highs = (bound.reduceat(points, firsts).T.copy() for bound in (np.minimum, np.maximum))
    chances = np.random.default_rng(0).random(len(firsts))
    for start in range(0, len(points), largest):
        own = slice(start, min(start + largest, len(points)))
        is_own = (own.start <= firsts) & (firsts < own.stop)
        low, high = lows[:, is_own].min(1, keepdims=True), highs[:, is_own].max(1, keepdims=True)
        distances = np.where(is_own, np.inf, np.maximum(low - highs, lows - high).max(0).clip(1e-100))
        sizes = _kept(distances, chances, int(_CONTEXT * largest) // _RUN)
        runs, places = np.nonzero(np.arange(_RUN) < sizes[sizes > 0, None])
        around = firsts[sizes > 0][runs] + places
        yield own, around[around < len(points)]


def _kept(distances: np.ndarray, chances: np.ndarray, runs: int) -> np.ndarray:
    """How many of each run's points are kept, about so many runs' worth in all.

    Their share falls as 1/distance², so the spacing grows with the distance.
    """
    rank = min(runs, np.isfinite(distances).sum() - 1)
    margin = np.partition(distances * np.sqrt(chances), rank)[rank]
    return np.floor(_RUN * np.square((margin / distances).clip(max=1)) + chances)
