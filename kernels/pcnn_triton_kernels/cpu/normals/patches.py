"""Each point's nearest neighbours, and what plane fits say about them."""

from typing import Any, NamedTuple

import torch

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.normals.algebra import (
    PLANE_MEASURES,
    Triple,
    add_outer,
    add_scaled,
    dot3,
    fit_plane,
    get3,
    minus,
    put3,
    scaled,
    zero3,
)
from pcnn_triton_kernels.cpu.normals.constants import INNER_NEIGHBOURS, NEIGHBOURS, PATCH_SCALARS, PATCH_VECTORS
from pcnn_triton_kernels.cpu.normals.lanes import (
    LANES,
    absolute,
    at,
    clear,
    entry_of,
    gather,
    get,
    local,
    put,
    spread,
    tile_array,
    tiled,
)
from pcnn_triton_kernels.cpu.normals.tree import Tree, nearest
from pcnn_triton_kernels.cpu.simd import Pointer, fma, larger, narrowed, square_root

DESCRIBED = PATCH_SCALARS + 3 * PATCH_VECTORS
_LEAST_VARIANCE = 1e-5
_LEAST_RADIUS = 1e-150


class Patches(NamedTuple):
    """Tiles. Lengths are in units of each patch's radius."""

    neighbours: Any  # [tiles,K,16] int32 positions, nearest first
    offsets: Any  # [tiles,K·3,16]
    radii: Any  # [tiles,1,16] float64, in the cloud's units
    described: Any  # [tiles,DESCRIBED,16]: the scalars, then the vectors' x, y and z
    planes: Any  # [tiles,2·9,16]: n nᵀ of the inner neighbours, and of all


def find_patches(tree: Tree) -> Patches:
    """For two points or more. A tiny cloud repeats its neighbours."""
    count, tiles = min(NEIGHBOURS, tree.size - 1), tree.tiles
    ranks = tree.order.new_tensor([1 + rank * count // NEIGHBOURS for rank in range(NEIGHBOURS)])
    neighbours = nearest(tree, tree.coords, tiles, count + 1).index_select(1, ranks)
    offsets, radii = tile_array(tiles, 3 * NEIGHBOURS), tile_array(tiles, 1, torch.float64)
    patches = Patches(neighbours, offsets, radii, tile_array(tiles, DESCRIBED), tile_array(tiles, 2 * 9))
    patches_kernel(tiles, tree, patches)
    return patches


@inlined
def gather3(values: Pointer, rows: int, positions: Pointer) -> Triple:
    """From `[3,16·rows]`."""
    return gather(values, positions), gather(at(values, rows), positions), gather(at(values, 2 * rows), positions)


@inlined
def narrowed3(a: Triple, like: Pointer) -> Triple:
    return narrowed(a[0], like), narrowed(a[1], like), narrowed(a[2], like)


@compiled
def _describe(offsets: Pointer, count: int, scalars: Pointer, vectors: Pointer, plane: Pointer) -> None:
    """Of a point and its nearest. The heights' third and fourth moments tell a thin wall's sides from noise."""
    share, centre, covariance = spread(1 / (count + 1)), zero3(), local(9)
    for rank in range(count):
        centre = add_scaled(centre, get3(offsets, 3 * rank, 1), share)
    clear(covariance, 9)
    add_outer(covariance, centre, centre)
    for rank in range(count):
        member = minus(get3(offsets, 3 * rank, 1), centre)
        add_outer(covariance, member, member)
    normal = fit_plane(covariance, plane, scalars)

    own = 0.0 - dot3(centre, normal)
    second, third, fourth = own * own, own * own * own, own * own * own * own
    for rank in range(count):
        height = dot3(get3(offsets, 3 * rank, 1), normal) + own
        square = height * height
        second, third, fourth = second + square, fma(square, height, third), fma(square, square, fourth)
    variance = fma(second, share, _LEAST_VARIANCE)
    own, skew, kurtosis = (
        own / square_root(variance),
        third * share / (variance * square_root(variance)),
        fourth * share / (variance * variance),
    )
    put3(scalars, PLANE_MEASURES, 1, (absolute(own), kurtosis / 3.0, 2.0 * square_root(dot3(centre, centre))))
    put3(vectors, 0, PATCH_VECTORS, scaled(normal, own))
    put3(vectors, 1, PATCH_VECTORS, scaled(normal, skew))


@tiled
def patches_kernel(tile: int, tree: Tree, patches: Patches) -> None:
    own, offsets = get3(tree.coords, tile, tree.rows), at(patches.offsets, 3 * NEIGHBOURS * tile)
    neighbours = at(patches.neighbours, NEIGHBOURS * tile)
    farthest = minus(gather3(tree.coords, tree.rows, at(neighbours, NEIGHBOURS - 1)), own)
    put(patches.radii, tile, square_root(dot3(farthest, farthest)))
    scale = 1.0 / larger(get(patches.radii, tile), _LEAST_RADIUS)
    for rank in range(NEIGHBOURS):
        offset = minus(gather3(tree.coords, tree.rows, at(neighbours, rank)), own)
        put3(offsets, 3 * rank, 1, narrowed3(scaled(offset, scale), offsets))
    for fit in range(2):
        scalars = at(patches.described, DESCRIBED * tile + fit * PATCH_SCALARS // 2)
        vectors = at(patches.described, DESCRIBED * tile + PATCH_SCALARS + fit * PATCH_VECTORS // 2)
        _describe(
            offsets, NEIGHBOURS if fit else INNER_NEIGHBOURS, scalars, vectors, at(patches.planes, 9 * (2 * tile + fit))
        )


def lowest_around(patches: Patches, values: torch.Tensor) -> torch.Tensor:
    """For each point, the least of its own value and of those of the points whose neighbour it is."""
    lowest = values.clone()
    launch.launch(lowest_around_kernel, 1, patches.neighbours, values, values.shape[0], lowest)
    return lowest


@compiled
def lowest_around_kernel(_: int, neighbours: Pointer, values: Pointer, count: int, lowest: Pointer) -> None:
    for position in range(count):
        own, value = entry_of(neighbours, NEIGHBOURS, position), values[position]
        for rank in range(NEIGHBOURS):
            if lowest[own[LANES * rank]] > value:
                lowest[own[LANES * rank]] = value
