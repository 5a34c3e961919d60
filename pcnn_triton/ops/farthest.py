"""Farthest points as an op. What makes the result independent of point order is here, once for all backends."""

import torch
from torch import Tensor

from pcnn_triton import backends, reference
from pcnn_triton.backends.arrays import inverse, lexsort_rows, unsort
from pcnn_triton.backends.interface import Sampling
from pcnn_triton.backends.tiling import Tiling


@torch.library.custom_op("pcnn_triton::farthest_points", mutates_args=())
def farthest_points(
    points: Tensor, tiling: list[Tensor], counts: Tensor, start: Tensor | None, dense_total: int | None, backend: str
) -> tuple[Tensor, Tensor]:
    """Choose `counts[b]` of the `[P,D]` points in cloud b, beginning with `points[start[b]]`.

    `dense_total` is the counts' sum if the batch is dense; it saves a wait for the device. Returns the centres'
    indices, cloud after cloud, and each point's nearest centre as a place in that list.
    """
    tiles = Tiling(*tiling)
    if not len(points):
        return counts.new_empty(0), counts.new_empty(0)
    out_ptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    first, last = tiles.ptr[:-1], tiles.ptr[1:]
    if dense_total is None:
        total, largest = torch.stack([out_ptr[-1], (last - first).max()]).tolist()
        by_rank = lexsort_rows([unsort(tiles.cloud, tiles.order)[None], *points.T[:, None]])[0]
    else:
        total, largest = dense_total, len(points) // len(counts)
        by_rank = (lexsort_rows(points.T.unflatten(1, (-1, largest)).unbind()) + first[:, None]).flatten()
    ranked = points.index_select(0, by_rank)
    start = _outermost(ranked, tiles) if start is None else inverse(by_rank)[start.clamp(0, len(points) - 1)]
    job = Sampling(ranked.T.contiguous(), by_rank, tiles, start.clamp(first, last - 1), out_ptr, total, largest)
    sample = reference if backend == "reference" else backends.load(backend, points.device)
    centres, cells = sample.farthest_points(job)
    return by_rank[centres], unsort(cells, by_rank)


def _outermost(ranked: Tensor, tiling: Tiling) -> Tensor:
    """The rank farthest from each cloud's centroid. Sums run in rank order, so they round alike in any batch."""

    def per_cloud(values: Tensor, reduce: str) -> Tensor:
        return torch.segment_reduce(values, reduce, offsets=tiling.ptr, unsafe=True)

    ranked = ranked.double()
    squares = (ranked - per_cloud(ranked, "mean").index_select(0, tiling.cloud)).square_().unbind(1)
    distance = sum(squares[1:], squares[0])
    ranks = torch.arange(len(ranked), dtype=ranked.dtype, device=ranked.device)
    is_nearer = distance < per_cloud(distance, "max")[tiling.cloud]
    return per_cloud(ranks.masked_fill_(is_nearer, len(ranked)), "min").clamp_max_(len(ranked)).long()


@farthest_points.register_fake
def _(
    points: Tensor, tiling: list[Tensor], counts: Tensor, start: Tensor | None, dense_total: int | None, backend: str
) -> tuple[Tensor, Tensor]:
    total = torch.library.get_ctx().new_dynamic_size() if dense_total is None else dense_total
    return counts.new_empty(total), counts.new_empty(points.shape[0])
