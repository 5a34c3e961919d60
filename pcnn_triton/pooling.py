"""Moving between resolutions: farthest points, Voronoi pooling and upsampling."""

import torch
from torch import Tensor

from pcnn_triton import checks
from pcnn_triton.cloud import Cloud, require_cloud
from pcnn_triton.extension import extend
from pcnn_triton.layout import Layout, dense_layout
from pcnn_triton.ops import farthest
from pcnn_triton.ops.segments import segment_max, segment_sum, select_rows
from pcnn_triton.restriction import restrict

REDUCTIONS = ("max", "mean")
_RATIO_UNITS = 2**31


def farthest_points(
    cloud: Cloud, count: int | None = None, start: int | Tensor | None = None, *, ratio: float | None = None
) -> Tensor:
    """Exact farthest-point sampling: each centre is the point farthest from all the earlier ones.

    Ties are broken by coordinates, then by index, so the points chosen do not depend on their order.

    Args:
        cloud: the points.
        count: centres for each cloud. A smaller cloud gives all its points.
        start: the first centre. None is the point farthest from the centroid; an integer k is the k-th point
            of each cloud; a `[B]` tensor holds indices of the kind that this function returns.
        ratio: in place of `count`, the share of each cloud to keep, rounded up.

    Returns:
        Indices in order of choice: `[B,M]` into each cloud of a dense batch, otherwise `[M]` into the points.

    Example:
        >>> line = torch.tensor([[0.0, 0], [1, 0], [2, 0], [9, 0]])
        >>> farthest_points(Cloud(line, sigma=1.0), 3)
        tensor([3, 0, 2])
    """
    require_cloud("cloud", cloud)
    centres, _, coarse, _ = _sample(cloud, count, ratio, start)
    return coarse.unpack(centres) - cloud.tiling.ptr[:-1, None] if len(coarse.shape) == 2 else centres


def pool(
    features: Tensor,
    cloud: Cloud,
    count: int | None = None,
    start: int | Tensor | None = None,
    reduce: str = "max",
    *,
    ratio: float | None = None,
) -> tuple[Tensor, Cloud]:
    """Give each point to its nearest centre, and take each cell's per-channel maximum or mean.

    Args:
        features: `[..., C]` in the cloud's layout. Get gradients, which equal maxima share.
        cloud, count, start, ratio: choose the centres; see `farthest_points`.
        reduce: `"max"` or `"mean"`.

    Returns:
        The pooled features, and the cloud of M centres, whose σ is `σ·sqrt(N/M)`.

    Example:
        >>> cloud = Cloud(torch.rand(2, 100, 3), sigma=0.1)
        >>> pooled, coarse = pool(torch.randn(2, 100, 8), cloud, 25)
        >>> pooled.shape, coarse.sigma
        (torch.Size([2, 25, 8]), tensor(0.2000))
    """
    require_cloud("cloud", cloud)
    checks.choice("reduce", reduce, REDUCTIONS)
    values = cloud.rows("features", features)
    centres, cells, coarse, counts = _sample(cloud, count, ratio, start)
    if reduce == "max":
        pooled = segment_max(values, cells, centres.shape[0])
    else:
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        sizes = segment_sum(values.new_ones(values.shape[0], 1), cells, centres.shape[0])
        pooled = (segment_sum(values, cells, centres.shape[0]) / sizes).to(features.dtype)

    if coarse.is_packed:
        thinning = cloud.tiling.ptr.diff().clamp_min(1).to(cloud.sigma.dtype) / counts.clamp_min(1)
    else:
        thinning = cloud.sigma.new_full((), max(cloud.layout.size, 1)) / max(coarse.size, 1)
    points = coarse.unpack(select_rows(cloud.layout.pack(cloud.points), centres))
    return coarse.unpack(pooled), cloud.derive(points, cloud.sigma * thinning.sqrt(), coarse)


def upsample(
    features: Tensor,
    cloud: Cloud,
    query: Cloud | Tensor,
    *,
    query_batch: Tensor | None = None,
    query_ptr: Tensor | None = None,
    extension: str | Tensor = "density",
) -> Tensor:
    """Extend features from a coarse cloud with its own σ, and restrict them at the query points.

    Example:
        >>> coarse = Cloud(torch.rand(2, 25, 3), sigma=0.2)
        >>> upsample(torch.randn(2, 25, 8), coarse, torch.rand(2, 100, 3)).shape
        torch.Size([2, 100, 8])
    """
    return restrict(extend(features, cloud, extension), query, query_batch=query_batch, query_ptr=query_ptr)


def check_amount(count: int | None, ratio: float | None) -> None:
    if (count is None) == (ratio is None):
        raise ValueError(f"give either count or ratio, but got count={count} and ratio={ratio}")
    if ratio is None:
        checks.whole_number("count", count)
        return
    checks.number("ratio", ratio)
    if ratio > 1:
        raise ValueError(f"ratio must be at most 1, but got {ratio}")


def _sample(
    cloud: Cloud, count: int | None, ratio: float | None, start: int | Tensor | None
) -> tuple[Tensor, Tensor, Layout, Tensor]:
    """The centres' packed indices, each point's cell, the centres' layout, and their number in each cloud."""
    check_amount(count, ratio)
    layout, total = cloud.layout, None
    size = cloud.tiling.ptr.diff() if layout.is_packed else layout.size
    if ratio is not None:
        # In integers, with the ratio rounded down: 732 · (100 / 732) must not round up to 101.
        kept = (size * max(int(float(ratio) * _RATIO_UNITS), 1) + _RATIO_UNITS - 1) // _RATIO_UNITS
    else:
        assert count is not None
        kept = size.clamp_max(count) if isinstance(size, Tensor) else min(size, count)
    if isinstance(kept, Tensor):
        counts = kept
    else:
        counts, total = layout.batch.new_full((layout.clouds,), kept), kept * layout.clouds

    points = layout.pack(cloud.points).detach()
    first = None if start is None else _packed_start(cloud, start)
    centres, cells = farthest.farthest_points(points, list(cloud.tiling), counts, first, total, cloud.backend)
    if isinstance(kept, Tensor):
        return centres, cells, Layout((centres.shape[0],), layout.batch[centres], layout.clouds, True), counts
    return centres, cells, dense_layout((*layout.shape[:-1], kept), points.device), counts


def _packed_start(cloud: Cloud, start: int | Tensor) -> Tensor:
    """Each cloud's first centre as an index into the packed points."""
    layout, ptr = cloud.layout, cloud.tiling.ptr
    if isinstance(start, Tensor):
        start = checks.index_vector("start", start.reshape(-1) if start.ndim == 0 else start, ptr.device)
        if start.shape[0] != layout.clouds:
            raise ValueError(f"start must have one index per cloud, {layout.clouds}, but has {start.shape[0]}")
        index = start if layout.is_packed else start + ptr[:-1]
    else:
        checks.whole_number("start", start, least=0)
        index = ptr[:-1] + start
        if layout.is_packed:
            index = torch.nn.functional.pad(layout.batch.argsort(stable=True), (0, 1), value=-1)[
                index.clamp_max(ptr[-1])
            ]
        elif 0 < layout.size <= start:
            raise ValueError(f"start must be below the number of points, {layout.size}, but got {start}")
        else:
            return index

    if cloud.check and checks.can_read(index) and len(layout.batch):
        inside = index.clamp(0, len(layout.batch) - 1)
        is_wrong = (index != inside) | (layout.batch[inside] != torch.arange(layout.clouds, device=ptr.device))
        wrong = (is_wrong & (ptr.diff() > 0)).nonzero()
        if len(wrong):
            value = int(start[wrong[0]]) if isinstance(start, Tensor) else start
            raise ValueError(f"start must name a point of each cloud, but {value} is not in cloud {int(wrong[0])}")
    return index
