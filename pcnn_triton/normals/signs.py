"""Make signs consistent along surfaces, by joining points into ever larger regions.

Two regions are joined on the sum of all the links between them, where a spanning tree trusts a single one.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pcnn_triton._common.groups import group_sums

_DOUBT = 1.0  # log-odds below which a link says nothing
_HUNCH = 1.5  # mean log-odds below which a region is not sure of its side
_CONVICTION = 4.0


def consistent_signs(links: sparse.csr_array, bridges: sparse.csr_array, outward: np.ndarray) -> np.ndarray:
    """±1 for each point, with each region on the side that its points' odds favour."""
    signs, regions = signed_regions(links, outward, bridges)
    return np.where(group_sums(signs * outward, regions)[regions] < 0, -signs, signs)


def signed_regions(
    links: sparse.csr_array, outward: np.ndarray, bridges: sparse.csr_array | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """±1 for each point, consistent within its region, and the number of that region.

    Args:
        links: `[N,N]` log-odds that two points should have the same sign.
        outward: `[N]` log-odds that a point on its own should keep its sign.
        bridges: like `links`, but all of them count, however weak.
    """
    links = links.copy()
    links.data = _beyond(links.data, _DOUBT)
    links = links if bridges is None else links + bridges
    links = links + links.T
    sizes, steps = np.ones(len(outward)), []
    while (membership := _join(links, _beyond(outward / sizes, _HUNCH))) is not None:
        steps.append(membership)
        links = (membership.T.tocsr() @ links) @ membership
        links.data[links.indices == _rows(links)] = 0
        links.eliminate_zeros()
        outward, sizes = membership.T @ outward, abs(membership).T @ sizes
    signs, regions = np.ones(len(outward), np.float32), np.arange(len(outward))
    for membership in reversed(steps):
        signs, regions = membership @ signs, regions[membership.indices]
    return signs, regions


def _beyond(odds: np.ndarray, least: float) -> np.ndarray:
    return odds - odds.clip(-least, least)


def _rows(matrix: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def _join(links: sparse.csr_array, convictions: np.ndarray) -> sparse.csr_array | None:
    """Join each region to the one it is most strongly linked with: `[old, new]` of ±1, or None if nothing joins."""
    count, rows, columns = len(convictions), _rows(links), links.indices
    convictions = convictions.astype(np.float32)
    own, other = convictions[rows], convictions[columns]
    # Regions that are both sure of their side are not turned by a weaker link between them.
    strengths = np.abs(links.data) + _CONVICTION * np.minimum(np.abs(own), np.abs(other)) * np.sign(
        links.data * own * other
    )
    strongest = np.zeros(count, strengths.dtype)
    np.maximum.at(strongest, rows, strengths)
    best = np.flatnonzero((strengths == strongest[rows]) & (strengths > 0))
    if not len(best):
        return None
    best = best[np.diff(rows[best], prepend=-1) > 0]

    # Each region appears once for each sign, so a component of this graph is a consistent choice of signs.
    starts, ends = rows[best], columns[best] + np.where(links.data[best] < 0, count, 0)
    pairs = np.concatenate([starts, starts + count]), np.concatenate([ends, (ends + count) % (2 * count)])
    graph = sparse.csr_array((np.ones(2 * len(best)), pairs), shape=(2 * count, 2 * count))
    kept, turned = connected_components(graph, directed=False)[1].reshape(2, count)
    regions = np.unique(np.minimum(kept, turned), return_inverse=True)[1].astype(columns.dtype)
    signs = np.where(kept <= turned, np.float32(1), np.float32(-1))
    return sparse.csr_array((signs, regions, np.arange(count + 1, dtype=columns.dtype)))
