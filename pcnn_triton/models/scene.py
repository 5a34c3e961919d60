"""A U-net on a pyramid of voxels, for scenes of any extent. No absolute position is an input."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pcnn_triton import backends
from pcnn_triton._common import checks
from pcnn_triton.models.blocks import Pointwise, RowNorm
from pcnn_triton.nn import PCNNConv
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.grid import Grid
from pcnn_triton.operators.layout import Layout, read_layout
from pcnn_triton.operators.rounding import rounding_in_sigmas, warn_if_coarse
from pcnn_triton.operators.voxels import Voxels, find_voxels
from pcnn_triton.ops.segments import select_rows

_SQUEEZE, _NARROWEST = 4, 8
_CACHED_ROWS = 8192  # a CPU is faster on pieces that stay in its cache


class Level(NamedTuple):
    voxels: Voxels
    size: float
    offsets: Tensor  # of the finer points from their voxels' centroids, in half sizes


class Block(nn.Module):
    """A residual branch: down to a quarter of the channels, a convolution, and up again."""

    def __init__(self, width: int, convolution: Callable[[int], nn.Module]) -> None:
        super().__init__()
        narrow = min(max(width // _SQUEEZE, _NARROWEST), width)
        self.squeeze, self.conv, self.norm = Pointwise(width, narrow), convolution(narrow), RowNorm(narrow)
        self.expand = Pointwise(narrow, width, relu=False)
        nn.init.constant_(self.expand.norm.weight, 0.3)

    def forward(self, rows: Tensor, cloud: Cloud) -> Tensor:
        mixed = self.norm(self.conv(self.squeeze(rows), cloud)).relu_()
        return (rows + self.expand(mixed)).relu_()


class Join(nn.Module):
    """A dense layer on fine rows beside their voxels' rows. The voxels' half is done before they are copied out."""

    def __init__(self, fine: int, coarse: int, width: int) -> None:
        super().__init__()
        self.fine, self.coarse = nn.Linear(fine, width, bias=False), nn.Linear(coarse, width, bias=False)

    def forward(self, fine: Tensor, coarse: Tensor, level: Level, then: Callable[[Tensor], Tensor]) -> Tensor:
        """`then` treats each row of the result."""
        coarse = self.coarse(coarse)

        def join(rows: Tensor, offsets: Tensor, cells: Tensor) -> Tensor:
            return then(self.fine(torch.cat([rows, offsets], 1)).add_(select_rows(coarse, cells)))

        if self.training or not fine.is_cpu or not checks.can_read(fine):
            return join(fine, level.offsets, level.voxels.cells)
        pieces = (each.split(_CACHED_ROWS) for each in (fine, level.offsets, level.voxels.cells))
        return torch.cat(list(map(join, *pieces)))


class SceneSegmenter(nn.Module):
    """A class for each point of a scene, in the points' own units. Each level's voxels are twice the last one's.

    Args:
        num_classes: logits for each point.
        voxel_size: the finest voxels' side. About three points in a voxel suits most scans.
        extra_features: channels for each point, such as intensity or colour, scaled to about ±1.
        widths: each level's channels.
        depths: each level's blocks on the way down.
        up_depths: those on the way up, for every level but the last.
        offsets, kernel_scale: of every convolution; see `conv`. The default taps lie one voxel apart.
        depthwise: whether the blocks' convolutions keep their channels apart.
        dim: 2 or 3.
        backend, tolerance, check: see `Cloud`.

    Example:
        >>> tile = torch.rand(2000, 3) * torch.tensor([30, 30, 4])
        >>> SceneSegmenter(3, voxel_size=0.5, extra_features=1).eval()(tile, features=torch.rand(2000, 1)).shape
        torch.Size([2000, 3])
    """

    def __init__(
        self,
        num_classes: int,
        voxel_size: float,
        extra_features: int = 0,
        *,
        widths: Sequence[int] = (32, 48, 64, 96, 128),
        depths: Sequence[int] = (0, 1, 2, 2, 1),
        up_depths: Sequence[int] = (0, 1, 1, 0),
        offsets: Grid | None = None,
        kernel_scale: float = 1.0,
        depthwise: bool = False,
        dim: int = 3,
        backend: str = "auto",
        tolerance: float = 1e-2,
        check: bool = True,
    ) -> None:
        super().__init__()
        checks.whole_number("num_classes", num_classes)
        checks.number("voxel_size", voxel_size)
        checks.whole_number("extra_features", extra_features, least=0)
        checks.choice("backend", backend, backends.NAMES)
        if not len(widths) == len(depths) == len(up_depths) + 1:
            given = f"{widths}, {depths} and {up_depths}"
            raise ValueError(f"widths and depths must be equally long, and up_depths one shorter, but got {given}")
        self.voxel_size, self.extra_features, self.dim = voxel_size, extra_features, dim
        self.backend, self.tolerance, self.check = backend, tolerance, check
        filters: dict[str, Any] = {"offsets": offsets, "kernel_scale": kernel_scale, "dim": dim, "bias": False}

        def convolution(channels: int) -> PCNNConv:
            return PCNNConv(channels, channels, groups=channels if depthwise else 1, **filters)

        def stages(counts: Sequence[int]) -> nn.ModuleList:
            sizes = zip(widths, counts, strict=False)
            return nn.ModuleList(nn.ModuleList(Block(width, convolution) for _ in range(n)) for width, n in sizes)

        first, steps = widths[0], list(itertools.pairwise(widths))
        self.stem, self.own = (
            PCNNConv(1 + extra_features, first, **filters),
            nn.Linear(1 + extra_features, first, False),
        )
        self.stem_norm = RowNorm(first)
        self.downs = nn.ModuleList(Pointwise(fine + dim, coarse) for fine, coarse in steps)
        self.encoder, self.decoder = stages(depths), stages(up_depths)
        self.ups = nn.ModuleList(Join(fine + dim, coarse, fine) for fine, coarse in steps)
        self.up_norms = nn.ModuleList(nn.Sequential(RowNorm(fine), nn.ReLU(inplace=True)) for fine, _ in steps)
        self.to_points, self.head = Join(extra_features + dim, first, first), nn.Linear(first, num_classes)

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None = None,
        *,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        features: Tensor | None = None,
    ) -> Tensor:
        """`[..., D]` points in any layout, and `[..., extra_features]`, to `[..., num_classes]` logits."""
        layout = read_layout(points, batch, ptr, batch_size, self.check)
        features = self._read_features(points, features, layout)
        levels = self._pyramid(points, layout)
        clouds = [self.neighbourhoods(level) for level in levels]

        values = nn.functional.pad(levels[0].voxels.mean(features), (1, 0), value=1.0)
        rows, skips = self.stem_norm(self.stem(values, clouds[0]) + self.own(values)).relu_(), []
        for depth, level in enumerate(levels):
            if depth:
                rows = level.voxels.maximum(self.downs[depth - 1](torch.cat([rows, level.offsets], 1)))
            rows = _through(self.encoder[depth], rows, clouds[depth])
            skips.append(rows)
        for depth in reversed(range(len(levels) - 1)):
            rows = self.ups[depth](skips[depth], rows, levels[depth + 1], self.up_norms[depth])
            rows = _through(self.decoder[depth], rows, clouds[depth])
        return layout.unpack(self.to_points(features, rows, levels[0], lambda joined: self.head(joined.relu_())))

    def neighbourhoods(self, level: Level) -> Cloud:
        """What all the convolutions of a level take beside their features."""
        centroids, layout = level.voxels.centroids, level.voxels.layout
        return Cloud.unchecked(centroids, centroids.new_full((), level.size / 2), layout, self.backend, self.tolerance)

    def _pyramid(self, points: Tensor, layout: Layout) -> list[Level]:
        rows, levels = layout.pack(points).to(torch.promote_types(points.dtype, torch.float32)), []
        if self.check and checks.can_read(points) and points.numel():
            if not points.detach().abs().max() < torch.inf:
                checks.finite_points("points", points.detach())
            rounding = rounding_in_sigmas(layout.pack(points.detach()), rows.new_full((), self.voxel_size / 2), layout)
            warn_if_coarse("points", points.dtype, float(rounding))
        for depth in range(len(self.encoder)):
            size = self.voxel_size * 2**depth
            voxels = find_voxels(rows, layout, size)
            offsets = (rows - select_rows(voxels.centroids, voxels.cells)) * (2 / size)
            levels.append(Level(voxels, size, offsets.to(self.head.weight.dtype)))
            rows, layout = voxels.centroids, voxels.layout
        return levels

    def _read_features(self, points: Tensor, features: Tensor | None, layout: Layout) -> Tensor:
        if points.shape[-1] != self.dim:
            raise ValueError(f"points are {points.shape[-1]}-D, but this model was built with dim={self.dim}")
        features = points[..., :0] if features is None else checks.float_tensor("features", features, points.device)
        if features.shape != (*layout.shape, self.extra_features):
            expected = f"{[*layout.shape, self.extra_features]}, since extra_features={self.extra_features}"
            raise ValueError(f"features must have shape {expected}, but got {list(features.shape)}")
        return layout.pack(features).to(self.head.weight.dtype)


def _through(blocks: nn.Module, rows: Tensor, cloud: Cloud) -> Tensor:
    for block in blocks.children():
        rows = block(rows, cloud)
    return rows
