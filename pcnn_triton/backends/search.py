"""Find the points near each of many boxes, by walking a tiling's tree for all of them at once."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import ranges
from pcnn_triton.backends.tiling import FAN_OUT, LEAF, Tiling, depth, level_starts, node_size

_FRONTIER = 1 << 15  # (probe, node) pairs tested in one step, which bounds memory


class Probes(NamedTuple):
    """Boxes, each looking for the points within `reach` of it among positions `first` to `last`."""

    low: Tensor  # [D,n]
    high: Tensor  # [D,n]
    reach_squared: Tensor  # [n]
    first: Tensor  # [n]
    last: Tensor  # [n]


class Found(NamedTuple):
    probes: Tensor  # ascending; a probe is reported once at most, with all of its points
    counts: Tensor  # may be 0
    positions: Tensor  # the first probe's points, then the second's, and so on


def search(tiling: Tiling, probes: Probes) -> Iterator[Found]:
    if not len(probes.first):
        return
    sizes = probes.last - probes.first
    level = depth(int(sizes.max()))
    top, bottom = probes.first // node_size(level), (probes.last - 1) // node_size(level)
    yield from _descend(tiling, probes, level, *ranges(top, (bottom - top + 1).where(sizes > 0, 0)))


def _descend(tiling: Tiling, probes: Probes, level: int, probe: Tensor, node: Tensor) -> Iterator[Found]:
    """Continue from the pairs (probe, node of `level`), which are sorted by probe."""
    for part in _split(probe):
        owner, parent = probe[part], node[part]
        hits = _near_children(tiling, probes, level, owner, parent)
        fan_out = hits.shape[1]
        flat = hits.flatten().nonzero()[:, 0]
        pair = flat >> (fan_out.bit_length() - 1)
        shift = (parent - torch.arange(len(parent), device=parent.device)) * fan_out
        child = shift.index_select(0, pair).add_(flat)
        if level:
            yield from _descend(tiling, probes, level - 1, owner.index_select(0, pair), child)
        else:
            found, leaves = owner.unique_consecutive(return_counts=True)
            ends = torch.searchsorted(pair, leaves.cumsum(0))
            yield Found(found, ends.diff(prepend=ends.new_zeros(1)), child)


def _split(probe: Tensor) -> list[slice]:
    """Even slices of about `_FRONTIER` pairs at most, which never divide a probe."""
    if len(probe) <= _FRONTIER:
        return [slice(None)] if len(probe) else []
    step = len(probe) // (len(probe) // _FRONTIER + 1) + 1
    cuts = [*torch.searchsorted(probe, probe[::step].contiguous()).tolist(), len(probe)]
    return [slice(a, b) for a, b in pairwise(cuts) if a < b]


def _near_children(tiling: Tiling, probes: Probes, level: int, probe: Tensor, node: Tensor) -> Tensor:
    """`[pairs, children]`: which of each node's boxes, or each leaf's points, are within reach."""
    low, high = (corner.index_select(1, probe)[..., None] for corner in (probes.low, probes.high))
    if level:
        starts = level_starts(len(tiling.order))
        siblings = tiling.boxes.unflatten(1, (-1, FAN_OUT))
        gaps = siblings.index_select(1, node + starts[level - 1] // FAN_OUT)
        gaps = gaps.add_(torch.cat([-high, low])).clamp_min_(0)
    else:
        gaps = tiling.coords.unflatten(1, (-1, LEAF)).index_select(1, node)
        nearest = torch.maximum(gaps, low)
        gaps = gaps.sub_(torch.minimum(nearest, high, out=nearest))
    distance = gaps[0].square_()
    for gap in gaps[1:]:
        distance.addcmul_(gap, gap)
    # Written so that NaN counts as near: a box that holds one bad point must not hide its others.
    hits = ~(distance > probes.reach_squared.index_select(0, probe)[:, None])

    size = node_size(level)
    begin, first, last = node * size, probes.first.index_select(0, probe), probes.last.index_select(0, probe)
    edge = ((begin < first) | (begin + size > last)).nonzero()[:, 0]
    if len(edge):
        step = size // hits.shape[1]
        begins = begin[edge, None] + torch.arange(0, size, step, device=node.device)
        hits[edge] &= (begins + step > first[edge, None]) & (begins < last[edge, None])
    return hits
