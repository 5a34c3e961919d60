"""Count what the forward kernel does for the default grid, without running it. A test holds this to the kernel."""

import math
from typing import NamedTuple

import torch
from scipy.spatial import KDTree

import pcnn_triton as pcnn
from pcnn_triton.backends import tiling

TAPS = 27


class Counts(NamedTuple):
    evaluated: int  # Gaussians, for (query, tap, source)
    needed: int  # those above the tolerance
    box_tests: int


def count_pairs(cloud, query, rows):
    """For one cloud, and programs that each own `rows` (query, tap) pairs."""
    sigma, count, queries = float(cloud.sigma), len(cloud.tiling.order), len(query.tiling.order)
    reach = sigma * math.sqrt(-4 * math.log(cloud.tolerance))
    first = torch.arange(0, queries * TAPS, rows)
    members = torch.minimum(
        first[:, None] // TAPS + torch.arange(rows // TAPS + 2), (first[:, None] + rows - 1) // TAPS
    )
    corners = query.tiling.coords.cpu()[:, members.clamp_max(queries - 1)].double()
    probes = torch.cat([-corners.amax(2), corners.amin(2)]) - 2 * sigma

    boxes, starts, levels = cloud.tiling.boxes.cpu().double(), tiling.level_starts(count), tiling.depth(count)
    groups = torch.arange((count - 1) // tiling.node_size(levels) + 1)
    leaves = box_tests = 0
    for programs in torch.arange(len(first)).split(1 << 14):
        program, node = torch.cartesian_prod(programs, groups).T
        for level in reversed(range(levels)):
            children = node[:, None] * tiling.FAN_OUT + torch.arange(tiling.FAN_OUT)
            gaps = (boxes[:, starts[level] + children] + probes[:, program, None]).clamp_min(0)
            is_near = (gaps.square().sum(0) <= reach**2) & (children * tiling.node_size(level) < count)
            box_tests += children.numel()
            program, node = program[:, None].expand_as(children)[is_near], children[is_near]
        leaves += len(node)

    # From every query of a small cloud, and evenly spaced ones of a large cloud.
    sample = query.tiling.coords.cpu().T[: queries : queries // 4096 + 1].double()
    centres = (sample[:, None] - sigma * pcnn.Grid().offsets(3)).flatten(0, 1)
    tree = KDTree(cloud.points.cpu().reshape(-1, 3).double().numpy())
    needed = tree.query_ball_point(centres.numpy(), reach, return_length=True).sum() * queries / len(sample)
    return Counts(leaves * tiling.LEAF * rows, round(needed), box_tests)
