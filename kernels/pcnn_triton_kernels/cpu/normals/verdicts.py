"""Judge each point's final normal by its neighbours, and write the results in the cloud's own rows."""

import math
from typing import Any, NamedTuple

import torch

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import inlined
from pcnn_triton_kernels.cpu.normals.algebra import dot3, get3
from pcnn_triton_kernels.cpu.normals.constants import LINK_GAIN, LINKS, NEIGHBOURS
from pcnn_triton_kernels.cpu.normals.lanes import (
    LANES,
    absolute,
    at,
    gather,
    get,
    local,
    log,
    put,
    sigmoid,
    sign,
    spread,
    tanh,
    tiled,
)
from pcnn_triton_kernels.cpu.normals.patches import Patches, gather3
from pcnn_triton_kernels.cpu.simd import Lanes, Pointer, fma, larger, narrowed, smaller

_FLOOR = 1e-3  # of a mean square, below which smaller is no better


class Verdicts(NamedTuple):
    normals: Any  # [N,3], with either sign
    outward: Any  # [N]: the log-odds that a normal points out
    confidence: Any  # [N]
    radii: Any  # [N], of the patches
    neighbours: Any  # [N,LINKS] int32
    odds: Any  # [N,LINKS]: the log-odds that the true normals at a point and its neighbour agree
    cosines: Any  # [N,LINKS], between the estimated ones


class Piece(NamedTuple):
    rows: Any  # [size]: the cloud's row at each position
    size: int
    tiles: int
    first: int  # of the rows that are the piece's own
    last: int


def empty_verdicts(count: int) -> Verdicts:
    def rows(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return launch.buffer((count, *shape), dtype)

    return Verdicts(rows(3), rows(), rows(), rows(), rows(LINKS, dtype=torch.int32), rows(LINKS), rows(LINKS))


@inlined
def _confidence(discord: Lanes, bend: Lanes, isolation: Lanes, certainty: Lanes) -> Lanes:
    """A logistic regression on generated shapes with noise, strays and bushes.

    It tells normals within 30° of a surface's from the rest, and takes the two as equally common.
    """
    return sigmoid(
        5.4 * certainty - 0.46 * log(discord + _FLOOR) - 1.1 * log(bend + _FLOOR) - 4.2 * log(isolation) - 4.8
    )


@tiled
def verdicts_kernel(tile: int, answers: Pointer, links: Pointer, patches: Patches, piece: Piece, out: Verdicts) -> None:
    normal, radius = get3(answers, tile, piece.tiles), get(patches.radii, tile)
    cosines, confidence = local(NEIGHBOURS), local(1)
    discord, bends, certainty, least_radius = spread(0.0), spread(0.0), spread(0.0), larger(radius, math.inf)
    for rank in range(NEIGHBOURS):
        positions = at(patches.neighbours, NEIGHBOURS * tile + rank)
        offset, other = (
            get3(patches.offsets, 3 * (NEIGHBOURS * tile + rank), 1),
            gather3(answers, piece.tiles, positions),
        )
        cosine = dot3(other, normal)
        bend = fma(dot3(offset, other), sign(cosine), dot3(offset, normal))  # 0 on any sphere
        discord, bends = discord + (1.0 - cosine * cosine), fma(bend, bend, bends)
        least_radius = smaller(gather(patches.radii, positions), least_radius)
        put(cosines, rank, cosine)
    for rank in range(LINKS):
        certainty += tanh(absolute(get(links, LINKS * tile + rank)) / LINK_GAIN)
    isolation = narrowed(radius / least_radius, confidence)
    put(confidence, 0, _confidence(discord / NEIGHBOURS, bends / NEIGHBOURS, isolation, certainty / LINKS))

    for lane in range(min(LANES, piece.size - LANES * tile)):
        position = LANES * tile + lane
        row = piece.rows[position]
        if not piece.first <= row < piece.last:
            continue
        for axis in range(3):
            out.normals[3 * row + axis] = at(answers, axis * piece.tiles)[position]
        out.outward[row], out.confidence[row] = at(answers, 3 * piece.tiles)[position], confidence[lane]
        out.radii[row] = patches.radii[position]
        for rank in range(LINKS):
            out.neighbours[LINKS * row + rank] = piece.rows[at(patches.neighbours, NEIGHBOURS * tile + rank)[lane]]
            out.odds[LINKS * row + rank] = at(links, LINKS * tile + rank)[lane]
            out.cosines[LINKS * row + rank] = at(cosines, rank)[lane]
