"""The CPU backend: adapts the backend interface to the launchers in `pcnn_triton_kernels.cpu`."""

import functools
import math

import torch
from torch import Tensor

from pcnn_triton import backends
from pcnn_triton.backends import tiling as tilings
from pcnn_triton.backends.interface import Chunk, Pairs, Products, Sampling, Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton_kernels.cpu import farthest_points as sampling
from pcnn_triton_kernels.cpu import forces, gaussian_sum, gaussians, kd_sort, launch, products, search, single_sum
from pcnn_triton_kernels.cpu.launch import buffer as buffer
from pcnn_triton_kernels.cpu.spacing import spacing as spacing

NAME = "numba"
_TIGHT = 1e-6
launch.team_process = backends.IMPORTING_PROCESS


class NumbaPairs(Pairs):
    """The kernels make the weight products too, except in half precision, which is faster through torch."""

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps, block_bytes: int) -> None:
        super().__init__(targets, sources, taps, block_bytes)
        width = taps.width.item()
        self._dtype, self._is_empty = taps.sigma.dtype, not (self.target_count and self.source_count)
        self._is_single = taps.total == 1 and not taps.has_derivatives
        # What a loose tolerance drops shows in a trained network's answers. A ball drops what stored runs saw dropped.
        is_round = taps.tolerance > _TIGHT and math.prod(taps.grid) > 1
        self._problem = search.Problem(
            targets=side(targets),
            sources=side(sources),
            dims=taps.offsets.shape[1],
            sigma=taps.sigma,
            sigma_stride=taps.sigma.stride(0),
            width=width,
            offsets=taps.offsets,
            offset_count=taps.offsets.shape[0],
            orders=_order_table(taps.orders),
            derivatives=len(taps.orders),
            taps=taps.total,
            is_three_a_side=gaussians.suits_three_a_side(taps, width),
            reach_squared=_reach(taps, width, is_round) ** 2,
            is_round=is_round,
        )

    def gather(self, values: Tensor, chunk: Chunk = None) -> Tensor:
        rows = self.target_count if chunk is None else chunk.stop - chunk.start
        sums = launch.buffer((rows, self.taps.total, values.shape[1]), self._dtype)
        if self._is_empty:
            sums.zero_()
        elif chunk is None and self._is_single and values.shape[1] <= single_sum.CHANNELS:
            single_sum.gather(self._operand(values), self._problem, sums)
        else:
            gaussian_sum.gather(self._operand(values), self._problem, chunk, sums)
        return sums.to(values.dtype)

    def scatter_chunk(self, values: Tensor, chunk: Chunk, total: Tensor | None) -> Tensor:
        total = self._zeros(values.shape[2]) if total is None else total
        if not self._is_empty:
            gaussian_sum.scatter(self._operand(values), None, self._problem, chunk, total)
        return total

    def forces_chunk(
        self, left: Tensor, right: Tensor, chunk: Chunk, to_targets: bool, on_sources: Tensor | None
    ) -> Tensor | None:
        if self._is_empty:
            return None
        left, right = self._operand(left), self._operand(right)
        if on_sources is not None:
            forces.add_on_sources(left, right, self._problem, chunk, on_sources)
        return forces.on_targets(left, right, self._problem, chunk) if to_targets else None

    def gather_products(
        self, values: Tensor, weight: Tensor | None, other: Tensor | None, keep: bool = False
    ) -> Products:
        if not self._fuses(values):
            return super().gather_products(values, weight, other, keep)
        values, count, problem = self._operand(values), self.target_count, self._problem
        packed = None if weight is None else products.pack(weight, sums_over_taps=True)
        out = None if weight is None else launch.buffer((count, weight.shape[2]), self._dtype)
        other = None if other is None else self._operand(other)
        if other is None or gaussian_sum.can_fuse_outer(problem, values, other):
            sums = launch.buffer((count, self.taps.total, values.shape[1]), self._dtype) if keep else None
            return Products(out, gaussian_sum.gather(values, problem, slice(0, count), sums, packed, out, other), sums)

        size, outer = count if keep else min(self.block_rows(values), count), None
        sums = launch.buffer((size, self.taps.total, values.shape[1]), self._dtype)
        for first in range(0, count, size):
            chunk = slice(first, min(first + size, count))
            gaussian_sum.gather(values, problem, chunk, sums, packed, out)
            part = products.outer(sums[: chunk.stop - first], other, self.targets.order[chunk])
            outer = part if outer is None else outer.add_(part)
        return Products(out, outer, sums if keep else None)

    def outer(self, sums: Tensor, other: Tensor) -> Tensor:
        if not self._fuses(sums):
            return super().outer(sums, other)
        return products.outer(self._operand(sums), self._operand(other), self.targets.order)

    def scatter(self, values: Tensor, weight: Tensor | None = None) -> Tensor:
        if weight is None or not self._fuses(values):
            return super().scatter(values, weight)
        total, packed = self._zeros(weight.shape[1]), products.pack(weight, sums_over_taps=False)
        gaussian_sum.scatter(self._operand(values), packed, self._problem, None, total)
        return total

    def _fuses(self, values: Tensor) -> bool:
        return values.dtype == self._dtype and not self._is_empty

    def _operand(self, values: Tensor) -> Tensor:
        return values.to(self._dtype).contiguous()

    def _zeros(self, channels: int) -> Tensor:
        return launch.buffer((self.source_count, channels), self._dtype).zero_()


pairs = NumbaPairs


def tile(points: Tensor, tiling: Tiling, largest: int) -> None:
    kd_sort.kd_sort(points.contiguous(), side(tiling))
    tilings.bound_levels(tiling, 1)


def farthest_points(job: Sampling) -> tuple[Tensor, Tensor]:
    points, dims = side(job.tiling), job.tiling.coords.shape[0]
    return sampling.sample(points, dims, job.start.contiguous(), job.out_ptr.contiguous(), job.total, job.largest)


def _reach(taps: Taps, width: float, is_round: bool) -> float:
    if not taps.tolerance:
        return math.inf
    if is_round:  # a grid's last offset is a corner
        return math.sqrt(-math.log2(taps.tolerance)) + math.hypot(*taps.offsets[-1].tolist()) * search.EXP2_UNIT / width
    return math.sqrt(-math.log2(taps.pair_tolerance))


def side(tiling: Tiling) -> search.Side:
    order, cloud, ptr, coords, boxes = map(Tensor.contiguous, tiling)
    count = order.shape[0]
    return search.Side(count, order, cloud, ptr, coords, coords.shape[1], boxes, boxes.shape[1], tilings.depth(count))


@functools.cache
def _order_table(orders: tuple[tuple[int, ...], ...]) -> Tensor:
    return torch.tensor([(*order, 0)[:3] for order in orders], device="cpu")
