"""The scene network with rigid KPConv (Thomas et al., 2019) in place of each convolution, in plain torch."""

import itertools

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

import pcnn_triton as pcnn

RADIUS, REACH, SHELL = 2.5, 1.2, 1.6  # in voxels: of the neighbours, a kernel point's influence, and the outer points
_CORNERS = torch.tensor(list(itertools.product((-1.0, 1.0), repeat=3))) / 3**0.5
KERNEL = SHELL * torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3), _CORNERS])
_CALIBRATIONS = 20


def replace_convolutions(model, make):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, pcnn.nn.PCNNConv):
                setattr(parent, name, make(child.in_channels, child.out_channels))


class KPConv(nn.Module):
    def __init__(self, c_in, c_out):
        super().__init__()
        self.linear = nn.Linear(len(KERNEL) * c_in, c_out, bias=False)

    def forward(self, rows, neighbourhoods):
        table, influence = neighbourhoods
        return self.linear(influence.bmm(rows.index_select(0, table).view(len(rows), -1, rows.shape[1])).flatten(1))


class KPConvSegmenter(pcnn.models.SceneSegmenter):
    """Neighbours and influences are found once for all the layers of a level.

    Each level's neighbours are capped at their 90th percentile, as a mean over the first training steps.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        replace_convolutions(self, KPConv)
        self.caps, self.calibrations = (nn.Buffer(torch.zeros(len(self.encoder))) for _ in range(2))

    def neighbourhoods(self, level):
        points, depth = level.voxels.centroids / level.size, round(np.log2(level.size / self.voxel_size))
        apart = points + level.voxels.layout.batch[:, None] * torch.tensor([0, 0, 1000.0])
        tree, count = KDTree(apart.numpy(), balanced_tree=False, compact_nodes=False), len(points)
        if self.training and self.calibrations[depth] < _CALIBRATIONS:
            self.calibrations[depth] += 1
            found = np.percentile(tree.query_ball_point(tree.data, RADIUS, return_length=True), 90)
            self.caps[depth] += (found - self.caps[depth]) / self.calibrations[depth]
        cap, workers = max(round(float(self.caps[depth])), 2), torch.get_num_threads() if count > 2000 else 1
        table = torch.from_numpy(tree.query(tree.data, cap, distance_upper_bound=RADIUS, workers=workers)[1])
        padded = nn.functional.pad(points, (0, 0, 0, 1), value=1e4)
        gaps = padded.index_select(0, table.flatten()).view(count, cap, 3).sub_(padded[:-1, None])
        # |g - k|² is expanded, so that one product gives all 15 distances.
        squares = torch.addmm(KERNEL.square().sum(1), gaps.view(-1, 3), KERNEL.T, alpha=-2)
        distances = squares.add_(gaps.square().sum(2).view(-1, 1)).clamp_min_(0).sqrt_()
        influence = distances.mul_(-1 / REACH).add_(1).clamp_min_(0).view(count, cap, len(KERNEL))
        return table.clamp_max_(count - 1).flatten(), influence.mT.contiguous()
