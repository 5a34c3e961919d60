"""The GPU backend: adapts the backend interface to the launchers in `pcnn_triton_kernels`."""

import torch
from torch import Tensor

from pcnn_triton._common.dtypes import as_dtype
from pcnn_triton.backends import tiling as tilings
from pcnn_triton.backends.interface import Chunk, Pairs, Sampling, Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton_kernels import farthest_points as sampling
from pcnn_triton_kernels import forces, gaussian_sum, kd_sort, runtime
from pcnn_triton_kernels.arguments import Points, Problem, Side

NAME = "triton"
_SLABS = 32  # each round of cuts costs a dozen launches, and the kernel's own cuts make the slabs square again


class TritonPairs(Pairs):
    def __init__(self, targets: Tiling, sources: Tiling, taps: Taps, block_bytes: int) -> None:
        super().__init__(targets, sources, taps, block_bytes)
        origins = None
        if sources.coords.dtype != taps.sigma.dtype:
            origins = sources.coords[:, (sources.ptr[:-1] + sources.ptr[1:]) // 2]
        source_side = _side(sources, origins)
        target_side = source_side if targets.coords is sources.coords else _side(targets, origins)
        self._problem = Problem(target_side, source_side, taps, has_residual=origins is not None)

    def gather(self, values: Tensor, chunk: Chunk = None) -> Tensor:
        sums = gaussian_sum.gather(_operand(values), self._problem, chunk)
        return as_dtype(sums, values.dtype)

    def scatter_chunk(self, values: Tensor, chunk: Chunk, total: Tensor | None) -> Tensor:
        return gaussian_sum.scatter(_operand(values), self._problem, chunk, total)

    def forces_chunk(
        self, left: Tensor, right: Tensor, chunk: Chunk, to_targets: bool, on_sources: Tensor | None
    ) -> Tensor | None:
        left, right = _operand(left), _operand(right)
        if on_sources is not None:
            forces.add_on_sources(left, right, self._problem, chunk, on_sources)
        return forces.on_targets(left, right, self._problem, chunk) if to_targets else None


pairs = TritonPairs


def tile(points: Tensor, tiling: Tiling, largest: int) -> None:
    points, run = tilings.sort_large_cells(points, tiling, largest, kd_sort.RUN, _SLABS)
    kd_sort.kd_sort(points, tiling.order, tiling.cloud, tiling.coords, tiling.boxes, run, tilings.SMALLEST_CELL)
    tilings.bound_levels(tiling, 2)


def farthest_points(job: Sampling) -> tuple[Tensor, Tensor]:
    tiling, sizes = job.tiling, (job.out_ptr, job.total, job.largest)
    if sampling.fits_in_registers(job.largest, tiling.coords.element_size()):
        return sampling.sample_resident(tiling.coords, tiling.ptr, job.start.contiguous(), *sizes, tiling.order)
    ranked = job.ranked()
    return ranked.by_index(*sampling.sample_tiled(ranked.coords, tiling.ptr, ranked.start, *sizes, ranked.spatial))


def _operand(values: Tensor) -> Tensor:
    """Triton's interpreter computes on the raw bits of bfloat16, and is silently wrong."""
    return (values.float() if runtime.INTERPRETED and values.dtype == torch.bfloat16 else values).contiguous()


def _side(tiling: Tiling, origins: Tensor | None) -> Side:
    """With `[D,B]` origins, float64 coordinates become pairs of float32: GPUs subtract those far faster."""
    count, points = tiling.order.shape[0], Points(tiling.order, tiling.ptr, tiling.coords, tiling.coords.shape[1])
    if origins is not None:
        local = tiling.coords.clone()
        local[:, :count] -= origins[:, tiling.cloud]
        leading = local.float()
        points = points._replace(split_ptr=torch.cat([leading, local.sub_(leading).float()]))
    # Deep enough for one cloud that holds every point: the largest's real size is on the device.
    return Side(count, points, tiling.boxes, tilings.depth(count))
