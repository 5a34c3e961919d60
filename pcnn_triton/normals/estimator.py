"""From points to oriented normals: run the network piece by piece, then settle the signs."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse

from pcnn_triton.normals import sheets
from pcnn_triton.normals.distinct import distinct_points
from pcnn_triton.normals.network import PyramidNetwork
from pcnn_triton.normals.pieces import pieces
from pcnn_triton.normals.pyramid import build_pyramid
from pcnn_triton.normals.refine import LINKS
from pcnn_triton.normals.sides import choose_signs

_NETWORK_SHARE = 0.9  # of the time
_MOST_INT32_LINKS = 2**29  # leaves room for the bridges and the transpose


def estimate(
    network: PyramidNetwork,
    points: np.ndarray,
    viewpoints: np.ndarray | None,
    up: np.ndarray | None,
    report: Callable[[float], None],
) -> np.ndarray:
    """`[N,3]` float32 normals for `[N,3]` float64 points, and NaN for a row that is not finite."""
    is_finite, result = np.isfinite(points).all(1), np.full(points.shape, np.nan, np.float32)
    distinct, places = distinct_points(points[is_finite])
    normals, outward, links, is_layered = _predict(network, distinct, report)
    if viewpoints is None:
        normals *= choose_signs(distinct, normals, outward, links, is_layered, up)[:, None]
    result[is_finite] = normals[places]
    report(1.0)
    return result if viewpoints is None else facing(result, points, viewpoints)


def facing(normals: np.ndarray, points: np.ndarray, viewpoints: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a point at infinity has no normal to turn
        return np.where(np.vecdot(normals, viewpoints - points)[:, None] < 0, -normals, normals)


def _predict(
    network: PyramidNetwork, points: np.ndarray, report: Callable[[float], None]
) -> tuple[np.ndarray, np.ndarray, sparse.csr_array, np.ndarray]:
    """Normals with either sign; the log-odds that each points out, and that two share a side; `sheets.is_layered`."""
    count, done, device = len(points), 0, next(network.parameters()).device
    normals, outward = np.empty((count, 3), np.float32), np.empty(count, np.float32)
    neighbours, odds = np.empty((count, LINKS), np.int32), np.empty((count, LINKS), np.float32)
    for inside, around in pieces(points):
        seen, size = np.concatenate([inside, around]), len(inside)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            view = build_pyramid([points[seen]], device)
            best = network(view)[-1]
        assert best.links is not None
        results = (best.normals, best.outward[None], best.links, view.patches.neighbours[:LINKS])
        normals[inside], outward[inside, None], odds[inside], nearest = (
            part[:, :size].T.cpu().numpy() for part in results
        )
        neighbours[inside] = seen[nearest]
        done += size
        report(_NETWORK_SHARE * done / count)
    is_open, is_layered = sheets.is_open(outward), sheets.is_layered(odds)
    for own, nearest in zip(odds.T, neighbours.T, strict=True):
        cosines = np.vecdot(normals, normals[nearest])
        own[:] = np.sign(cosines) * (sheets.one_sided(own, cosines) if is_open else own)
    starts = np.arange(0, odds.size + 1, LINKS, dtype=np.int32 if odds.size < _MOST_INT32_LINKS else np.int64)
    links = sparse.csr_array((odds.ravel(), neighbours.ravel(), starts), shape=(count, count))
    return normals, outward, links, is_layered
