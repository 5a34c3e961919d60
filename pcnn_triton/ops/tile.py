"""Tiling as an op, so that a `Cloud` can be built inside compiled code."""

import torch
from torch import Tensor

from pcnn_triton import backends
from pcnn_triton.backends.tiling import Tiling, level_starts, padded_count
from pcnn_triton.ops.dispatch import Op


def tile(points: Tensor, cloud: Tensor, ptr: Tensor | None, clouds: int, largest: int, backend: str) -> Tiling:
    """`cloud` has each point's number, in order if `ptr` is given. No cloud is larger than `largest`."""
    points, by_cloud = points.detach(), None
    if ptr is None:
        cloud, by_cloud = cloud.sort(stable=True)
        ptr = torch.searchsorted(cloud, torch.arange(clouds + 1, device=points.device))
    order, coords, boxes = _tile(points, by_cloud, cloud, ptr, largest, backend)
    return Tiling(order, cloud, ptr, coords, boxes)


def _run(
    points: Tensor, by_cloud: Tensor | None, cloud: Tensor, ptr: Tensor, largest: int, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    count = points.shape[0]
    coords, boxes = _allocate(points)
    if by_cloud is None:
        order = torch.arange(count, device=points.device)
    else:
        order, points = by_cloud.clone(), points.index_select(0, by_cloud)
    boxes.fill_(torch.inf)
    if count:
        backends.load(backend, points.device).tile(points, Tiling(order, cloud, ptr, coords, boxes), largest)
    else:
        coords.zero_()
    return order, coords, boxes


def _allocate(points: Tensor) -> tuple[Tensor, Tensor]:
    count, dims = points.shape
    return points.new_empty(dims, padded_count(count)), points.new_empty(2 * dims, level_starts(count)[-1])


_tile = Op("tile", _run, lambda points, by_cloud, cloud, *_: (torch.empty_like(cloud), *_allocate(points)))
