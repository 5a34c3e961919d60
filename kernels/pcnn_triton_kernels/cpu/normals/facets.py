"""Find the points that lie exactly in one plane with several neighbours, as those drawn from a mesh's face do."""

from typing import Any, NamedTuple

import torch

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled
from pcnn_triton_kernels.cpu.normals.algebra import Triple, cross, dot3, either, get3, put3, unit, zero3
from pcnn_triton_kernels.cpu.normals.constants import NEIGHBOURS
from pcnn_triton_kernels.cpu.normals.lanes import LANES, absolute, at, local, log, put, spread, tiled
from pcnn_triton_kernels.cpu.normals.patches import Patches, gather3
from pcnn_triton_kernels.cpu.normals.verdicts import Piece
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, bits, larger, smaller, where

_CORNERS = 12  # the nearest neighbours, of which every pair spans a plane with the point
_EXACT = 3e-5  # in the patch's radius: about what float32 leaves of a million points
_TIED = 1e-4  # in its square
_SIGNIFICANT = 14.0  # so many planes are tried that chance reaches this log-likelihood at about one point in a hundred


class Facets(NamedTuple):
    normals: Any  # [N,3], with either sign, and 0 for a point on none
    leaders: Any  # [N] int32: the point of the facet whose estimated normal is nearest to it
    has_tie: Any  # [N] uint8: whether two neighbours are equally far away, as on a lattice


def empty_facets(count: int) -> Facets:
    normals = launch.buffer((count, 3), torch.float32)
    return Facets(normals, launch.buffer((count,), torch.int32), launch.buffer((count,), torch.uint8))


@compiled
def _fullest_plane(offsets: Pointer) -> tuple[Triple, Lanes]:
    """Its normal, and how many neighbours it holds."""
    best, most = zero3(), spread(0.0)
    for second in range(_CORNERS):
        for first in range(second):
            normal, count = unit(cross(get3(offsets, 3 * first, 1), get3(offsets, 3 * second, 1))), spread(0.0)
            for rank in range(NEIGHBOURS):
                count = where(absolute(dot3(get3(offsets, 3 * rank, 1), normal)) < _EXACT, count + 1.0, count)
            best, most = either(count > most, normal, best), larger(count, most)
    return best, most


@compiled
def _leader(tile: int, tiles: int, answers: Pointer, patches: Patches, normal: Triple) -> Lanes:
    """Its rank, or -1 for the point itself."""
    leader, best = spread(-1.0), absolute(dot3(get3(answers, tile, tiles), normal))
    for row in range(NEIGHBOURS * tile, NEIGHBOURS * (tile + 1)):
        cosine = absolute(dot3(gather3(answers, tiles, at(patches.neighbours, row)), normal))
        cosine = where(absolute(dot3(get3(patches.offsets, 3 * row, 1), normal)) < _EXACT, cosine, spread(0.0))
        leader, best = where(cosine > best, row % NEIGHBOURS, leader), larger(cosine, best)
    return leader


@tiled
def facets_kernel(tile: int, answers: Pointer, patches: Patches, piece: Piece, out: Facets) -> None:
    offsets, normals, leaders = at(patches.offsets, 3 * NEIGHBOURS * tile), local(3), local(1)
    normal, count = _fullest_plane(offsets)
    heights, last_square, least_step = spread(0.0), spread(-1.0), spread(1.0)
    for rank in range(NEIGHBOURS):
        offset = get3(offsets, 3 * rank, 1)
        heights, square = heights + absolute(dot3(offset, normal)), dot3(offset, offset)
        last_square, least_step = square, smaller(square - last_square, least_step)
    # The flatter the patch, the more easily a neighbour falls into a plane by chance.
    typical = where(count < NEIGHBOURS, heights / (NEIGHBOURS - count), spread(1.0))
    is_facet = larger(count - 2.0, 0.0) * log(typical / _EXACT) > _SIGNIFICANT
    put3(normals, 0, 1, either(is_facet, normal, zero3()))
    put(leaders, 0, _leader(tile, piece.tiles, answers, patches, normal) if bits(is_facet) else spread(-1.0))

    ties = bits(least_step < _TIED)
    for lane in range(min(LANES, piece.size - LANES * tile)):
        row, rank = piece.rows[LANES * tile + lane], int(leaders[lane])
        if piece.first <= row < piece.last:
            for axis in range(3):
                out.normals[3 * row + axis] = at(normals, axis)[lane]
            out.leaders[row] = row if rank < 0 else piece.rows[at(patches.neighbours, NEIGHBOURS * tile + rank)[lane]]
            out.has_tie[row] = ties >> lane & 1
