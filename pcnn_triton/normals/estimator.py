"""From points to oriented normals: run the network, settle the signs, and sharpen the directions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcnn_triton.normals.distinct import distinct_points
from pcnn_triton.normals.network import PyramidNetwork
from pcnn_triton.normals.prediction import predict
from pcnn_triton.normals.sharpening import sharpen
from pcnn_triton.normals.sides import choose_signs

_NETWORK_SHARE = 0.5  # of the time


class Side(NamedTuple):
    """What is known about the side that normals face. Viewpoints leave the others no say."""

    viewpoints: np.ndarray | None = None  # [3] or [N,3]
    up: np.ndarray | None = None  # of length 1
    inside: bool = False

    @property
    def is_unknown(self) -> bool:
        return self.viewpoints is None and self.up is None and not self.inside


class Oriented(NamedTuple):
    normals: np.ndarray  # [N,3] float32, with NaN for a row that is not finite
    confidence: np.ndarray  # [N] float32 from 0 to 1, and 0 for such a row


def estimate(network: PyramidNetwork, points: np.ndarray, side: Side, report: Callable[[float], None]) -> Oriented:
    """For `[N,3]` float64 points."""
    distinct, places = distinct_points(points)
    found, facets = predict(network, distinct, lambda done: report(_NETWORK_SHARE * done))
    if side.viewpoints is None:
        normals = found.normals * choose_signs(distinct, found, side.up, side.inside)[:, None]
    else:
        normals, seen = found.normals.copy(), facing(found.normals.take(places, 0), points, side.viewpoints)
        normals[places[places >= 0]] = seen[places >= 0]
    normals, confidence = sharpen(distinct, normals, facets).take(places, 0), found.confidence.take(places)
    normals[places < 0], confidence[places < 0] = np.nan, 0
    report(1.0)
    return Oriented(facing(normals, points, side.viewpoints), confidence)


def facing(normals: np.ndarray, points: np.ndarray, viewpoints: np.ndarray | None) -> np.ndarray:
    if viewpoints is None:
        return normals
    with np.errstate(invalid="ignore"):  # a point at infinity has no normal to turn
        return np.where(np.vecdot(normals, viewpoints - points)[:, None] < 0, -normals, normals)
