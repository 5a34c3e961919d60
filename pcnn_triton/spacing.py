"""Choose σ from how far apart the points are."""

import numpy as np
import torch
from torch import Tensor

from pcnn_triton import checks
from pcnn_triton.backends.arrays import lexsort_rows
from pcnn_triton.layout import read_layout

_NEIGHBOUR = 8
_PROBES = 1024
# On a surface the k-th neighbour is sqrt(k·area/πN) away. The paper's σ = N^-1/2 suits an area of about 4.
_SIGMA_PER_DISTANCE = (np.pi / 4) ** 0.5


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
    sigma = _suggest(rows, layout.batch, layout.clouds)
    return sigma if layout.is_packed or points.ndim == 3 else sigma[0]


@torch.library.custom_op("pcnn_triton::suggest_sigma", mutates_args=())
def _suggest(points: Tensor, batch: Tensor, clouds: int) -> Tensor:
    from scipy.spatial import KDTree  # slow to import

    checks.finite_points("points", points)
    rows, cloud = points.cpu(), batch.cpu()
    order = lexsort_rows([cloud[None], *rows.T[:, None]])[0]
    table = np.column_stack([cloud[order].numpy(), rows[order].double().numpy()])
    table = table[np.concatenate([[True], np.diff(table, axis=0).any(1)])[: len(table)]]
    owner = table[:, 0].astype(np.int64)
    sizes = np.bincount(owner, minlength=clouds)
    if clouds and sizes.max() < 2:
        raise ValueError("points must include a cloud with at least two distinct points to have a spacing")

    spacing = np.zeros(clouds)
    if clouds:
        place = np.arange(len(table)) - (np.cumsum(sizes) - sizes)[owner]
        probes = np.flatnonzero((place % (sizes // _PROBES + 1)[owner] == 0) & (sizes[owner] > 1))
        table[:, 0] *= 2 * np.ptp(table[:, 1:], axis=0).sum()  # one tree, with the clouds out of each other's reach
        distances = KDTree(table, balanced_tree=False).query(
            table[probes], _NEIGHBOUR + 1, workers=torch.get_num_threads()
        )[0]
        owner, k = owner[probes], np.minimum(sizes - 1, _NEIGHBOUR)[owner[probes]]
        estimates = distances[np.arange(len(k)), k] / np.sqrt(k)
        counts = np.bincount(owner, minlength=clouds)
        middle = (np.cumsum(counts) - counts + counts // 2)[counts > 0]
        spacing[counts > 0] = estimates[np.lexsort((estimates, owner))][middle]
        spacing[counts == 0] = np.median(spacing[counts > 0])
    return torch.from_numpy(spacing * _SIGMA_PER_DISTANCE).to(points)


@_suggest.register_fake
def _(points: Tensor, batch: Tensor, clouds: int) -> Tensor:
    return points.new_empty(clouds)
