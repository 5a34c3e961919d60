"""One cloud as the CPU's patch kernels take it. Importing this imports Numba."""

import torch
from torch import Tensor

from pcnn_triton.backends import numba_backend
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton_kernels.cpu.surface import patches, votes
from pcnn_triton_kernels.cpu.surface.balls import OPPOSED as OPPOSED
from pcnn_triton_kernels.cpu.surface.balls import Surface
from pcnn_triton_kernels.cpu.surface.patches import Patches as Patches
from pcnn_triton_kernels.cpu.surface.votes import Votes as Votes


class Samples:
    """Distinct float64 points with a normal each, as `[3,P]` in a tiling's order.

    Both may be changed in place. The boxes stay, so a point that moves may be missed at the very rim of a ball.
    """

    def __init__(self, tiling: Tiling) -> None:
        self.order, self.count = tiling.order, len(tiling.order)
        padded = torch.zeros_like(tiling.coords, dtype=torch.float32)
        self.points, self.normals = tiling.coords[:, : self.count], padded[:, : self.count]
        least_cosine, own_radius = torch.full_like(padded[0], -1), torch.ones_like(padded[0])
        self.least_cosine, self.own_radius = least_cosine[: self.count], own_radius[: self.count]  # see `Surface`
        self._surface = Surface(numba_backend.side(tiling), padded, False, least_cosine, own_radius)

    @property
    def is_oriented(self) -> bool:
        return self._surface.is_oriented

    def orient(self, normals: Tensor) -> None:
        """From now on a patch keeps to the points that face its centre's way. `[P,3]`, in the caller's order."""
        self.normals.copy_(normals[self.order].T)
        self._surface = self._surface._replace(is_oriented=True)
        self.least_cosine.fill_(OPPOSED)

    def fit(self, centres: Tensor, size: float, least_radius: float = 0.0, skips_centre: bool = False) -> Patches:
        return patches.fit(self._surface, centres.contiguous(), float(size), float(least_radius), skips_centre)

    def vote(self, fitted: Patches, doubt: Tensor) -> Votes:
        return votes.vote(self._surface, fitted, doubt.float())
