"""The network's view of a cloud: ever coarser levels of cells, which each point joins at the level of its own spacing.

A level is measured in its own cell size, so all levels look alike and can share one set of weights.
"""

from typing import NamedTuple

import numpy as np
import torch

from pcnn_triton.backends import normal_kernels as kernels
from pcnn_triton.normals.neighbours import build_tree, spacing

CELL = 2.0  # in point spacings

_FINEST = -6
_FARTHEST = 2.0**52  # in cells
_MOST_FINENESS = 2  # octaves
_SAMPLE = 16384
_BULK = 0.97  # the share of the points that lie within two cells of the centre, on the top level
_SHIFT = 0.37  # in cells: keeps a plane through the median, and a pixel grid, off the cells' walls


class View(NamedTuple):
    """In the kernels' tiles, and in the order of `tree`."""

    tree: kernels.tree.Tree
    patches: kernels.patches.Patches
    readers: kernels.readout.Readers
    levels: dict[int, kernels.cells.Level]  # finest first; level n has cells of 2ⁿ times the typical size


def build_view(points: np.ndarray, cell: float = CELL) -> View:
    """For `[N,3]` float64 points in any units, two or more."""
    tree = build_tree(points)
    patches = kernels.patches.find_patches(tree)
    readers, top = _place(tree, patches, cell)
    reads_at = readers.levels[: tree.size].to(torch.int8)
    # A point's neighbours must be present on the level that it reads.
    joins_at = kernels.patches.lowest_around(patches, reads_at).numpy()
    levels, cells = {}, kernels.cells.empty_cells()
    for number in range(joins_at.min(), top + 1):
        joining = torch.from_numpy(np.flatnonzero(joins_at == number))
        places = readers.coords, readers.coords.shape[1], 2.0**-number
        cells = kernels.cells.merge(cells, kernels.cells.Joiners(len(joining), joining, *places, patches.described))
        levels[number] = kernels.cells.describe(cells)
    return View(tree, patches, readers, levels)


def _place(
    tree: kernels.tree.Tree, patches: kernels.patches.Patches, cell: float
) -> tuple[kernels.readout.Readers, int]:
    """Each point's position in cells and the level that it reads; and the top level."""
    radii, coords = patches.radii.numpy().ravel(), tree.coords.numpy()
    sample = slice(0, tree.size, tree.size // _SAMPLE + 1)
    if not radii.all():  # a pile of duplicates has no radius of its own
        radii = np.where(radii > 0, radii, np.median(radii[radii > 0]) if radii.any() else 1.0)
    *centre, typical = np.median(np.vstack([coords[:, sample], radii[sample]]), axis=1)
    side = cell * spacing(typical, min(kernels.constants.NEIGHBOURS, tree.size - 1))
    coords = ((coords - np.c_[centre]) / side).clip(-_FARTHEST, _FARTHEST)
    top = int(np.log2(max(np.quantile(np.linalg.norm(coords[:, sample], axis=0), _BULK), 2)))
    octaves = np.log2(radii / typical)
    reads_at = np.trunc(octaves).clip(_FINEST, top)
    fineness = (octaves - reads_at).clip(-_MOST_FINENESS, _MOST_FINENESS) - np.log2(cell / CELL)
    arrays = coords + _SHIFT, reads_at, fineness.astype(np.float32)
    return kernels.readout.Readers(tree.rows, *map(torch.from_numpy, arrays)), top
