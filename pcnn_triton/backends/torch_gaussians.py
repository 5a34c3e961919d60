"""Evaluate the taps for a group of tiles, in cache-sized buffers."""

import math

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import Scratch
from pcnn_triton.backends.interface import Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.hermite import derivative_factor

EXP2_UNIT = math.sqrt(math.log2(math.e) / 2)
"""`exp(-v²/2) = exp2(-(v·EXP2_UNIT)²)`, and `exp2` is four times faster."""

FAR = 1e6
"""Differences are clamped to this before they multiply a Gaussian, which keeps 0·distance finite."""


class Gaussians:
    """Work is laid out `[P, ..., T, K]`: inner loops are long, and each thread keeps its own tiles in its cache."""

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps) -> None:
        self._targets, self._sources, self._taps = targets, sources, taps
        self._scratch = Scratch(taps.offsets)
        unit = EXP2_UNIT / taps.width
        sigma = taps.sigma[:1] if taps.sigma.stride(0) == 0 else taps.sigma
        self.scale, self.shifts = unit / sigma, unit * taps.offsets
        self._zero = taps.offsets.new_zeros(())
        # Negligible factors become exact zeros, because denormal products are slow.
        self._cutoff = min(math.log2(taps.tolerance), -30) if taps.tolerance else -math.inf
        self._is_centred = len(self.shifts) == 1 and not self.shifts.any()
        strides = [math.prod(taps.grid[axis + 1 :]) for axis in range(len(taps.grid))]
        self._grid_lines = [
            self.shifts[: size * stride : stride, axis, None, None]
            for axis, (size, stride) in enumerate(zip(taps.grid, strides, strict=True))
        ]

    def differences(self, targets: Tensor, sources: Tensor) -> Tensor:
        """`[P,D,T,K]`: `y - x` in the exponent's units. Subtracting comes first, in the points' own dtype."""
        (tiles, size), length, dims = targets.shape, sources.shape[1], self.shifts.shape[1]
        y = self._targets.coords.index_select(1, targets.flatten()).view(dims, tiles, size, 1)
        x = self._sources.coords.index_select(1, sources.flatten()).view(dims, tiles, 1, length)
        out = self._scratch("differences", tiles, dims, size, length)
        torch.sub(y, x, out=out.transpose(0, 1))
        return out.mul_(self.scale_of(targets)[:, None])

    def scale_of(self, targets: Tensor) -> Tensor:
        """From the points' units to the exponent's, for `[P,T]` targets; it broadcasts to `[P,1,1]`."""
        scale = self.scale if len(self.scale) == 1 else self.scale.take(self._targets.cloud.take(targets[:, 0]))
        return scale.view(-1, 1, 1)

    def __call__(self, differences: Tensor, dtype: torch.dtype, by_tap: bool = False) -> Tensor:
        """`[P, T·taps, K]`, or `[P, taps·T, K]` if `by_tap`."""
        (tiles, _, size, length), orders, taps = differences.shape, self._taps.orders, self._taps.total
        result = self._scratch("gaussians", tiles, size * taps, length, dtype=dtype)
        out = (
            result.view(tiles, taps, size, length) if by_tap else result.view(tiles, size, taps, length).transpose(1, 2)
        )
        evaluate = self._on_grid if self._taps.grid and len(self.shifts) > 1 else self._free
        if not any(map(any, orders)):
            evaluate(differences, out)
            return result
        phi = self._scratch("plain", tiles, len(self.shifts), size, length)
        evaluate(differences, phi)
        v = differences.clamp_(-FAR, FAR).transpose(0, 1)[:, :, None] - self.shifts.T[:, None, :, None, None]
        v.div_(EXP2_UNIT)
        for index, order in enumerate(orders):
            torch.mul(phi, derivative_factor(v, order), out=out[:, index :: len(orders)])
        return result

    def _free(self, differences: Tensor, out: Tensor) -> None:
        total, exponents = self._zero, self._scratch("exponents", *out.shape)
        for axis, along in enumerate(differences.split(1, 1)):
            if not self._is_centred:
                along = torch.sub(along, self.shifts[:, axis, None, None], out=self._scratch("along", *out.shape))
            total = torch.addcmul(total, along, along, value=-1, out=exponents)
        self._exp2(exponents, out)

    def _on_grid(self, differences: Tensor, out: Tensor) -> None:
        """A Gaussian separates by axis, so a 3×3×3 grid needs 9 exponentials."""
        (tiles, _, *pairs), grid = differences.shape, list(self._taps.grid)
        exponents = self._scratch("factors", tiles, sum(grid), *pairs)
        for along, line, part in zip(differences.split(1, 1), self._grid_lines, exponents.split(grid, 1), strict=True):
            torch.sub(along, line, out=part)
        factors = self._scratch("factors", *exponents.shape, dtype=out.dtype)
        self._exp2(torch.addcmul(self._zero, exponents, exponents, value=-1, out=exponents), factors)
        slow, *middle, fast = factors.split(grid, 1)
        for factor in middle:
            plane = self._scratch("plane", tiles, *grid[:2], *pairs, dtype=out.dtype)
            slow = torch.mul(slow[:, :, None], factor[:, None], out=plane).flatten(1, 2)
        torch.mul(slow[:, :, None], fast[:, None], out=out.unflatten(1, (-1, grid[-1])))

    def _exp2(self, exponents: Tensor, out: Tensor) -> None:
        torch.threshold_(exponents, self._cutoff, -math.inf)
        if out.dtype == exponents.dtype:
            torch.exp2(exponents, out=out)
        else:
            out.copy_(exponents.exp2_())
