"""The fused backend: adapts the backend interface to the launchers in `pcnn_triton_kernels`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pcnn_triton.backends import tiling as tilings
from pcnn_triton.backends.interface import Forces, Rows, RowValues, Sampling, Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton_kernels import farthest_points as sampling
from pcnn_triton_kernels import forces, gaussian_sum, kd_sort, runtime
from pcnn_triton_kernels.arguments import Problem, Side

NAME = "triton"
KEEPS_ORDER = True


class TritonPairs:
    """See `interface.Pairs`."""

    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps) -> None:
        self._order, self._source_count = targets.order, len(sources.order)
        origins = None
        if sources.coords.dtype != taps.sigma.dtype:
            origins = sources.coords[:, (sources.ptr[:-1] + sources.ptr[1:]) // 2]
        source_side = _side(sources, origins)
        target_side = source_side if targets.coords is sources.coords else _side(targets, origins)
        taps = taps._replace(offsets=taps.offsets.contiguous())
        self._problem = Problem(target_side, source_side, *taps)

    def stored(self) -> None:
        return None

    def gather(self, values: Tensor, max_rows: int) -> Iterator[tuple[Rows, Tensor]]:
        operand = _operand(values)
        for chunk, rows in self._chunks(max_rows):
            yield rows, gaussian_sum.gather(operand, self._problem, chunk).to(values.dtype)

    def scatter(self, values: RowValues, like: Tensor, max_rows: int) -> Tensor:
        if 0 < len(self._order) <= max_rows:
            return gaussian_sum.scatter(_operand(values(None)), self._problem).to(like.dtype)
        total = self._problem.sigma.new_zeros(self._source_count, like.shape[-1])
        for chunk, rows in self._chunks(max_rows):
            gaussian_sum.scatter(_operand(values(rows)), self._problem, chunk, total)
        return total.to(like.dtype)

    def forces(self, left: RowValues, right: Tensor, max_rows: int, wanted: tuple[bool, bool]) -> Forces:
        offsets, right = self._problem.offsets, _operand(right)
        dims = offsets.shape[1]
        on_targets, on_offsets = offsets.new_zeros(len(self._order), dims + 1), torch.zeros_like(offsets)
        on_sources = offsets.new_zeros(self._source_count, dims)
        for chunk, rows in self._chunks(max_rows):
            values = _operand(left(rows))
            if wanted[0]:
                moments = forces.on_targets(values, right, self._problem, chunk)
                on_targets[slice(None) if rows is None else rows] = moments.sum(1)
                on_offsets += moments[..., :dims].sum(0)
            if wanted[1]:
                forces.add_on_sources(values, right, self._problem, chunk, on_sources)
        return Forces(on_targets[:, :dims], on_targets[:, dims], on_offsets, on_sources)

    def _chunks(self, max_rows: int) -> Iterator[tuple[slice | None, Rows]]:
        count = len(self._order)
        for first in range(0, count, max_rows):
            chunk = slice(first, min(first + max_rows, count))
            yield (None, None) if count <= max_rows else (chunk, self._order[chunk])


pairs = TritonPairs


def tile(points: Tensor, batch: Tensor, clouds: int, size: int) -> Tiling:
    return tilings.tile(points, batch, clouds, size, finish=(kd_sort.RUN, kd_sort.kd_sort))


def farthest_points(job: Sampling) -> tuple[Tensor, Tensor]:
    arguments = job.coords, job.tiling.ptr, job.start, job.out_ptr, job.total, job.largest
    if job.largest <= sampling.RESIDENT_POINTS:
        return sampling.sample_resident(*arguments)
    return sampling.sample_tiled(*arguments, job.spatial_ranks())


def _operand(values: Tensor) -> Tensor:
    """Triton's interpreter computes on the raw bits of bfloat16, and is silently wrong."""
    return (values.float() if runtime.INTERPRETED and values.dtype == torch.bfloat16 else values).contiguous()


def _side(tiling: Tiling, origins: Tensor | None) -> Side:
    """With `[D,B]` origins, float64 coordinates become pairs of float32: GPUs subtract those far faster."""
    count = len(tiling.order)
    leading, residual = tiling.coords, None
    if origins is not None:
        local = tiling.coords.clone()
        local[:, :count] -= origins[:, tiling.cloud]
        leading = local.float()
        residual = local.sub_(leading).float()
    # Deep enough for one cloud that holds every point: the largest's real size is on the device.
    starts = tilings.level_starts(count)[: tilings.depth(count)]
    levels = tuple(tiling.boxes[:, start:] for start in starts)
    return Side(tiling.order, tiling.ptr, tiling.coords, leading, residual, levels)
