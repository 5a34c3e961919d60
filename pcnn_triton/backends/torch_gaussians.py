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

_FAR = 1e6  # in widths: keeps 0·distance finite


class Gaussians:
    """Results are laid out `[T, ..., P·K]`, which gives every elementwise loop a long inner axis."""

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps) -> None:
        self._targets, self._sources, self._taps = targets, sources, taps
        self._scratch = Scratch(taps.offsets)
        self._scale = EXP2_UNIT / (taps.sigma * taps.width)
        self.shifts = taps.offsets * (EXP2_UNIT / taps.width)
        self._zero = taps.offsets.new_zeros(())
        # Negligible factors become exact zeros, because denormal products are slow.
        self._cutoff = min(math.log2(taps.tolerance), -30) if taps.tolerance else -math.inf
        self._is_centred = len(self.shifts) == 1 and not self.shifts.any()
        strides = [math.prod(taps.grid[axis + 1 :]) for axis in range(len(taps.grid))]
        self._grid_lines = [
            self.shifts[: size * stride : stride, axis, None]
            for axis, (size, stride) in enumerate(zip(taps.grid, strides, strict=True))
        ]

    def differences(self, targets: Tensor, sources: Tensor) -> Tensor:
        """`[D,T,1,P·K]`: `y - x` in the exponent's units. Subtracting comes first, in the points' own dtype."""
        tiles, size = targets.shape
        y = self._targets.coords[:, targets.T, None]
        x = self._sources.coords.index_select(1, sources.flatten()).view(-1, 1, *sources.shape)
        out = torch.sub(y, x, out=self._scratch("differences", len(x), size, *sources.shape))
        scale = self._scale if len(self._scale) == 1 else self._scale[self._targets.cloud[targets[:, :1]]]
        return out.mul_(scale).view(len(x), size, 1, sources.numel())

    def bounded(self, differences: Tensor) -> Tensor:
        return differences.clamp_(-_FAR, _FAR)

    def __call__(self, differences: Tensor, dtype: torch.dtype) -> Tensor:
        """`[T, taps, P·K]`."""
        phi = self._on_grid(differences, dtype) if len(self.shifts) > 1 and self._taps.grid else self._free(differences)
        orders = self._taps.orders
        if any(map(any, orders)):
            v = (self.bounded(differences) - self.shifts.T[:, None, :, None]).div_(EXP2_UNIT)
            out = self._scratch("derivatives", *phi.shape[:2], len(orders), phi.shape[2])
            for index, order in enumerate(orders):
                torch.mul(phi, derivative_factor(v, order), out=out[:, :, index])
            phi = out.flatten(1, 2)
        return phi if phi.dtype == dtype else self._scratch("narrow", *phi.shape, dtype=dtype).copy_(phi)

    def _exp2(self, exponents: Tensor) -> Tensor:
        return torch.threshold_(exponents, self._cutoff, -math.inf).exp2_()

    def _free(self, differences: Tensor) -> Tensor:
        shape = (differences.shape[1], len(self.shifts), differences.shape[3])
        total, exponents = self._zero, self._scratch("exponents", *shape)
        for axis, along in enumerate(differences):
            if not self._is_centred:
                along = torch.sub(along, self.shifts[:, axis, None], out=self._scratch("along", *shape))
            total = torch.addcmul(total, along, along, value=-1, out=exponents)
        return self._exp2(exponents)

    def _on_grid(self, differences: Tensor, dtype: torch.dtype) -> Tensor:
        """A Gaussian separates by axis, so a 3×3×3 grid needs 9 exponentials."""
        _, size, _, pairs = differences.shape
        factors = self._scratch("factors", size, sum(self._taps.grid), pairs)
        for along, line, out in zip(differences, self._grid_lines, factors.split(self._taps.grid, 1), strict=True):
            torch.sub(along, line, out=out)
        self._exp2(torch.addcmul(self._zero, factors, factors, value=-1, out=factors))
        if dtype != factors.dtype:
            factors = self._scratch("narrow factors", *factors.shape, dtype=dtype).copy_(factors)
        phi, *others = factors.split(self._taps.grid, 1)
        for axis, factor in enumerate(others):
            out = self._scratch(f"product {axis}", size, phi.shape[1], factor.shape[1], pairs, dtype=dtype)
            phi = torch.mul(phi[:, :, None], factor[:, None], out=out).flatten(1, 2)
        return phi
