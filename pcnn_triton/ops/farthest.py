"""Farthest points as an op, and the default start, which is the same on every backend."""

from collections.abc import Callable

import torch
from torch import Tensor

from pcnn_triton import backends
from pcnn_triton.backends.interface import Sampling
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.ops.dispatch import Op

Sizes = list[int] | None

_BITS = 30  # of a coordinate within its cloud's box; three squares of that fit in int64


def sample_with(
    choose: Callable[..., tuple[Tensor, Tensor]], tiling: Tiling, out_ptr: Tensor, start: Tensor | None, sizes: Sizes
) -> tuple[Tensor, Tensor]:
    """Choose `out_ptr[b+1] - out_ptr[b]` points in cloud b, beginning with the point whose index is `start[b]`.

    `sizes` is the number of centres and the largest cloud's size; without it the host waits for them. Returns the
    centres' indices, cloud after cloud, and each point's nearest centre as a place in that list.
    """
    if not tiling.order.shape[0]:
        return out_ptr.new_empty(0), out_ptr.new_empty(0)
    total, largest = sizes or torch.stack([out_ptr[-1], tiling.ptr.diff().max()]).tolist()
    if start is None:
        has_every_op = out_ptr.device.type in ("cpu", "cuda", "meta")  # others may lack int64 reductions
        start = _outermost(tiling if has_every_op else Tiling(*(part.cpu() for part in tiling)), largest)
        start = start.to(out_ptr.device)
    return choose(Sampling(tiling, start, out_ptr, total, largest))


def _outermost(tiling: Tiling, largest: int) -> Tensor:
    """The index of the point farthest from each cloud's centroid, with ties broken as for any centre.

    It is found in integers, whose sums are exact in any order and so can run in parallel.
    """
    clouds, count, cloud = tiling.ptr.shape[0] - 1, tiling.order.shape[0], tiling.cloud
    is_dense = clouds * largest == count
    shape = (clouds, largest) if is_dense else (count,)

    def most(values: Tensor) -> Tensor:
        """Each position's cloud's maximum."""
        if is_dense:
            return values.amax(-1, keepdim=True)
        index, table = cloud.expand_as(values), values.new_zeros(*values.shape[:-1], clouds)
        return table.scatter_reduce_(-1, index, values, "amax", include_self=False).gather(-1, index)

    def mean(values: Tensor) -> Tensor:
        if is_dense:
            return values.sum(-1, keepdim=True) // largest
        running = torch.nn.functional.pad(values.cumsum(1), (1, 0))
        return (running[:, tiling.ptr].diff() // tiling.ptr.diff().clamp_min_(1)).index_select(1, cloud)

    negated = tiling.coords[:, :count].neg().unflatten(1, shape)
    inside = most(negated) - negated
    extent = most(inside.amax(0)).clamp_min_(torch.finfo(inside.dtype).tiny * 2**_BITS)
    # The mantissa over the extent is a power of two, so scaling by it rounds nothing.
    fixed = inside.mul_(extent.frexp().mantissa / extent * 2**_BITS).long()
    distance = fixed.sub_(mean(fixed)).square_().sum(0)
    is_beaten = distance < most(distance)
    for key in negated:
        is_beaten |= key != most(key.masked_fill_(is_beaten, -torch.inf))
    indices = tiling.order.view(shape).masked_fill(is_beaten, count)
    if is_dense:
        return indices.amin(1)
    return tiling.ptr.new_full((clouds,), count).scatter_reduce_(0, cloud, indices, "amin")


def _run(
    tiling: list[Tensor], out_ptr: Tensor, start: Tensor | None, sizes: Sizes, backend: str
) -> tuple[Tensor, Tensor]:
    return sample_with(backends.load(backend, out_ptr.device).farthest_points, Tiling(*tiling), out_ptr, start, sizes)


def _fake(
    tiling: list[Tensor], out_ptr: Tensor, start: Tensor | None, sizes: Sizes, backend: str
) -> tuple[Tensor, ...]:
    total = torch.library.get_ctx().new_dynamic_size() if sizes is None else sizes[0]
    return out_ptr.new_empty(total), out_ptr.new_empty(Tiling(*tiling).order.shape[0])


farthest_points = Op("farthest_points", _run, _fake)
