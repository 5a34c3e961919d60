"""Changes to a classifier's preset. A variant is a preset's name and any of these, joined by `+`."""

import dataclasses

import numpy as np
import torch

from pcnn_triton.models.blocks import Pointwise, RowNorm
from pcnn_triton.models.residual import Bottleneck
from pcnn_triton.nn import PCNNConv
from pcnn_triton.training.tasks.classify import Classify

OPTIONS = {
    "fine": {"depths": [1, 2, 1]},
    "scaled": {"resolution": 1024},  # σ = N^-1/2 at every count, as in the paper
}
AUGMENTATIONS = {"quarter": {"turn": "quarter"}, "even": {"uneven": 1.0, "thinned": 0.0, "thinning": 1.0}}
OTHERS = ("sharp", "unweighted", "depthwise", "mixed")  # which no config can hold
_MIXED_SHARE = 0.5


class Variant(Classify):
    def __init__(self, config, folder, changes):
        for name in changes:
            if name not in (*OPTIONS, *AUGMENTATIONS, *OTHERS):
                raise SystemExit(f"{name} is none of {', '.join([*OPTIONS, *AUGMENTATIONS, *OTHERS])}")
            how = dataclasses.replace(config.augmentation, **AUGMENTATIONS.get(name, {}))
            config = dataclasses.replace(config, options=config.options | OPTIONS.get(name, {}), augmentation=how)
        super().__init__(config, folder)
        self._changes = changes

    def build(self):
        model = super().build()
        for module in model.modules():
            if isinstance(module, Bottleneck) and "depthwise" in self._changes:
                _make_depthwise(module)
            if isinstance(module, PCNNConv) and "sharp" in self._changes:
                module.kernel_scale = 0.5
            if isinstance(module, PCNNConv) and "unweighted" in self._changes:
                module.extension = "uniform"
        return model

    def draw(self, shapes, chosen, random):
        batch = super().draw(shapes, chosen, random)
        return mixed(batch, len(self.config.classes), random) if "mixed" in self._changes else batch


def _make_depthwise(block):
    """Two filters for each channel of a bottleneck of the `narrow` preset."""
    narrow, width = block.conv.in_channels, block.squeeze.linear.in_features
    block.conv, block.norm = PCNNConv(narrow, 2 * narrow, groups=narrow, bias=False), RowNorm(2 * narrow)
    block.widen[1] = Pointwise(2 * narrow, width, relu=False)


def mixed(batch, classes, random):
    """Some shapes have up to half their points, around one of them, replaced by another's from about that place.

    The labels become each class's share of the points. This is PointCutMix-K (Zhang et al., 2022) without its matching
    of the two clouds, which is slow.
    """
    points, labels, cuts = batch.points.numpy(), batch.labels.numpy(), np.cumsum(batch.sizes)[:-1]
    result, shares = points.copy(), np.eye(classes, dtype=np.float32)[labels]
    sources, targets = np.split(points, cuts), np.split(result, cuts)
    for index in np.flatnonzero(random.random(len(labels)) < _MIXED_SHARE):
        own = targets[index]
        other = sources[index - 1][: len(own)]  # a neighbour in the batch has about as many points
        count, centre = int(random.uniform(0, 0.5) * len(other)), own[random.integers(len(own))]
        own[_nearest(own, centre, count)] = other[_nearest(other, centre, count)]
        shares[index, labels[index]] -= count / len(own)
        shares[index, labels[index - 1]] += count / len(own)
    return batch._replace(points=torch.from_numpy(result), labels=torch.from_numpy(shares))


def _nearest(points, centre, count):
    offsets = points - centre
    return np.einsum("ij,ij->i", offsets, offsets).argpartition(count)[:count]
