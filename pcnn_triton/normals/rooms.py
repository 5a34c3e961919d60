"""Turn the surfaces of a place that was scanned from inside so that they face its air."""

import numpy as np

from pcnn_triton._common.groups import group_bounds, group_means, group_sums

_HOSTS = 256  # the largest regions, in which others are looked for
_SLACK = 0.05  # of a host's box, by which a region within it may stick out


def find_hosts(centres: np.ndarray, regions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each region, the largest one whose box holds it, which may be itself."""
    (low, high), hosts = group_bounds(centres, regions), np.arange(len(sizes))
    for host in np.argsort(sizes)[-_HOSTS:]:
        slack = _SLACK * (high[host] - low[host])
        hosts[((low[host] - slack <= low) & (high <= high[host] + slack)).all(1) & (sizes < sizes[host])] = host
    return hosts


def inward_signs(centres: np.ndarray, normals: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """±1 for each region of consistent normals, which may be scaled by area.

    The outermost faces its own inside. Within it a closed one is an object, and an open one faces the middle.
    """
    middles, (low, high) = group_means(centres, regions), group_bounds(centres, regions)
    volumes = group_sums(np.vecdot(centres - middles[regions], normals), regions)  # by the divergence theorem
    hosts = find_hosts(centres, regions, np.linalg.norm(high - low, axis=1))
    to_middle = np.vecdot(middles[hosts] - middles, group_sums(normals, regions))
    votes = np.where(hosts == np.arange(len(hosts)), -volumes, volumes + to_middle)
    return np.where(votes < 0, np.float32(-1), np.float32(1))
