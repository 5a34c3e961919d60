"""Farthest points as an op, and the default start, which is the same on every backend."""

import torch
from torch import Tensor

from pcnn_triton import backends, reference
from pcnn_triton.backends.interface import Sampling
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.ops.dispatch import Op

_BITS = 30  # of a coordinate within its cloud's box; three squares of that fit in int64


def _run(
    tiling: list[Tensor], out_ptr: Tensor, start: Tensor | None, sizes: list[int] | None, backend: str
) -> tuple[Tensor, Tensor]:
    """Choose `out_ptr[b+1] - out_ptr[b]` points in cloud b, beginning with the point whose index is `start[b]`.

    `sizes` is the number of centres and the largest cloud's size; without it the host waits for them. Returns the
    centres' indices, cloud after cloud, and each point's nearest centre as a place in that list.
    """
    tiles = Tiling(*tiling)
    if not tiles.order.shape[0]:
        return out_ptr.new_empty(0), out_ptr.new_empty(0)
    total, largest = sizes or torch.stack([out_ptr[-1], tiles.ptr.diff().max()]).tolist()
    sample = reference if backend == "reference" else backends.load(backend, out_ptr.device)
    if start is None:
        has_every_op = out_ptr.device.type in ("cpu", "cuda", "meta")  # others may lack int64 reductions
        start = _outermost(tiles if has_every_op else Tiling(*(part.cpu() for part in tiles))).to(out_ptr.device)
    return sample.farthest_points(Sampling(tiles, start, out_ptr, total, largest))


def _outermost(tiling: Tiling) -> Tensor:
    """The index of the point farthest from each cloud's centroid, with ties broken as for any centre.

    It is found in integers, whose sums are exact in any order and so can run in parallel.
    """
    clouds, count, cloud = tiling.ptr.shape[0] - 1, tiling.order.shape[0], tiling.cloud

    def most(values: Tensor) -> Tensor:
        """Each position gets its cloud's maximum."""
        if clouds == 1:
            return values.amax(-1, keepdim=True)
        index, table = cloud.expand_as(values), values.new_zeros(*values.shape[:-1], clouds)
        return table.scatter_reduce_(-1, index, values, "amax", include_self=False).gather(-1, index)

    points = tiling.coords[:, :count]
    inside = points + most(-points)
    extent = most(inside.amax(0)).clamp_min_(torch.finfo(points.dtype).tiny * 2**_BITS)
    # The mantissa over the extent is a power of two, so scaling by it rounds nothing.
    fixed = inside.mul_(extent.frexp().mantissa / extent * 2**_BITS).long()
    running = torch.nn.functional.pad(fixed.cumsum(1), (1, 0))
    centroid = running[:, tiling.ptr].diff() // tiling.ptr.diff().clamp_min_(1)
    distance = fixed.sub_(centroid[:, cloud]).square_().sum(0)
    is_best = distance == most(distance)
    for key in points:
        negated = key.neg().masked_fill_(~is_best, -torch.inf)
        is_best &= negated == most(negated)
    indices = tiling.order.masked_fill(~is_best, count)
    return tiling.ptr.new_full((clouds,), count).scatter_reduce_(0, cloud, indices, "amin")


def _fake(
    tiling: list[Tensor], out_ptr: Tensor, start: Tensor | None, sizes: list[int] | None, backend: str
) -> tuple[Tensor, Tensor]:
    total = torch.library.get_ctx().new_dynamic_size() if sizes is None else sizes[0]
    return out_ptr.new_empty(total), out_ptr.new_empty(tiling[0].shape[0])


farthest_points = Op("farthest_points", _run, _fake)
