"""All of a tile's taps from one Gaussian for each pair.

About a point inside the tile, `exp(-|y - x - t|²) = exp(2y·t - |t|²) · exp(-|y - x|²) · exp(-2x·t)`. The outer factors
belong to one point each, so the taps move from the pairs onto the values. That saves most of the work when there are
few channels. The factors are large and small numbers that cancel, so this is used only where they stay far inside
float32's range.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton.backends import products
from pcnn_triton.backends.arrays import Scratch
from pcnn_triton.backends.interface import Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.backends.torch_gaussians import Gaussians
from pcnn_triton.backends.torch_plan import Group

# Exponents to base 2. A source that matters has one below the sum of the first two.
_TARGET_EXPONENT = 52
_REACH_EXPONENT = 32
_VALUE_EXPONENT = 32


class Factors(NamedTuple):
    targets: Tensor  # [P,T,L,1]
    pairs: Tensor  # [P,T,K]
    sources: Tensor  # [P,L,1,K]


class Factored:
    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps, gaussians: Gaussians) -> None:
        self._targets, self._sources, self._gaussians = targets, sources, gaussians
        self._scratch = Scratch(taps.sigma)
        self._applies = taps.total >= 8 and len(taps.orders) == 1 and not any(taps.orders[0]) and taps.tolerance > 0
        if self._applies:
            squares = gaussians.shifts.square().sum(1)
            longest = math.sqrt(squares.max())
            # A wider tile would also round its local coordinates too coarsely.
            self._radius = _TARGET_EXPONENT / (2 * max(longest, 2))
            self._reach = math.sqrt(-math.log2(taps.tolerance)) + longest
            self._applies = taps.sigma.dtype == torch.float32 and 2 * self._reach * longest <= _REACH_EXPONENT
            self._doubled, self._bias = 2 * gaussians.shifts.T[:, :, None], -squares[:, None]

    def suits(self, values: Tensor) -> bool:
        """Whether factors are likely to be faster than evaluating each tap."""
        return self._applies and values.shape[-1] < products.NARROW and values.dtype != torch.float16

    def gather(self, group: Group, selected: Tensor, out: Tensor) -> bool:
        """`[P,K,C]` values to `[P,T,L,C]` sums. Returns False, having done nothing, if the range does not allow it."""
        factors = self._factors(group, selected)
        if factors is None:
            return False
        tiles, length, channels = selected.shape
        by_channel = self._scratch("by channel", tiles, 1, channels, length, dtype=selected.dtype)
        by_channel.copy_(selected.mT[:, None])
        spread = self._scratch("spread", tiles, out.shape[2], channels, length, dtype=selected.dtype)
        torch.mul(factors.sources, by_channel, out=spread)
        sums = products.per_tile(factors.pairs, spread.flatten(1, 2).mT, self._scratch)
        torch.mul(sums.view(out.shape), factors.targets, out=out)
        return True

    def scatter(self, group: Group, values: Tensor) -> Tensor | None:
        """`[P,T,L,C]` values to `[P,K,C]` sums, or None if the range does not allow it."""
        factors = self._factors(group, values)
        if factors is None:
            return None
        spread = torch.mul(values, factors.targets, out=self._scratch("spread", *values.shape, dtype=values.dtype))
        parts = products.per_tile(spread.flatten(2).mT, factors.pairs, self._scratch)
        return parts.unflatten(1, values.shape[2:]).mul_(factors.sources).sum(1).mT

    def _factors(self, group: Group, values: Tensor) -> Factors | None:
        if not group.sources.numel():
            return None
        least, most = map(float, values.aminmax())
        if not math.isfinite(most - least):  # one cloud's NaN must not decide for the others
            least, most = map(float, values.nan_to_num(0, 0, 0).aminmax())
        if 0 < max(most, -least) < 2.0**-_VALUE_EXPONENT or max(most, -least) > 2.0**_VALUE_EXPONENT:
            return None
        scale = self._gaussians.scale_of(group.targets)
        y, x = (
            side.coords.index_select(1, index.flatten()).unflatten(1, index.shape)[:, :, None]
            for side, index in ((self._targets, group.targets), (self._sources, group.sources))
        )
        origin = (y.amin(3, keepdim=True) + y.amax(3, keepdim=True)) / 2
        y, x = ((points - origin).to(scale.dtype).mul_(scale) for points in (y, x))
        if not y.square().sum(0).max() <= self._radius**2:
            return None

        on_targets = self._dot("targets", y, self._bias)
        limit = _TARGET_EXPONENT + _REACH_EXPONENT
        on_sources = self._dot("sources", x.neg(), self._bias.new_zeros(())).clamp_(-limit, limit)
        gaps = torch.sub(y.mT, x, out=self._scratch("gaps", *y.shape[:2], y.shape[3], x.shape[3]))
        exponents = self._bias.new_zeros(())
        for gap in gaps:
            exponents = torch.addcmul(exponents, gap, gap, value=-1, out=gaps[0])
        pairs = torch.threshold_(exponents, -(self._reach**2), -math.inf).exp2_()
        parts = on_targets.exp2_().mT[..., None], pairs, on_sources.exp2_()[:, :, None]
        return Factors(*(part.to(values.dtype) for part in parts))

    def _dot(self, name: str, points: Tensor, total: Tensor) -> Tensor:
        """`total + 2 points·t` as `[P,L,n]`. A matrix product would follow the user's lower precision."""
        out = self._scratch(name, points.shape[1], len(self._bias), points.shape[3])
        for along, doubled in zip(points, self._doubled, strict=True):
            total = torch.addcmul(total, along, doubled, out=out)
        return out
