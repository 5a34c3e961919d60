"""Exact farthest points in a large cloud, hundreds at a time.

Take the K points that are farthest from the centres so far, in order. One that no earlier candidate would bring
any closer, and that brings none of those closer, is chosen by the stepwise method too, at the distance that it
has now. So all such points can become centres at once, and sorting by that distance restores the order of
choice. With K at most the number of centres still wanted, none of them comes too late to count.
"""

import math

import numpy as np
import torch

from pcnn_triton.backends.search import Probes, search
from pcnn_triton.backends.tiling import LEAF, Tiling

_ROUNDING_MARGIN = 1 + 1e-5  # the search rounds its distances differently


def squared_distances(a: np.ndarray, b: np.ndarray, work: np.ndarray | None = None) -> np.ndarray:
    """Along the first axis, in the order that every backend uses."""
    work = np.subtract(a, b, out=work)
    np.square(work, out=work)
    for square in work[1:]:
        np.add(work[0], square, out=work[0])
    return work[0]


def sample_in_rounds(
    tiling: Tiling, ranks: np.ndarray, cloud: int, start: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centres' ranks in order of choice, and the cell at each of the cloud's positions."""
    state = _State(tiling, ranks, cloud, start)
    most = min(max(math.isqrt(len(state.ranks)), 128), 2048)
    centres, wanted, size = [state.first_centre], count - 1, 1
    while wanted:
        accepted = state.independent(state.farthest(min(size, wanted)))
        state.add_centres(accepted)
        centres.append(accepted)
        wanted -= len(accepted)
        size = min(max(8 * len(accepted), most // 4), most)

    later = np.concatenate(centres)[1:]
    chosen = np.concatenate([state.first_centre, later[np.lexsort((state.ranks[later], -state.radius[later]))]])
    number = np.empty_like(state.owner)
    number[chosen] = np.arange(count)
    return state.ranks[chosen], number[state.owner]


class _State:
    """Each point's distance to its nearest centre. Points are indexed by position within the cloud."""

    def __init__(self, tiling: Tiling, ranks: np.ndarray, cloud: int, start: int) -> None:
        self._tiling = tiling
        self._begin, self._end = tiling.ptr[cloud : cloud + 2].tolist()
        self._coords = np.ascontiguousarray(tiling.coords.numpy()[:, self._begin : self._end])
        self.ranks = ranks[self._begin : self._end]
        size = len(self.ranks)
        self._leaves = np.full((-(-size // LEAF), LEAF), -2, self._coords.dtype)
        self._nearest = self._leaves.reshape(-1)
        self.first_centre = np.flatnonzero(self.ranks == start)
        self._nearest[:size] = np.fmin(squared_distances(self._coords, self._coords[:, self.first_centre]), np.inf)
        self._nearest[self.first_centre] = -1
        self._leaf_most = self._leaves.max(1)
        self.owner = np.repeat(self.first_centre, size)
        self.radius = np.full(size, np.inf, self._coords.dtype)  # a centre's distance when it was chosen

    def farthest(self, count: int) -> np.ndarray:
        least = 0
        if count <= len(self._leaf_most):
            least = max(np.partition(self._leaf_most, -count)[-count], 0)
        leaves = np.flatnonzero(self._leaf_most >= least)
        flat = np.flatnonzero(self._leaves[leaves] >= least)
        points = leaves[flat // LEAF] * LEAF + flat % LEAF
        if len(points) > 8 * count:  # a lattice ties many points for the last place
            tied = self._nearest[points] == least
            ties = points[tied]
            if len(ties) > count:
                points = np.concatenate([points[~tied], ties[np.argpartition(self.ranks[ties], count)[:count]]])
        return points[np.lexsort((self.ranks[points], -self._nearest[points]))[:count]]

    def independent(self, candidates: np.ndarray) -> np.ndarray:
        points = self._coords.take(candidates, 1)
        nearest = self._nearest[candidates]
        is_free = np.empty(len(candidates), bool)
        for begin in range(0, len(candidates), 64):  # only the lower triangle, in cache
            rows = slice(begin, begin + 64)
            clashes = squared_distances(points[:, rows, None], points[:, None, : rows.stop]) < nearest[: rows.stop]
            clashes[:, begin:] = np.tril(clashes[:, begin:], -1)
            is_free[rows] = ~clashes.any(1)
        return candidates[is_free]

    def add_centres(self, centres: np.ndarray) -> None:
        self.radius[centres] = self._nearest[centres]
        self._nearest[centres], self.owner[centres] = -1, centres
        is_stale = np.zeros(len(self._leaves), bool)
        is_stale[centres // LEAF] = True
        centres = centres[self.radius[centres] > 0]  # a copy of an earlier centre wins no point
        points = self._coords.take(centres, 1)
        corner, reach = torch.from_numpy(points), torch.from_numpy(self.radius[centres] * _ROUNDING_MARGIN)
        bounds = (torch.full((len(centres),), position, device="cpu") for position in (self._begin, self._end))
        for found in search(self._tiling, Probes(corner, corner, reach, *bounds)):
            near = found.positions.numpy() - self._begin
            probe = np.repeat(found.probes.numpy(), found.counts.numpy())
            distance = squared_distances(self._coords.take(near, 1), points.take(probe, 1))
            keep = np.flatnonzero(distance <= self._nearest[near])
            self._reassign(near[keep], centres[probe[keep]], distance[keep])
            is_stale[near[keep] // LEAF] = True
        stale = np.flatnonzero(is_stale)
        self._leaf_most[stale] = torch.from_numpy(self._leaves.take(stale, 0)).amax(1).numpy()

    def _reassign(self, points: np.ndarray, centres: np.ndarray, distance: np.ndarray) -> None:
        """A point may appear with several centres. Rounds are out of order, so ties go by who ranks earlier."""
        while len(points):
            owner, nearest = self.owner[points], self._nearest[points]
            wins = distance < nearest
            ties = np.flatnonzero(distance == nearest)
            new, old = centres[ties], owner[ties]
            is_earlier = (self.radius[new] == self.radius[old]) & (self.ranks[new] < self.ranks[old])
            wins[ties] = (is_earlier | (self.radius[new] > self.radius[old])) & (old != self.first_centre)
            points, centres, distance = points[wins], centres[wins], distance[wins]
            self.owner[points] = centres  # one of a point's claims lands, and the others try again
            landed = self.owner[points] == centres
            self._nearest[points[landed]] = distance[landed]
            points, centres, distance = points[~landed], centres[~landed], distance[~landed]
