"""Moving between resolutions: farthest points, Voronoi pooling and upsampling."""

import math

import torch
from torch import Tensor

from pcnn_triton import reference
from pcnn_triton._common import checks
from pcnn_triton.operators.cloud import Cloud, require_cloud
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.layout import Layout, dense_layout
from pcnn_triton.operators.restriction import restrict
from pcnn_triton.ops import farthest
from pcnn_triton.ops.segments import segment_max, segment_mean, select_rows

REDUCTIONS = ("max", "mean")
SIGMA_RULES = ("spacing", "paper")
_RATIO_UNITS = 2**31
_DENSITY_AT_SUGGESTED_SIGMA = math.pi / 2  # on a surface, where it grows with σ²
_SPACING_MARGIN = 0.9  # leaves evenly sampled surfaces with the paper's σ
_LEAST_RADIUS = 0.01  # of that σ, for cells that hold only their centres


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
    centres, _, coarse = _sample(cloud, count, ratio, start)
    return coarse.unpack(centres) - cloud.tiling.ptr[:-1, None] if len(coarse.shape) == 2 else centres


def pool(
    features: Tensor,
    cloud: Cloud,
    count: int | None = None,
    start: int | Tensor | None = None,
    reduce: str = "max",
    *,
    ratio: float | None = None,
    sigma_rule: str = "spacing",
) -> tuple[Tensor, Cloud]:
    """Give each point to its nearest centre, and take each cell's per-channel maximum or mean.

    Args:
        features: `[..., C]` in the cloud's layout. Get gradients, which equal maxima share.
        cloud, count, start, ratio: choose the centres; see `farthest_points`.
        reduce: `"max"` or `"mean"`.
        sigma_rule: the centres' σ. `"paper"` is `σ·sqrt(N/M)`, which suits only evenly sampled surfaces.
            `"spacing"` raises that, for each cloud, where the centres' own spacing asks for more.

    Returns:
        The pooled features, and the cloud of M centres.

    Example:
        >>> cloud = Cloud(torch.rand(2, 100, 2), sigma=0.1)
        >>> pooled, coarse = pool(torch.randn(2, 100, 8), cloud, 25)
        >>> pooled.shape, coarse.sigma
        (torch.Size([2, 25, 8]), tensor([0.2000, 0.2000]))
    """
    require_cloud("cloud", cloud)
    checks.choice("reduce", reduce, REDUCTIONS)
    checks.choice("sigma_rule", sigma_rule, SIGMA_RULES)
    values = cloud.rows("features", features)
    centres, cells, coarse = _sample(cloud, count, ratio, start)
    pooled = (segment_max if reduce == "max" else segment_mean)(values, cells, centres.shape[0])

    points, sigma = select_rows(cloud.packed_points, centres), _papers_sigma(cloud, coarse)
    if sigma_rule == "paper":
        return coarse.unpack(pooled), cloud.derive(points, sigma, coarse)

    # Centres are at least a cell's radius apart, so their density at that width is cheap, and gives their spacing.
    squares = (cloud.packed_points - select_rows(points, cells)).square().sum(1, keepdim=True)
    radius = cloud.layout.maximum(squares)[:, 0].maximum((sigma * _LEAST_RADIUS).square()).sqrt()
    probe = cloud.derive(points, radius, coarse)
    density = coarse.mean(probe.density(radius.dtype))[:, 0].clamp_min(1)
    sigma = sigma.maximum(_SPACING_MARGIN * radius * (_DENSITY_AT_SUGGESTED_SIGMA / density).sqrt())
    return coarse.unpack(pooled), probe.with_sigma(coarse.unbatch(sigma))


def _papers_sigma(cloud: Cloud, coarse: Layout) -> Tensor:
    sigma = cloud.shared_sigma
    if coarse.is_packed:
        thinning = cloud.tiling.ptr.diff().clamp_min_(1).to(sigma.dtype) / coarse.counts().clamp_min_(1)
    elif torch.compiler.is_compiling():  # a Python float would compile again for each point count
        thinning = sigma.new_full((), max(cloud.layout.size, 1)) / max(coarse.size, 1)
    else:
        return sigma * math.sqrt(max(cloud.layout.size, 1) / max(coarse.size, 1))
    return sigma * thinning.sqrt()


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
) -> tuple[Tensor, Tensor, Layout]:
    """The centres' packed indices, each point's cell, and the centres' layout."""
    check_amount(count, ratio)
    layout = cloud.layout
    first = None if start is None else _packed_start(cloud, start)
    if not layout.is_packed:
        coarse = dense_layout((*layout.shape[:-1], _kept(layout.size, count, ratio)), layout.batch)
        assert coarse.ptr is not None
        return *_choose(cloud, coarse.ptr, first, [coarse.size * layout.clouds, layout.size]), coarse

    fine_sizes = cloud.tiling.ptr.diff()
    ptr = torch.nn.functional.pad(_kept(fine_sizes, count, ratio).cumsum(0), (1, 0))
    totals = coarse_sizes = None
    if not torch.compiler.is_compiling() and layout.clouds and (layout.sizes is not None or checks.can_read(ptr)):
        fine_sizes = fine_sizes.cpu() if layout.sizes is None else layout.sizes
        coarse_sizes = _kept(fine_sizes, count, ratio)
        totals = [int(coarse_sizes.sum()), int(fine_sizes.max())]
    centres, cells = _choose(cloud, ptr, first, totals)
    return centres, cells, Layout((centres.shape[0],), layout.batch[centres], layout.clouds, True, ptr, coarse_sizes)


def _choose(cloud: Cloud, ptr: Tensor, start: Tensor | None, sizes: farthest.Sizes) -> tuple[Tensor, Tensor]:
    if cloud.backend == "reference":
        return farthest.sample_with(reference.farthest_points, cloud.tiling, ptr, start, sizes)
    return farthest.farthest_points(list(cloud.tiling), ptr, start, sizes, cloud.backend)


def _kept[Size: (int, Tensor)](size: Size, count: int | None, ratio: float | None) -> Size:
    if ratio is not None:
        # In integers, with the ratio rounded down: 732 · (100 / 732) must not round up to 101.
        return (size * max(int(float(ratio) * _RATIO_UNITS), 1) + (_RATIO_UNITS - 1)) // _RATIO_UNITS
    assert count is not None
    return size.clamp_max(count) if isinstance(size, Tensor) else min(size, count)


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
            by_cloud = torch.nn.functional.pad(layout.batch.argsort(stable=True), (0, 1), value=-1)
            index = by_cloud[index.clamp_max(ptr[-1])]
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
