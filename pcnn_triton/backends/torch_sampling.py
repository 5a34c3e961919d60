"""Exact farthest points on the CPU. The steps are too short for torch's overheads, so they use NumPy."""

import numpy as np
import torch
from torch import Tensor

from pcnn_triton.backends.interface import Sampling
from pcnn_triton.backends.sampling_rounds import sample_in_rounds, squared_distances
from pcnn_triton.backends.tiling import Tiling

_STEPWISE_DISTANCES = 1 << 25  # for one cloud; beyond this, rounds that search the tiles are faster
_CACHED_POINTS = 1 << 15
_UNBUFFERED = 256  # NumPy copies a broadcast operand if its rows are shorter than the buffer, which triples the time


def farthest_points(job: Sampling) -> tuple[Tensor, Tensor]:
    """See `interface.Backend`."""
    coords, ptr, start, out_ptr = (t.cpu().numpy() for t in (job.coords, job.tiling.ptr, job.start, job.out_ptr))
    centres, cells = np.empty(job.total, np.int64), np.empty(coords.shape[1], np.int64)
    sizes, counts = np.diff(ptr), np.diff(out_ptr)
    is_large = sizes * counts > _STEPWISE_DISTANCES

    with np.errstate(over="ignore", invalid="ignore"):
        np.setbufsize(_UNBUFFERED)  # until the end of this block
        if is_large.any():
            tiling, ranks = Tiling(*(part.cpu() for part in job.tiling)), job.spatial_ranks().cpu().numpy()
            for cloud in np.flatnonzero(is_large).tolist():
                chosen, cell = sample_in_rounds(tiling, ranks, cloud, start[cloud], counts[cloud])
                centres[out_ptr[cloud] : out_ptr[cloud + 1]] = chosen
                cells[ranks[ptr[cloud] : ptr[cloud + 1]]] = cell + out_ptr[cloud]

        # Clouds of about one size are padded and sampled together.
        small = np.flatnonzero(~is_large & (sizes > 0))
        octaves = np.ceil(2 * np.log2(sizes[small]))
        for octave in np.unique(octaves):
            similar = small[octaves == octave]
            size = sizes[similar].max()
            for clouds in np.array_split(similar, min(-(-len(similar) * size // _CACHED_POINTS), len(similar))):
                first, real = ptr[clouds, None], np.arange(size) < sizes[clouds, None]
                padded = (first + np.arange(size)) * real
                points = coords.take(padded, 1)
                chosen, cell = _sample_stepwise(points, real, start[clouds] - first[:, 0], counts[clouds])
                steps = np.arange(chosen.shape[1])
                wanted = steps < counts[clouds, None]
                centres[(out_ptr[clouds, None] + steps)[wanted]] = (chosen + first)[wanted]
                cells[padded[real]] = (cell + out_ptr[clouds, None])[real]
    return torch.from_numpy(centres).to(job.start.device), torch.from_numpy(cells).to(job.start.device)


def _sample_stepwise(
    points: np.ndarray, real: np.ndarray, start: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One centre per step in each of the `[D,B,N]` clouds. Returns `[B,steps]` centres and `[B,N]` cells."""
    dims, clouds, size = points.shape
    steps, fewest = counts.max(), counts.min()
    nearest = np.where(real, np.inf, -2).astype(points.dtype)
    cells = np.zeros(real.shape, np.min_scalar_type(steps - 1))
    work, joins, numbered = np.empty_like(points), np.empty_like(real), np.empty_like(cells)
    centres = np.empty((steps + 1, clouds), np.intp)
    centres[0] = start
    flat_points, flat_distance, rows = points.reshape(dims, -1), work[0].reshape(-1), np.arange(clouds) * size
    for step in range(steps):
        chosen = centres[step] + rows
        distance = squared_distances(points, flat_points.take(chosen, 1)[:, :, None], work)
        flat_distance[chosen] = -1
        if step >= fewest:
            distance[counts <= step] = np.inf
        # Steps only rise, so a maximum records the newest centre without a branch for each point.
        np.less(distance, nearest, out=joins)
        np.maximum(cells, np.multiply(joins.view(np.uint8), cells.dtype.type(step), out=numbered), out=cells)
        np.fmin(nearest, distance, out=nearest)
        nearest.argmax(1, out=centres[step + 1])
    return centres[:-1].T, cells
