"""Voxel pooling: one point for each occupied cell of a grid."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton.operators.cloud import Cloud, require_cloud
from pcnn_triton.operators.layout import Layout
from pcnn_triton.operators.pooling import REDUCTIONS
from pcnn_triton.ops.segments import segment_max, segment_mean, segment_sum
from pcnn_triton.ops.voxels import voxel_cells


class Voxels(NamedTuple):
    """The occupied cells of some packed points, which need not be a `Cloud`."""

    cells: Tensor  # [P]: each point's cell
    sizes: Tensor  # [M]: how many points each cell has
    centroids: Tensor  # [M,D]
    layout: Layout

    def mean(self, rows: Tensor) -> Tensor:
        return segment_mean(rows, self.cells, self.sizes.shape[0], self.sizes)

    def maximum(self, rows: Tensor) -> Tensor:
        return segment_max(rows, self.cells, self.sizes.shape[0])


def find_voxels(points: Tensor, layout: Layout, size: float) -> Voxels:
    cells, batch = voxel_cells(points.detach(), layout.batch, layout.clouds, size)
    count = batch.shape[0]
    sizes = segment_sum(torch.ones_like(cells), cells, count)
    # A float32 sum of many points would lose digits that each of them has.
    centroids = segment_mean(points.double(), cells, count, sizes).to(points.dtype)
    ptr = torch.searchsorted(batch, torch.arange(layout.clouds + 1, device=batch.device))
    return Voxels(cells, sizes, centroids, Layout((count,), batch, layout.clouds, True, ptr))


def voxel_pool(
    features: Tensor | None, cloud: Cloud, size: float, reduce: str = "mean"
) -> tuple[Tensor | None, Cloud, Tensor]:
    """Merge the points in each cell of a grid into their centroid. A point's cell is `floor(point / size)`.

    Time and memory follow the points, however far apart they lie. The host waits for the number of cells.

    Args:
        features: `[..., C]` in the cloud's layout, or None. Get gradients, which equal maxima share.
        cloud: its points get gradients through the centroids.
        size: a cell's side, in the points' units.
        reduce: `"mean"` or `"max"`, for each channel.

    Returns:
        `[M,C]` features; the packed cloud of the M centroids, with `σ = size/2`; and each point's row in it, in the
        fine cloud's layout, so that `pooled[cells]` copies back.

    Example:
        >>> cloud = Cloud(torch.tensor([[0.1, 0.1], [0.3, 0.1], [5.0, 5.0]]), sigma=0.1)
        >>> pooled, coarse, cells = voxel_pool(torch.tensor([[1.0], [3.0], [7.0]]), cloud, size=1.0)
        >>> pooled.tolist(), cells.tolist(), coarse.sigma
        ([[2.0], [7.0]], [0, 0, 1], tensor(0.5000))
    """
    require_cloud("cloud", cloud)
    checks.number("size", size)
    checks.choice("reduce", reduce, REDUCTIONS)
    rows = None if features is None else cloud.rows("features", features)
    voxels = find_voxels(cloud.packed_points, cloud.layout, size)
    if rows is not None:
        rows = voxels.maximum(rows) if reduce == "max" else voxels.mean(rows)
    coarse = cloud.derive(voxels.centroids, voxels.centroids.new_full((), size / 2), voxels.layout)
    return rows, coarse, cloud.layout.unpack(voxels.cells)
