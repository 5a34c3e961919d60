"""The nearest source to some of the targets, however far it is. The search runs on the CPU."""

import torch
from torch import Tensor

from pcnn_triton.ops.dispatch import Op


def nearest_rows(
    targets: Tensor, target_batch: Tensor, is_wanted: Tensor, sources: Tensor, source_batch: Tensor
) -> Tensor:
    """`[Q]`: the row of the nearest source in each wanted target's cloud. It is -1 for others, and if there is none."""
    return _nearest(targets.detach(), target_batch, is_wanted, sources.detach(), source_batch)


def _run(targets: Tensor, target_batch: Tensor, is_wanted: Tensor, sources: Tensor, source_batch: Tensor) -> Tensor:
    if not is_wanted.any():
        return torch.full_like(target_batch, -1)
    from scipy.spatial import KDTree  # slow to import

    found = torch.full_like(target_batch, -1, device="cpu")
    wanted = _rows_by_cloud(target_batch, is_wanted & targets.isfinite().all(1))
    offered = _rows_by_cloud(source_batch, sources.isfinite().all(1))
    queries, points = targets.cpu().double(), sources.cpu().double()
    for cloud in wanted.keys() & offered.keys():
        tree = KDTree(points[offered[cloud]].numpy(), balanced_tree=False)
        _, places = tree.query(queries[wanted[cloud]].numpy(), workers=torch.get_num_threads())
        found[wanted[cloud]] = offered[cloud][torch.from_numpy(places).clamp_max(tree.n - 1)]
    return found.to(targets.device)


def _rows_by_cloud(batch: Tensor, is_chosen: Tensor) -> dict[int, Tensor]:
    rows = is_chosen.nonzero()[:, 0]
    clouds, order = batch[rows].sort(stable=True)
    numbers, sizes = clouds.unique_consecutive(return_counts=True)
    return dict(zip(numbers.tolist(), rows[order].cpu().split(sizes.tolist()), strict=True))


_nearest = Op("nearest_rows", _run, lambda targets, target_batch, *_: torch.empty_like(target_batch))
