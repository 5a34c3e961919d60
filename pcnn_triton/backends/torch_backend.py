"""The fallback for devices without kernels: padded tables of neighbours in plain torch, a bounded part at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton import backends
from pcnn_triton._common.hermite import derivative_factor
from pcnn_triton.backends.arrays import add_rows
from pcnn_triton.backends.interface import Chunk, Pairs, Sampling
from pcnn_triton.backends.search import Probes, search
from pcnn_triton.backends.tiling import Tiling, tile

__all__ = ["NAME", "farthest_points", "pairs", "tile"]

NAME = "torch"
_TABLE_ENTRIES = 1 << 21  # in the Gaussians or the gathered values of one table
_BOUND = 1e6  # keeps 0·distance finite


class Table(NamedTuple):
    """T targets with K sources each. A shorter list repeats its last source, with Φ = 0."""

    rows: Tensor  # [T]: in the chunk
    sources: Tensor  # [T,K]: the caller's indices
    v: Tensor  # [D,T,L,K]
    phi: Tensor  # [T,taps,K]


class TorchPairs(Pairs):
    def gather(self, values: Tensor, chunk: Chunk = None) -> Tensor:
        rows = self.target_count if chunk is None else chunk.stop - chunk.start
        out = values.new_zeros(rows, self.taps.total, values.shape[1])
        for table in self._tables(chunk, values):
            out[table.rows] = table.phi.bmm(values[table.sources].to(table.phi.dtype)).to(out.dtype)
        return out

    def scatter_chunk(self, values: Tensor, chunk: Chunk, total: Tensor | None) -> Tensor:
        total = self.taps.sigma.new_zeros(self.source_count, values.shape[2]) if total is None else total
        for table in self._tables(chunk, values):
            add_rows(total, table.sources.flatten(), table.phi.mT.bmm(values[table.rows].to(total.dtype)).flatten(0, 1))
        return total

    def forces_chunk(
        self, left: Tensor, right: Tensor, chunk: Chunk, to_targets: bool, on_sources: Tensor | None
    ) -> Tensor:
        shifts = (self.taps.offsets / self.taps.width).T[:, None, :, None]
        moments = shifts.new_zeros(*left.shape[:2], len(shifts) + 1)
        for table in self._tables(chunk, right):
            products = left[table.rows].to(shifts.dtype).bmm(right[table.sources].to(shifts.dtype).mT)
            force = -table.v * (products * table.phi)
            dilation = (force * (table.v + shifts)).sum((0, 3))
            moments[table.rows] = torch.stack([*force.sum(3), dilation], 2)
            if on_sources is not None:
                add_rows(on_sources, table.sources.flatten(), force.sum(2).flatten(1).T)
        return moments

    def _tables(self, chunk: Chunk, values: Tensor) -> Iterator[Table]:
        part = chunk or slice(0, self.target_count)
        points, cloud = self.targets.coords[:, part], self.targets.cloud[part]
        most_pairs = _TABLE_ENTRIES // max(self.taps.total, values.shape[-1])
        for found in search(self.sources, self._probes(points, cloud)):
            starts = found.counts.cumsum(0) - found.counts
            counts, by_length = found.counts.sort(descending=True, stable=True)
            lengths, first = counts.tolist(), 0
            while first < len(lengths) and lengths[first]:
                last = first + max(most_pairs // lengths[first], 1)
                chosen = by_length[first:last][counts[first:last] > 0]
                steps, sizes = torch.arange(lengths[first], device=cloud.device), found.counts[chosen, None]
                positions = found.positions[starts[chosen, None] + steps.minimum(sizes - 1)]
                probes, first = found.probes[chosen], last
                gaps = points[:, probes, None] - self.sources.coords[:, positions]
                v, phi = self._gaussians(gaps, self.taps.sigma[cloud[probes], None], steps < sizes)
                yield Table(probes if chunk else self.targets.order[probes], self.sources.order[positions], v, phi)

    def _gaussians(self, gaps: Tensor, sigma: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
        in_sigmas = (gaps.to(sigma.dtype) / sigma).clamp_(-_BOUND, _BOUND)
        v = (in_sigmas[:, :, None] - self.taps.offsets.T[:, None, :, None]).div_(self.taps.width)
        plain = v.square().sum(0).div_(-2).exp_().masked_fill_(~is_real[:, None], 0)
        return v, torch.stack([plain * derivative_factor(v, order) for order in self.taps.orders], 2).flatten(1, 2)

    def _probes(self, points: Tensor, cloud: Tensor) -> Probes:
        """The box around each target's `y - σt`, rounded outwards."""
        offsets, width, tolerance = self.taps.offsets.to(points.dtype), self.taps.width, self.taps.pair_tolerance
        sigma, far = self.taps.sigma[cloud].to(points.dtype), points.new_full((), torch.inf)
        low, high = points - sigma * offsets.amax(0)[:, None], points - sigma * offsets.amin(0)[:, None]
        reach_squared = (sigma * width).square() * (-2 * math.log(tolerance) if tolerance else math.inf)
        first, last = self.sources.ptr[cloud], self.sources.ptr[cloud + 1]
        return Probes(low.nextafter(-far), high.nextafter(far), reach_squared, first, last)


pairs = TorchPairs


def farthest_points(job: Sampling) -> tuple[Tensor, Tensor]:
    """By the CPU's kernel: each step depends on the last, and is too short to be worth a torch op."""
    tiling = Tiling(*(part.cpu() for part in job.tiling))
    on_cpu = job._replace(tiling=tiling, start=job.start.cpu(), out_ptr=job.out_ptr.cpu())
    centres, cells = backends.load("numba", tiling.order.device).farthest_points(on_cpu)
    return centres.to(job.start.device), cells.to(job.start.device)
