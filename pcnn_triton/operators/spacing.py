"""Choose σ from how far apart the points are."""

import math

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton.operators.layout import read_layout
from pcnn_triton.ops.dispatch import Op

# On a surface the k-th neighbour is sqrt(k·area/πN) away. The paper's σ = N^-1/2 suits an area of about 4.
_SIGMA_PER_DISTANCE = (math.pi / 4) ** 0.5


def suggest_sigma(
    points: Tensor, batch: Tensor | None = None, *, ptr: Tensor | None = None, batch_size: int | None = None
) -> Tensor:
    """A σ of about half the point spacing, in the points' own units.

    It comes from the median distance to the eighth neighbour, so duplicates and outliers hardly move it. A cloud
    with fewer than two distinct points gets the median of the others. There is no gradient.

    Returns:
        A scalar for one cloud, `[B]` for a batch.

    Example:
        >>> pixels = torch.cartesian_prod(torch.arange(32.0), torch.arange(32.0))
        >>> suggest_sigma(pixels)
        tensor(0.4431)
    """
    layout = read_layout(points, batch, ptr, batch_size)
    rows = layout.pack(points.detach()).to(torch.promote_types(points.dtype, torch.float32))
    return layout.unbatch(_suggest(rows, layout.batch, layout.clouds))


def _run(points: Tensor, batch: Tensor, clouds: int) -> Tensor:
    from pcnn_triton.backends.numba_backend import spacing  # imports Numba

    if not clouds:
        return points.new_empty(0)
    rows = points.cpu()
    if rows.numel() and not rows.abs().max() < math.inf:
        checks.finite_points("points", rows)
    cloud, order = batch.cpu().sort(stable=True)
    ptr = torch.searchsorted(cloud, torch.arange(clouds + 1, device="cpu"))
    found = spacing(rows.index_select(0, order).double(), ptr)
    if not found.any():
        raise ValueError("points must include a cloud with at least two distinct points to have a spacing")
    found = found.where(found > 0, found[found > 0].quantile(0.5))
    return (found * _SIGMA_PER_DISTANCE).to(points.dtype).to(points.device)


_suggest = Op("suggest_sigma", _run, lambda points, batch, clouds: points.new_empty(clouds))
