"""Number the occupied cells of a grid, as an op: how many there are depends on the points' values."""

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import unsort
from pcnn_triton.ops.dispatch import Op

_MOST_KEYS = 2**62
_FARTHEST_CELL = 2**53  # beyond it, float64 cannot tell one cell from the next


def _run(points: Tensor, batch: Tensor, clouds: int, size: float) -> tuple[Tensor, Tensor]:
    """Each point's cell, and each cell's cloud. Cells are in order of cloud, then of place along each axis."""
    if not points.shape[0]:
        return batch.new_empty(0), batch.new_empty(0)
    axes = points.T.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    places = axes.div_(axes.new_full((), size)).floor_()  # a GPU would multiply by a number's rounded inverse
    lows, highs = torch.stack([places.amin(1), places.amax(1)]).tolist()
    if not all(abs(end) < _FARTHEST_CELL for end in lows + highs):
        raise ValueError(f"points must be finite and within 2**53 cells of the origin, but size is {size}")

    keys, span = batch, clouds
    for place, low, high in zip(places.long(), map(int, lows), map(int, highs), strict=True):
        place, extent = place.sub_(low), high - low + 1
        if span * extent > _MOST_KEYS:  # far outliers: count only what is occupied
            (keys, span), (place, extent) = _ranks(keys), _ranks(place)
        keys = place.add_(keys, alpha=extent)
        span *= extent
    cells, count = _ranks(keys)
    return cells, batch.new_empty(count).scatter_(0, cells, batch)


def _ranks(keys: Tensor) -> tuple[Tensor, int]:
    order = torch.from_numpy(keys.numpy().argsort()) if keys.is_cpu else keys.argsort()  # NumPy's is vectorised
    distinct, ranks = keys.index_select(0, order).unique_consecutive(return_inverse=True)
    return unsort(ranks, order), distinct.shape[0]


def _fake(points: Tensor, batch: Tensor, clouds: int, size: float) -> tuple[Tensor, Tensor]:
    return batch.new_empty(batch.shape[0]), batch.new_empty(torch.library.get_ctx().new_dynamic_size())


voxel_cells = Op("voxel_cells", _run, _fake)
