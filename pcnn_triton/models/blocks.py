"""The pieces that the networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcnn_triton._common import checks
from pcnn_triton.nn import PCNNConv, VoronoiPool
from pcnn_triton.operators.cloud import Cloud


class RowNorm(nn.BatchNorm1d):
    """Batch norm of `[P,C]` rows, which also trains on no rows, one row, or a count unknown when traced."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-3)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if checks.is_certain(input.shape[0] > 1) else self._without_branches(input)

    def _without_branches(self, rows: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        values = rows.to(torch.promote_types(rows.dtype, torch.float32))
        mean, variance = self.running_mean, self.running_var
        if self.training:
            count = values.new_full((), values.shape[0])
            mean = values.sum(0) / count.clamp_min(1)
            variance = (values - mean).square().sum(0) / count.clamp_min(1)
            with torch.no_grad():
                has_spread = count > 1
                self.num_batches_tracked += torch.where(has_spread, 1, 0)
                momentum = 1 / self.num_batches_tracked.clamp_min(1) if self.momentum is None else self.momentum
                rate = (torch.ones_like(count) * momentum).where(has_spread, 0)
                self.running_mean += rate * (mean - self.running_mean)
                self.running_var += rate * (variance * count / (count - 1).clamp_min(1) - self.running_var)
        return ((values - mean) * (self.weight * (variance + self.eps).rsqrt()) + self.bias).to(rows.dtype)


class ConvBlock(nn.Module):
    """Convolution, batch norm and ReLU. The norm's shift makes a bias redundant."""

    def __init__(self, in_channels: int, out_channels: int, dim: int) -> None:
        super().__init__()
        self.conv = PCNNConv(in_channels, out_channels, dim=dim, bias=False)
        self.norm = RowNorm(out_channels)

    def forward(self, features: Tensor, cloud: Cloud) -> Tensor:
        # Rows, so that the norm can be swapped for torch's SyncBatchNorm.
        return cloud.layout.unpack(self.norm(cloud.layout.pack(self.conv(features, cloud))).relu())


class Pointwise(nn.Module):
    """The same dense layer for every point or cloud, batch norm and, by default, ReLU."""

    def __init__(self, in_channels: int, out_channels: int, relu: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.norm, self.relu = RowNorm(out_channels), relu

    def forward(self, rows: Tensor) -> Tensor:
        rows = self.norm(self.linear(rows))
        return rows.relu_() if self.relu else rows


class LevelPool(VoronoiPool):
    """The paper's pooling, to a count, or to a ratio if `level` is a float. Training starts it at random."""

    def __init__(self, level: int | float) -> None:
        count, ratio = (None, level) if isinstance(level, float) else (level, None)
        super().__init__(count, ratio=ratio, sigma_rule="paper")

    def forward(self, features: Tensor, cloud: Cloud, start: int | Tensor | None = None) -> tuple[Tensor, Cloud]:
        return super().forward(features, cloud, _random_start(cloud) if start is None and self.training else start)


class Encoder(nn.Module):
    """A block for each width, each followed by pooling while there are levels left."""

    def __init__(self, in_channels: int, widths: Sequence[int], levels: Sequence[int | float], dim: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ConvBlock(*pair, dim) for pair in zip([in_channels, *widths], widths, strict=False))
        self.pools = nn.ModuleList(map(LevelPool, levels))

    def forward(
        self, features: Tensor, cloud: Cloud, start: int | None
    ) -> tuple[Tensor, Cloud, list[tuple[Tensor, Cloud]]]:
        """The last features and cloud, and those from before each pooling."""
        skips = []
        for index, block in enumerate(self.blocks):
            features = block(features, cloud)
            if index < len(self.pools):
                skips.append((features, cloud))
                features, cloud = self.pools[index](features, cloud, start)
        return features, cloud, skips


def _random_start(cloud: Cloud) -> Tensor:
    ptr, layout = cloud.tiling.ptr, cloud.layout
    place = torch.randint(2**31 - 1, (layout.clouds,), device=ptr.device)
    if not layout.is_packed:
        return place.remainder_(max(layout.size, 1))
    position = ptr[:-1] + place % ptr.diff().clamp_min_(1)
    return position if layout.ptr is not None else nn.functional.pad(cloud.tiling.order, (0, 1))[position]
