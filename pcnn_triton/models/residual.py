"""Networks of residual bottlenecks: narrow convolutions between wide pointwise layers.

A convolution costs in proportion to its narrower side and a pointwise layer very little, so these are deeper than
the paper's networks at a fraction of their cost. Features are `[P,C]` rows throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pcnn_triton._common import checks
from pcnn_triton.models.blocks import LevelPool, Pointwise, RowNorm
from pcnn_triton.models.inputs import Inputs, join_category, read_category
from pcnn_triton.nn import PCNNConv
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.pooling import upsample
from pcnn_triton.ops.segments import select_rows

_SQUEEZE = 4
_EXPANSION = 2
_CONVOLUTIONS = ("wide", "narrow")


@dataclass(frozen=True)
class Design:
    """What all the bottlenecks of a network share."""

    dim: int
    extension: str
    convolution: str = "wide"
    skipping: float = 0.0


class Bottleneck(nn.Module):
    """Two residual branches: a convolution of a quarter of the channels, then two pointwise layers."""

    def __init__(self, width: int, design: Design) -> None:
        super().__init__()
        narrow, is_wide = max(width // _SQUEEZE, 1), design.convolution == "wide"
        mixed, self.skipping = width if is_wide else narrow, design.skipping
        self.squeeze = Pointwise(width, narrow)
        self.conv = PCNNConv(narrow, mixed, dim=design.dim, bias=False, extension=design.extension)
        self.norm = RowNorm(mixed)
        self.widen = nn.Identity() if is_wide else nn.Sequential(nn.ReLU(inplace=True), Pointwise(mixed, width, False))
        self.expand, self.project = Pointwise(width, _EXPANSION * width), Pointwise(_EXPANSION * width, width, False)
        nn.init.constant_(self.project.norm.weight, 0.2)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A block that version 0.2 pickled is wide, and skips nothing."""
        super().__setstate__({"skipping": 0.0} | state)
        self._modules.setdefault("widen", nn.Identity())

    def forward(self, rows: Tensor, cloud: Cloud) -> Tensor:
        mixed = cloud.layout.pack(self.conv(cloud.layout.unpack(self.squeeze(rows)), cloud))
        rows = self._add(rows, self.widen(self.norm(mixed)), cloud).relu_()
        return self._add(rows, self.project(self.expand(rows)), cloud).relu_()

    def _add(self, rows: Tensor, branch: Tensor, cloud: Cloud) -> Tensor:
        if not (self.training and self.skipping):
            return rows + branch
        kept = nn.functional.dropout(branch.new_ones(cloud.layout.clouds, 1), self.skipping)
        return rows.addcmul(branch, select_rows(kept, cloud.layout.batch))


class Stem(nn.Module):
    """The surface around each query point, as a convolution of the constant 1, and the point's position.

    σ stops shrinking at `resolution` points, so further points refine the same function and do not change its scale.
    """

    def __init__(self, inputs: Inputs, width: int, resolution: int | None, extension: str) -> None:
        super().__init__()
        if resolution is not None:
            checks.whole_number("resolution", resolution)
        self.least_sigma = 0.0 if resolution is None else resolution**-0.5
        self.conv = PCNNConv(1 + inputs.extra_features, width, dim=inputs.dim, bias=False, extension=extension)
        self.position = nn.Linear(inputs.dim, width, bias=False)
        self.norm = RowNorm(width)

    def forward(self, values: Tensor, cloud: Cloud, query: Cloud) -> Tensor:
        cloud = cloud.with_sigma(cloud.shared_sigma.clamp_min(self.least_sigma))
        surface = query.layout.pack(self.conv(values[..., self.conv.dim :], cloud, query))
        return self.norm(surface + self.position(_positions(query, values))).relu_()


class Stage(nn.Module):
    """A change of width that sees the points' positions again, then bottlenecks."""

    def __init__(self, in_channels: int, width: int, depth: int, design: Design) -> None:
        super().__init__()
        checks.whole_number("depths", depth, least=0)
        self.entry = Pointwise(in_channels + design.dim, width)
        self.blocks = nn.ModuleList(Bottleneck(width, design) for _ in range(depth))

    def forward(self, rows: Tensor, cloud: Cloud) -> Tensor:
        rows = self.entry(torch.cat([rows, _positions(cloud, rows)], 1))
        for block in self.blocks:
            rows = block(rows, cloud)
        return rows


class ResidualClassifier(nn.Module):
    """A stem read only at the first level's points, a stage on each level, and the last ones' maxima and means.

    Args:
        levels: each stage's points: an integer is a count, a float a ratio.
        widths, depths: each stage's channels and bottlenecks.
        summaries: how many levels, from the last, are summarised for the head.
        resolution: the point count beyond which the stem's σ stays fixed. By default that is 512 (1,024 in the
            segmenter) if the first level is a count; if it is a ratio, σ follows the points as every level's does.
        dropout: before the last layer.
        extension: of every convolution; see `extend`.
        convolution: in a bottleneck. `"wide"` goes straight back to the full width. `"narrow"` keeps its channels, and
            a pointwise layer then widens them.
        skipping: the chance that a shape skips a residual branch in training (stochastic depth).
        num_classes, **inputs: as for `Classifier`.

    Example:
        >>> ResidualClassifier(40).eval()(torch.randn(2, 300, 3)).shape
        torch.Size([2, 40])
    """

    def __init__(
        self,
        num_classes: int,
        *,
        levels: Sequence[int | float] = (256, 64, 16),
        widths: Sequence[int] = (64, 128, 256),
        depths: Sequence[int] = (1, 1, 1),
        summaries: int = 1,
        resolution: int | None = None,
        dropout: float = 0.3,
        extension: str = "density",
        convolution: str = "wide",
        skipping: float = 0.0,
        **inputs: Any,
    ) -> None:
        super().__init__()
        checks.whole_number("num_classes", num_classes)
        _check_stages(levels, widths, depths)
        checks.whole_number("summaries", summaries)
        if summaries > len(levels):
            raise ValueError(f"summaries must be at most the number of levels, {len(levels)}, but got {summaries}")
        checks.choice("convolution", convolution, _CONVOLUTIONS)
        if not 0 <= skipping < 1:
            raise ValueError(f"skipping must be at least 0 and below 1, but got {skipping}")
        self.inputs = Inputs(**inputs)
        design = Design(self.inputs.dim, extension, convolution, skipping)
        self.stem = Stem(self.inputs, widths[0], _resolution(resolution, levels, 512), extension)
        self.pools = nn.ModuleList(map(LevelPool, levels))
        self.stages = _stages(widths[0], widths, depths, design)
        self.sides = nn.ModuleList(Pointwise(width, 2 * widths[-1]) for width in widths[-summaries:-1])
        self.top = Pointwise(widths[-1], 2 * widths[-1])
        self.hidden = nn.Sequential(Pointwise(4 * widths[-1] * summaries, widths[-1]), nn.Dropout(dropout))
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None = None,
        *,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        features: Tensor | None = None,
        start: int | None = None,
    ) -> Tensor:
        """As `Classifier.forward`."""
        values, fine = self.inputs(points, batch, ptr, batch_size, features, self.head.weight.dtype)
        _, cloud = self.pools[0](values[..., :1], fine, start)
        rows, levels = self.stem(values, fine, cloud), []
        for index, (pool, stage) in enumerate(zip(self.pools, self.stages, strict=True)):
            if index:
                rows, cloud = _pool_rows(pool, rows, cloud, start)
            rows = stage(rows, cloud)
            levels.append((rows, cloud))
        widenings = [*self.sides, self.top]
        read = zip(widenings, levels[-len(widenings) :], strict=True)
        summary = torch.cat([_summary(widen(rows), cloud) for widen, (rows, cloud) in read], 1)
        return cloud.layout.unbatch(self.head(self.hidden(summary)))


class ResidualSegmenter(nn.Module):
    """A stem on every point, a stage on each level, then back up through the levels with the whole shape's summary.

    Args:
        num_parts, num_categories: as for `Segmenter`.
        levels, widths, depths, resolution, dropout, extension, **inputs: as for `ResidualClassifier`.

    Example:
        >>> ResidualSegmenter(50).eval()(torch.randn(2, 300, 3), category=torch.tensor([4, 9])).shape
        torch.Size([2, 300, 50])
    """

    def __init__(
        self,
        num_parts: int,
        num_categories: int = 16,
        *,
        levels: Sequence[int | float] = (256, 64, 16),
        widths: Sequence[int] = (64, 128, 128),
        depths: Sequence[int] = (1, 1, 1),
        resolution: int | None = None,
        dropout: float = 0.1,
        extension: str = "density",
        **inputs: Any,
    ) -> None:
        super().__init__()
        checks.whole_number("num_parts", num_parts)
        checks.whole_number("num_categories", num_categories, least=0)
        _check_stages(levels, widths, depths)
        self.num_categories = num_categories
        self.inputs = Inputs(**inputs)
        design, finer = Design(self.inputs.dim, extension), [widths[0], *widths[:-1]]
        self.stem = Stem(self.inputs, widths[0], _resolution(resolution, levels, 1024), extension)
        self.pools = nn.ModuleList(map(LevelPool, levels))
        self.stages = _stages(widths[0], widths, depths, design)
        self.context = Pointwise(3 * widths[-1] + num_categories, widths[-1])
        self.decoder = nn.ModuleList(
            Stage(coarse + fine, fine, 1, design) for coarse, fine in zip(widths, finer, strict=True)
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(widths[0], num_parts)

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None = None,
        *,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        features: Tensor | None = None,
        category: Tensor | None = None,
        start: int | None = None,
    ) -> Tensor:
        """As `Segmenter.forward`."""
        labels = read_category(category, self.num_categories, points)
        values, cloud = self.inputs(points, batch, ptr, batch_size, features, self.head.weight.dtype, labels)
        rows, skips = self.stem(values, cloud, cloud), []
        for pool, stage in zip(self.pools, self.stages, strict=True):
            skips.append((rows, cloud))
            rows, cloud = _pool_rows(pool, rows, cloud, start)
            rows = stage(rows, cloud)

        rows = torch.cat([rows, select_rows(_summary(rows, cloud), cloud.layout.batch)], 1)
        rows = self.context(join_category(rows, cloud, labels, self.num_categories))
        for level in reversed(range(len(skips))):
            skip, fine = skips[level]
            carried = fine.layout.pack(upsample(cloud.layout.unpack(rows), cloud, fine))
            rows, cloud = self.decoder[level](torch.cat([skip, carried], 1), fine), fine
        return cloud.layout.unpack(self.head(self.dropout(rows)))


def _check_stages(levels: Sequence[int | float], widths: Sequence[int], depths: Sequence[int]) -> None:
    if not len(levels) == len(widths) == len(depths) > 0:
        raise ValueError(f"levels, widths and depths must be equally long, but got {levels}, {widths} and {depths}")


def _resolution(given: int | None, levels: Sequence[int | float], for_counts: int) -> int | None:
    return for_counts if given is None and not isinstance(levels[0], float) else given


def _stages(first: int, widths: Sequence[int], depths: Sequence[int], design: Design) -> nn.ModuleList:
    return nn.ModuleList(Stage(*sizes, design) for sizes in zip([first, *widths], widths, depths, strict=False))


def _positions(cloud: Cloud, like: Tensor) -> Tensor:
    return cloud.packed_points.to(like.dtype)


def _pool_rows(pool: nn.Module, rows: Tensor, cloud: Cloud, start: int | None) -> tuple[Tensor, Cloud]:
    pooled, coarse = pool(cloud.layout.unpack(rows), cloud, start)
    return coarse.layout.pack(pooled), coarse


def _summary(rows: Tensor, cloud: Cloud) -> Tensor:
    """The rows are past a ReLU, so another changes only the -inf of an empty cloud."""
    return torch.cat([cloud.layout.maximum(rows).relu(), cloud.layout.mean(rows)], 1)
