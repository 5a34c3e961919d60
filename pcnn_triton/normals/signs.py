"""Make signs consistent along surfaces, by joining points into ever larger regions.

Two regions are joined on the sum of all the links between them, where a spanning tree trusts a single one.
"""

import numpy as np

from pcnn_triton.backends.normal_kernels import Links, regions, tensor

_DOUBT = 1.0  # log-odds below which a link says nothing


def neighbour_links(neighbours: np.ndarray, odds: np.ndarray) -> Links:
    """From `[N,K]` rows and the evidence for each."""
    return Links(
        np.arange(len(neighbours), dtype=np.int32).repeat(neighbours.shape[1]), neighbours.ravel(), odds.ravel()
    )


def signed_regions(links: Links, outward: np.ndarray, *bridges: Links) -> tuple[np.ndarray, np.ndarray]:
    """±1 for each point, consistent within its region, and the number of that region.

    Args:
        links: the log-odds that two points should have the same sign.
        outward: `[N]` log-odds that a point on its own should keep its sign.
        bridges: more links, all of which count, however weak.
    """
    links = links._replace(odds=links.odds - links.odds.clip(-_DOUBT, _DOUBT))
    copies = Links(*map(np.concatenate, zip(links, *bridges, strict=True)))
    signs, numbers = regions.signed_regions(_as_tensors(copies), tensor(outward, np.float32))
    return signs.numpy(), numbers.numpy().astype(np.intp)


def connected_parts(links: Links, count: int) -> np.ndarray:
    """The number of each point's part, along the links whose odds are not 0."""
    return regions.connected(_as_tensors(links), count).numpy().astype(np.intp)


def _as_tensors(links: Links) -> Links:
    return Links(tensor(links.starts, np.int32), tensor(links.ends, np.int32), tensor(links.odds, np.float32))
