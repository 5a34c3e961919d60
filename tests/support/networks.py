"""Small versions of the networks, and a module that builds its own `Cloud`."""

import torch

import pcnn_triton as pcnn
from pcnn_triton.models import Classifier, NormalEstimator, PointNet, ResidualClassifier, ResidualSegmenter, Segmenter

MODELS = ("classifier", "segmenter", "normals")
RESIDUAL_MODELS = ("residual classifier", "residual segmenter")
EVERY_NETWORK = ("layers", *MODELS, *RESIDUAL_MODELS, "scene")


def small_model(name, **options):
    if name == "classifier":
        return Classifier(5, levels=(12,), widths=(6, 8), head_widths=(8,), dropout=0, **options)
    if name == "segmenter":
        return Segmenter(4, 3, levels=(0.25, 4), widths=(6, 8), dropout=0, **options)
    if name == "residual classifier":
        return ResidualClassifier(5, levels=(12, 0.5), widths=(8, 8), depths=(1, 0), summaries=2, dropout=0, **options)
    if name == "residual segmenter":
        return ResidualSegmenter(4, 3, levels=(0.25,), widths=(8,), depths=(0,), dropout=0, **options)
    if name == "pointnet classifier":
        return PointNet(5, dropout=0, **options)
    return NormalEstimator(levels=(12,), widths=(6,), **options)


class Layers(torch.nn.Module):
    """Every module, and every operator on fields."""

    def __init__(self, backend="auto"):
        super().__init__()
        self.backend = backend
        self.first = pcnn.nn.PCNNConv(3, 6, learn_offsets=True, learn_kernel_scale=True)
        self.pool, self.upsample = pcnn.nn.VoronoiPool(ratio=0.3, reduce="mean"), pcnn.nn.Upsample()
        self.second = pcnn.nn.PCNNConv(6, 2, extension="interpolate", ridge=0.1)

    def forward(self, points, batch=None, *, ptr=None, batch_size=None, start=None):
        sigma = points.new_full((), points.shape[-2]).rsqrt()
        fine = pcnn.Cloud(points, sigma, batch=batch, ptr=ptr, batch_size=batch_size, backend=self.backend)
        pooled, coarse = self.pool(self.first(points.to(self.first.weight.dtype), fine).tanh(), fine, start)
        field = pcnn.extend(self.upsample(self.second(pooled, coarse), coarse, fine), fine)
        return pcnn.restrict(field.gradient()).sum(-1) + pcnn.restrict(field.laplacian()) * sigma


class Scene(pcnn.models.SceneSegmenter):
    """With the other networks' arguments, and after it `VoxelPool` and a grouped, transposed convolution."""

    def __init__(self, **options):
        super().__init__(4, 0.3, widths=(6, 8), depths=(0, 1), up_depths=(0,), **{"tolerance": 1e-6} | options)
        self.pool, self.spread = pcnn.nn.VoxelPool(0.5, "max"), pcnn.nn.PCNNConv(4, 4, groups=2)

    def forward(self, points, batch=None, *, ptr=None, batch_size=None, features=None, start=None):
        out = super().forward(points, batch, ptr=ptr, batch_size=batch_size, features=features)
        settings = {"backend": self.backend, "tolerance": self.tolerance}
        fine = pcnn.Cloud(points, 0.1, batch=batch, ptr=ptr, batch_size=batch_size, **settings)
        pooled, coarse, cells = self.pool(out, fine)
        return out + pooled[cells] + self.spread(pooled, coarse, fine)


def network(name, **options):
    if name == "scene":
        return Scene(**options)
    return Layers(**options) if name == "layers" else small_model(name, **options)
