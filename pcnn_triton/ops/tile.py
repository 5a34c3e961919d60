"""Tiling as an op, so that a `Cloud` can be built inside compiled code."""

import torch
from torch import Tensor

from pcnn_triton import backends
from pcnn_triton.backends.tiling import Tiling, level_starts, padded_count

Tensors = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def tile(points: Tensor, batch: Tensor, clouds: int, size: int, backend: str) -> Tiling:
    return Tiling(*_tile(points.detach(), batch, clouds, size, backend))


@torch.library.custom_op("pcnn_triton::tile", mutates_args=())
def _tile(points: Tensor, batch: Tensor, clouds: int, size: int, backend: str) -> Tensors:
    order, cloud, ptr, coords, boxes = backends.load(backend, points.device).tile(points, batch, clouds, size)
    return order, cloud, ptr, coords, boxes


@_tile.register_fake
def _(points: Tensor, batch: Tensor, clouds: int, size: int, backend: str) -> Tensors:
    count, dims = points.shape
    coords, boxes = (points.new_empty(dims, padded_count(count)), points.new_empty(2 * dims, level_starts(count)[-1]))
    return batch.new_empty(count), batch.new_empty(count), batch.new_empty(clouds + 1), coords, boxes
