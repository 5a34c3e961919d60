"""A U-net for lidar scenes on five voxel levels, with our convolution or KPConv, and its training crops."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

import pcnn_triton as pcnn
from pcnn_triton import io
from tests.support.compare import shared_data

WIDTHS = (32, 64, 96, 128, 128)
CELL = 0.4  # metres
CLASSES = {2: 0, 3: 1, 4: 1, 5: 1, 6: 2}  # ground, vegetation and building, by their LAS codes
COLUMNS = ("intensity", "return_number", "number_of_returns")


class Crops(NamedTuple):
    points: torch.Tensor  # [P,3], in metres from each crop's centre
    batch: torch.Tensor
    columns: torch.Tensor
    labels: torch.Tensor  # -1 is ignored


@functools.cache
def _tiles():
    files = [io.read(path) for path in sorted(shared_data("scenes/airborne/train").iterdir())]
    return [(file, KDTree(file.points[:, :2])) for file in files]


def draw_crops(seed, count=4, size=4000):
    """Upright cylinders around points of a class that is drawn evenly; thinned by up to half, turned and stretched."""
    random, parts = np.random.default_rng(seed), []
    for number in range(count):
        file, tree = _tiles()[random.integers(len(_tiles()))]
        labels = np.array([CLASSES.get(code, -1) for code in range(256)])[file.columns["classification"]]
        centre = file.points[random.choice(np.flatnonzero(labels == random.choice(np.unique(labels[labels >= 0]))))]
        rows = random.choice(tree.query(centre[:2], int(size * random.uniform(1, 2)))[1], size, replace=False)
        angle = random.uniform(0, 2 * np.pi)
        turn = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        points = (file.points[rows] - centre) @ turn * 1.25 ** random.uniform(-1, 1, 3)
        columns = np.log1p(np.column_stack([file.columns[name][rows] for name in COLUMNS]).astype(np.float32))
        parts.append((points.astype(np.float32), np.full(size, number), columns, labels[rows]))
    return Crops(*(torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True)))


class Level(NamedTuple):
    points: torch.Tensor  # each occupied cell's centroid, cloud after cloud
    batch: torch.Tensor
    cell: float
    owners: torch.Tensor  # each finer point's cell
    offsets: torch.Tensor  # of the finer points in their cells


def voxel_level(points, batch, cell):
    corner = (points / cell).floor().long() + (1 << 15)
    keys, owners = (batch << 48 | corner[:, 0] << 32 | corner[:, 1] << 16 | corner[:, 2]).unique(return_inverse=True)
    sums = points.new_zeros(len(keys), 4).index_add_(0, owners, nn.functional.pad(points, (0, 1), value=1.0))
    centroids = sums[:, :3] / sums[:, 3:]
    return Level(centroids, keys >> 48, cell, owners, (points - centroids.index_select(0, owners)) / cell)


class PCNN(nn.Module):
    def __init__(self, c_in, c_out):
        super().__init__()
        self.conv = pcnn.nn.PCNNConv(c_in, c_out, bias=False)

    @staticmethod
    def prepare(level):
        return pcnn.Cloud(level.points, level.cell / 2, batch=level.batch, tolerance=1e-2)

    def forward(self, rows, cloud):
        return self.conv(rows, cloud)


class KPConv(nn.Module):
    """Rigid KPConv (Thomas et al., 2019): 15 kernel points with linear influence, in units of the level's cell.

    Neighbours and influences are found once for all the layers of a level.
    """

    RADIUS, REACH, SHELL = 2.5, 1.2, 1.6

    def __init__(self, c_in, c_out):
        super().__init__()
        self.linear = nn.Linear(15 * c_in, c_out, bias=False)

    @classmethod
    def kernel_points(cls):
        corners = torch.tensor(list(itertools.product((-1.0, 1.0), repeat=3))) / 3**0.5
        return cls.SHELL * torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3), corners])

    @staticmethod
    def _tree(level):
        apart = level.points / level.cell + level.batch[:, None] * torch.tensor([0, 0, 1000.0])
        return KDTree(apart.numpy(), balanced_tree=False, compact_nodes=False)

    @classmethod
    def calibrate(cls, levels):
        """A `prepare` that caps each level's neighbours at their 90th percentile in these levels."""
        counts = {}
        for level in levels:
            tree = cls._tree(level)
            counts.setdefault(level.cell, []).extend(tree.query_ball_point(tree.data, cls.RADIUS, return_length=True))
        caps = {cell: max(int(np.percentile(found, 90)), 2) for cell, found in counts.items()}
        return lambda level: cls.prepare(level, caps[level.cell])

    @classmethod
    def prepare(cls, level, cap):
        tree, count, kernel = cls._tree(level), len(level.points), cls.kernel_points()
        workers = torch.get_num_threads() if count > 2000 else 1
        table = torch.from_numpy(tree.query(tree.data, cap, distance_upper_bound=cls.RADIUS, workers=workers)[1])
        padded = nn.functional.pad(level.points / level.cell, (0, 0, 0, 1), value=1e4)
        gaps = padded.index_select(0, table.flatten()).view(count, cap, 3).sub_(padded[:-1, None])
        # |g - k|² is expanded, so that one product gives all 15 distances.
        squares = torch.addmm(kernel.square().sum(1), gaps.view(-1, 3), kernel.T, alpha=-2)
        distances = squares.add_(gaps.square().sum(2).view(-1, 1)).clamp_min_(0).sqrt_()
        influence = distances.mul_(-1 / cls.REACH).add_(1).clamp_min_(0).view(count, cap, 15)
        return table.clamp_max_(count - 1).flatten(), influence.mT.contiguous()

    def forward(self, rows, neighbourhood):
        table, influence = neighbourhood
        return self.linear(influence.bmm(rows.index_select(0, table).view(len(rows), -1, rows.shape[1])).flatten(1))


def pointwise(c_in, c_out, relu=True):
    return nn.Sequential(nn.Linear(c_in, c_out, bias=False), nn.BatchNorm1d(c_out), *[nn.ReLU(inplace=True)] * relu)


class Block(nn.Module):
    def __init__(self, width, convolution):
        super().__init__()
        narrow = width // 4
        self.squeeze, self.conv = pointwise(width, narrow), convolution(narrow, narrow)
        self.expand = nn.Sequential(nn.BatchNorm1d(narrow), nn.ReLU(inplace=True), pointwise(narrow, width, False))

    def forward(self, rows, geometry):
        return (rows + self.expand(self.conv(self.squeeze(rows), geometry))).relu_()


def pyramid(crops):
    levels = [voxel_level(crops.points, crops.batch, CELL)]
    while len(levels) < len(WIDTHS):
        levels.append(voxel_level(levels[-1].points, levels[-1].batch, 2 * levels[-1].cell))
    return levels


def _reduce(rows, level, how):
    index = level.owners[:, None].expand_as(rows)
    return rows.new_zeros(len(level.points), rows.shape[1]).scatter_reduce(0, index, rows, how, include_self=False)


class SceneNetwork(nn.Module):
    """`prepare` turns a level into what `convolution` takes beside the features."""

    def __init__(self, convolution, prepare, classes=3):
        super().__init__()
        self.prepare, pairs = prepare, list(itertools.pairwise(WIDTHS))
        self.stem, self.stem_norm = convolution(1 + len(COLUMNS), WIDTHS[0]), nn.BatchNorm1d(WIDTHS[0])
        self.stages = nn.ModuleList(
            nn.ModuleList(Block(width, convolution) for _ in range(2 if depth else 1))
            for depth, width in enumerate(WIDTHS)
        )
        self.downs = nn.ModuleList(pointwise(fine + 3, coarse) for fine, coarse in pairs)
        self.ups = nn.ModuleList(pointwise(coarse + fine + 3, fine) for fine, coarse in pairs)
        self.head = nn.Sequential(pointwise(WIDTHS[0] + 3 + len(COLUMNS), WIDTHS[0]), nn.Linear(WIDTHS[0], classes))

    def forward(self, crops):
        levels, skips = pyramid(crops), []
        rows = nn.functional.pad(_reduce(crops.columns, levels[0], "mean"), (1, 0), value=1.0)
        for depth, (level, stage) in enumerate(zip(levels, self.stages, strict=True)):
            geometry = self.prepare(level)
            if depth:
                rows = _reduce(self.downs[depth - 1](torch.cat([rows, level.offsets], 1)), level, "amax")
            else:
                rows = self.stem_norm(self.stem(rows, geometry)).relu_()
            for block in stage:
                rows = block(rows, geometry)
            skips.append(rows)
        for up, skip, level in reversed(list(zip(self.ups, skips, levels[1:], strict=False))):
            rows = up(torch.cat([rows.index_select(0, level.owners), skip, level.offsets], 1))
        return self.head(torch.cat([rows.index_select(0, levels[0].owners), levels[0].offsets, crops.columns], 1))
