"""Join points into regions along links, with a sign for each point: a union-find that tracks parity."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels.cpu import launch
from pcnn_triton_kernels.cpu.functions import compiled, inlined
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.simd import Pointer

_HUNCH = 1.5  # mean log-odds below which a region is not sure of its side
_CONVICTION = 4.0


class Links(NamedTuple):
    starts: Any  # [E] int32
    ends: Any  # [E] int32
    odds: Any  # [E] float32: evidence that the two should have the same sign


class _Forest(NamedTuple):
    parents: Any  # never later than their children
    signs: Any  # relative to the parent


class _Work(NamedTuple):
    """An entry for each region, but for `following`."""

    forest: _Forest
    outward: Any  # the sum of its points' log-odds
    sizes: Any
    heads: Any  # its first link
    following: Any  # [E]: the next link with the same start
    chosen: Any  # a link that ends at it; later its strongest link
    strengths: Any
    convictions: Any


def connected(links: Links, count: int) -> Tensor:
    """The number of each point's group, along links whose odds are not 0."""
    forest = _Forest(launch.buffer((count,), torch.int32), Scratch(count, torch.float32))
    launch.launch(connected_kernel, 1, links, links.odds.shape[0], count, forest)
    return forest.parents


def signed_regions(links: Links, outward: Tensor) -> tuple[Tensor, Tensor]:
    """±1 and a region for each point. In rounds, each region joins the one with the strongest sum of links.

    It overwrites the links.
    """
    count, total = outward.shape[0], links.odds.shape[0]
    whole, real = Scratch(count, torch.int32), Scratch(count, torch.float32)
    work = _Work(_Forest(whole, real), real, real, whole, Scratch(total, torch.int32), whole, real, real)
    signs, regions = launch.buffer((count,), torch.float32), launch.buffer((count,), torch.int32)
    launch.launch(regions_kernel, 1, links, total, outward, count, work, signs, regions)
    return signs, regions


@inlined
def _plant(forest: _Forest, count: int) -> None:
    for node in range(count):
        forest.parents[node], forest.signs[node] = node, 1


@inlined
def _root(forest: _Forest, node: int) -> tuple[int, float]:
    """Also halves the path to it."""
    sign = 1.0
    while forest.parents[node] != node:
        parent = forest.parents[node]
        forest.signs[node] *= forest.signs[parent]
        forest.parents[node] = forest.parents[parent]
        sign, node = sign * forest.signs[node], forest.parents[node]
    return node, sign


@inlined
def _join(forest: _Forest, links: Links, link: int) -> None:
    (one, one_sign), (other, other_sign) = _root(forest, links.starts[link]), _root(forest, links.ends[link])
    if one != other:
        forest.parents[max(one, other)] = min(one, other)
        forest.signs[max(one, other)] = one_sign * other_sign * (-1 if links.odds[link] < 0 else 1)


@inlined
def _number(forest: _Forest, count: int) -> int:
    """Replace each parent by the number of its tree, and each sign by the one relative to the root."""
    trees = 0
    for node in range(count):
        parent = forest.parents[node]
        if parent == node:
            forest.parents[node], trees = trees, trees + 1
        else:
            forest.parents[node] = forest.parents[parent]
            forest.signs[node] *= forest.signs[parent]
    return trees


@compiled
def connected_kernel(_: int, links: Links, total: int, count: int, forest: _Forest) -> None:
    _plant(forest, count)
    for link in range(total):
        if links.odds[link] and forest.parents[links.starts[link]] != forest.parents[links.ends[link]]:
            _join(forest, links, link)
    _number(forest, count)


@compiled
def _carry_over(links: Links, total: int, forest: _Forest) -> int:
    """Make links run between the trees, from the lower number. Drops the idle ones, and returns how many are left."""
    kept = 0
    for link in range(total):
        start, end = links.starts[link], links.ends[link]
        odds = links.odds[link] * forest.signs[start] * forest.signs[end]
        start, end = forest.parents[start], forest.parents[end]
        links.starts[kept], links.ends[kept], links.odds[kept] = min(start, end), max(start, end), odds
        kept += 1 if (start != end) & (odds != 0) else 0
    return kept


@compiled
def _add_parallel(links: Links, total: int, count: int, work: _Work) -> None:
    """Give the sum of the links between two regions to one of them, and 0 to the others."""
    for region in range(count):
        work.heads[region] = work.chosen[region] = -1
    for link in range(total):
        work.following[link], work.heads[links.starts[link]] = work.heads[links.starts[link]], link
    for region in range(count):
        link = work.heads[region]
        while link >= 0:
            twin = work.chosen[links.ends[link]]
            if twin >= 0 and links.starts[twin] == region:
                links.odds[twin] += links.odds[link]
                links.odds[link] = 0
            else:
                work.chosen[links.ends[link]] = link
            link = work.following[link]


@compiled
def _join_strongest(links: Links, total: int, count: int, work: _Work) -> None:
    for region in range(count):
        mean = work.outward[region] / work.sizes[region]
        work.convictions[region], work.strengths[region] = mean - min(max(mean, -_HUNCH), _HUNCH), 0
    for link in range(total):
        start, end, odds = links.starts[link], links.ends[link], links.odds[link]
        own, other = work.convictions[start], work.convictions[end]
        # Regions that are both sure of their side are not turned by a weaker link between them.
        conviction = _CONVICTION * min(abs(own), abs(other))
        strength = abs(odds) + (conviction if odds * own * other > 0 else -conviction)
        for region in (start, end):
            is_stronger = strength > work.strengths[region]
            work.chosen[region] = link if is_stronger else work.chosen[region]
            work.strengths[region] = strength if is_stronger else work.strengths[region]
    _plant(work.forest, count)
    for region in range(count):
        if work.strengths[region] > 0:
            _join(work.forest, links, work.chosen[region])


@compiled
def regions_kernel(
    _: int, links: Links, total: int, outward: Pointer, points: int, work: _Work, signs: Pointer, regions: Pointer
) -> None:
    forest, count = work.forest, points
    _plant(forest, count)
    for point in range(points):
        signs[point], regions[point], work.outward[point], work.sizes[point] = 1, point, outward[point], 1
    while True:
        total = _carry_over(links, total, forest)
        _add_parallel(links, total, count, work)
        _join_strongest(links, total, count, work)
        trees = _number(forest, count)
        if trees == count:
            return
        for point in range(points):
            signs[point] *= forest.signs[regions[point]]
            regions[point] = forest.parents[regions[point]]
        for region in range(count):  # a tree's number is never above its members', so this can be done in place
            odds, size = work.outward[region] * forest.signs[region], work.sizes[region]
            work.outward[region] = work.sizes[region] = 0
            work.outward[forest.parents[region]] += odds
            work.sizes[forest.parents[region]] += size
        count = trees
