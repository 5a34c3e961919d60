"""Identical points, such as a depth camera's zeros or padding, summed once.

Neighbours are never capped, so m copies of a point would otherwise cost m² pairs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton.backends.arrays import unsort
from pcnn_triton.backends.tiling import LEAF, Tiling
from pcnn_triton.ops.segments import segment_sum, select_rows

FEWEST_POINTS_TO_MERGE = 512  # in the largest cloud; below it, copies cost less than finding them
_PIECE = 128  # copies are added in pieces, since one long float32 sum would miss 1e-5
_HASH_FACTOR = 0x2545F4914F6CDD1D


class Repeats(NamedTuple):
    rows: Tensor  # [U]: one row for each distinct point of each cloud
    pieces: Tensor  # [P]: each row's piece, which holds copies of one point
    owners: Tensor  # [pieces]: each piece's place in `rows`

    def merge(self, values: Tensor) -> Tensor:
        """`[P,C] → [U,C]`: the sum over each point's copies."""
        return segment_sum(segment_sum(values, self.pieces, len(self.owners)), self.owners, len(self.rows))

    def spread(self, values: Tensor) -> Tensor:
        """`[U,...] → [P,...]`."""
        return select_rows(select_rows(values, self.owners), self.pieces)


def count_copies(tiling: Tiling) -> list[Tensor]:
    """How many of the leaves' second and last points repeat their first, and in how many leaves both do.

    The tiling puts copies in the same leaves.
    """
    leaves = tiling.coords[:, :-LEAF].unflatten(1, (-1, LEAF))
    is_copy = (leaves[:, :, 1 :: LEAF - 2] == leaves[:, :, :1]).all(0).to(leaves.dtype)
    return [is_copy.sum(), is_copy.amin(1).sum()]


def is_worth_merging(points: int, copies: float, whole_leaves: float) -> bool:
    """Whether many points have a few copies, or a few have very many."""
    return copies > points // LEAF // 4 or whole_leaves * LEAF > 2 * points**0.5


def find_repeats(points: Tensor, batch: Tensor) -> Repeats:
    """Sorting by a hash brings copies together. A collision only leaves some of them unmerged."""
    key = batch.clone()
    for bits in points.view(torch.int32 if points.dtype == torch.float32 else torch.int64).unbind(1):
        key.bitwise_xor_(key >> 29).mul_(_HASH_FACTOR).add_(bits)
    order = key.argsort(stable=True)
    points, batch = points.index_select(0, order), batch.index_select(0, order)
    is_new = torch.ones_like(batch, dtype=torch.bool)
    is_new[1:] = (points[1:] != points[:-1]).any(1) | (batch[1:] != batch[:-1])
    begins_piece = is_new.clone()
    begins_piece[::_PIECE] = True
    return Repeats(order[is_new], unsort(begins_piece.cumsum(0) - 1, order), is_new[begins_piece].cumsum(0) - 1)
