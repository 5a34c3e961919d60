"""The dense formula in plain torch: the oracle for the sparse backends, differentiable to any order."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pcnn_triton._common.hermite import derivative_factor
from pcnn_triton.backends.interface import Sampling, Taps
from pcnn_triton.backends.tiling import Tiling

if TYPE_CHECKING:
    from pcnn_triton.ops.geometry import Geometry

MAX_GAUSSIANS = 1 << 27


def gaussians(y: Tensor, x: Tensor, taps: Taps) -> Tensor:
    """`Φ[b,q,tap,i] = ∂^α exp(-|v|²/2)` at `v = ((y[b,q] - x[b,i])/σ[b] - t)/width`."""
    differences = (y[:, :, None, None] - x[:, None, None]).to(taps.sigma.dtype)
    v = (differences / taps.sigma.view(-1, 1, 1, 1, 1) - taps.offsets[:, None]) / taps.width
    phi = torch.exp(-v.square().sum(-1) / 2)
    return torch.stack([phi * derivative_factor(v.movedim(-1, 0), order) for order in taps.orders], 3).flatten(2, 3)


def gather(values: Tensor, geometry: "Geometry") -> Tensor:
    """`[N,C] → [Q,taps,C]`."""
    targets, sources = _Padding(geometry.target_tiling), _Padding(geometry.source_tiling)
    _refuse_if_large(targets.real.numel() * geometry.taps.total * sources.real.shape[1])
    phi = gaussians(targets.pad(geometry.targets), sources.pad(geometry.sources), geometry.taps)
    sums = torch.einsum("bqti,bic->bqtc", phi, sources.pad(values).to(phi.dtype))
    return targets.unpad(sums).to(values.dtype)


def convolve(values: Tensor, weight: Tensor, geometry: "Geometry") -> Tensor:
    """`[N,C_in] → [Q,C_out]`."""
    return torch.einsum("qlc,lcm->qm", gather(values, geometry), weight)


def ridge_fit(features: Tensor, ridge: float, geometry: "Geometry") -> Tensor:
    """The a in `(AᵀA + λI) a = Aᵀf`, where `geometry` has the cloud on both sides and one centred tap."""
    layout = _Padding(geometry.source_tiling)
    size = layout.real.shape[1]
    _refuse_if_large(layout.real.numel() * size)
    points, taps = layout.pad(geometry.sources), geometry.taps._replace(sigma=geometry.taps.sigma.double())
    matrix = gaussians(points, points, taps)[:, :, 0].where(layout.real[:, :, None] & layout.real[:, None], 0)
    normal = matrix.mT @ matrix + ridge * torch.eye(size, dtype=matrix.dtype, device=matrix.device)
    return layout.unpad(torch.linalg.solve(normal, matrix.mT @ layout.pad(features).double())).to(features.dtype)


def farthest_points(job: Sampling) -> tuple[Tensor, Tensor]:
    """See `backends.interface.Backend`."""
    layout, counts = _Padding(job.tiling), job.out_ptr.diff()
    ranked = job.ranked()
    steps = int(counts.max())
    _refuse_if_large(layout.real.numel() * steps)
    points, first = ranked.coords[:, layout.positions], job.tiling.ptr[:-1, None]
    nearest = torch.where(layout.real, torch.inf, -2).to(points.dtype)
    cells = torch.zeros_like(layout.positions)
    centres = [(ranked.start[:, None] - first).clamp(0, job.largest - 1)]
    for step in range(steps):
        squares = (points - points.gather(2, centres[step].expand(len(points), -1, 1))).square()
        distance = sum(squares[1:], squares[0]).scatter(1, centres[step], -1)
        joins = (distance < nearest) & (step < counts[:, None])
        nearest, cells = distance.where(joins, nearest), cells.masked_fill(joins, step)
        centres.append(nearest.argmax(1, keepdim=True))
    is_wanted = torch.arange(steps, device=counts.device) < counts[:, None]
    chosen = (torch.cat(centres[:steps], 1) + first)[is_wanted]
    return ranked.by_index(chosen, (cells + job.out_ptr[:-1, None])[layout.real])


class _Padding:
    """Packed rows as a dense `[B, largest cloud]` batch, padded with zeros."""

    def __init__(self, tiling: Tiling) -> None:
        counts = tiling.ptr.diff()
        steps = torch.arange(int(counts.max()) if len(counts) else 0, device=counts.device)
        self.real = steps < counts[:, None]
        self.positions = (tiling.ptr[:-1, None] + steps).where(self.real, 0)
        self._order = tiling.order

    def pad(self, rows: Tensor) -> Tensor:
        return rows[self._order[self.positions]].where(self.real[..., None], 0)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded[self.real][self._order.argsort()]


def _refuse_if_large(entries: int) -> None:
    if entries > MAX_GAUSSIANS:
        raise ValueError(
            f'backend="reference" is dense: this call needs a table of {entries:,} entries, and its limit is '
            f'{MAX_GAUSSIANS:,}. Use backend="auto", or fewer points.'
        )
