"""Statistics over runs of points in k-d order, each of which is a compact part of the cloud."""

import torch
from torch import Tensor

_POINTS = 1024  # in a region; the last one takes the remainder too
_PROBES = 128


class Regions:
    def __init__(self, count: int) -> None:
        self.count = max(count // _POINTS, 1)
        self._of_point = (torch.arange(count) // _POINTS).clamp_max_(self.count - 1)
        sizes = self._of_point.bincount()[:, None]
        steps = torch.arange(_PROBES) * sizes // _PROBES
        self.probes = sizes.cumsum(0) - sizes + steps  # [regions,probes]: positions spread over each

    def spread(self, values: Tensor) -> Tensor:
        """`[regions] → [P]`."""
        return values[self._of_point]
