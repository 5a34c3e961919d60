"""Bad arguments get an error that names the argument and what was expected."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.models import Classifier, ResidualClassifier, Segmenter

POINTS, FEATURES, WEIGHT = torch.rand(6, 3), torch.rand(6, 2), torch.rand(27, 2, 4)
BATCH = torch.tensor([0, 0, 0, 1, 1, 1])


def cloud(points=POINTS, sigma=0.1, **options):
    return pcnn.Cloud(points, sigma, **options)


def conv(features=FEATURES, on=None, weight=WEIGHT, **options):
    return pcnn.conv(features, cloud() if on is None else on, weight, **options)


def spoiled(value):
    return POINTS.index_put((torch.tensor(4), torch.tensor(1)), torch.tensor(value))


CASES = {
    r"points must be a floating-point tensor, but got a ndarray": lambda: cloud(POINTS.numpy()),
    r"points must be a floating-point tensor, but got a int64": lambda: cloud(POINTS.long()),
    r"points must have shape .* D = 2 or 3, but got \[3, 6\]": lambda: cloud(POINTS.T),
    r"points must be finite, but points\[4\] is .*nan": lambda: cloud(spoiled(torch.nan)),
    r"points must be finite, but points\[1, 1\] is .*inf": lambda: cloud(spoiled(torch.inf).view(2, 3, 3)),
    r"points holds 4,294,967,296 points, and the limit": lambda: cloud(POINTS[:1].expand(2**32, 3)),
    r"sigma must be finite and above 0, but got 0": lambda: cloud(sigma=0),
    r"sigma must be finite and above 0, but got -1": lambda: cloud(sigma=torch.tensor([1, -1.0]), batch=BATCH),
    r"sigma must be finite and above 0, but got nan": lambda: cloud(sigma=torch.tensor(torch.nan)),
    r"sigma must be a number, but got None": lambda: cloud(sigma=None),
    r"sigma must be a scalar or have shape \[2\], but got \[6\]": lambda: cloud(sigma=torch.ones(6), batch=BATCH),
    r"batch must have one entry per point, 6, but has 5": lambda: cloud(batch=BATCH[1:]),
    r"batch must be a 1-D int64 or int32 tensor": lambda: cloud(batch=BATCH.float()),
    r"batch must be at least 0, but holds -1": lambda: cloud(batch=BATCH - 1),
    r"batch must be below the number of clouds, 1, but holds 1": lambda: cloud(batch=BATCH, batch_size=1),
    r"with batch or ptr, points must have shape \[P,D\]": lambda: cloud(POINTS[None], batch=BATCH),
    r"ptr must rise from 0 to the number of points, 6": lambda: cloud(ptr=torch.tensor([0, 4, 2, 6])),
    r"batch and ptr describe different": lambda: cloud(batch=BATCH, ptr=torch.tensor([0, 2, 6])),
    r"points must hold 3 clouds, but got a single cloud": lambda: cloud(batch_size=3),
    r"backend must be one of 'auto', .* but got 'cuda'": lambda: cloud(backend="cuda"),
    r"tolerance .* must be below 1": lambda: cloud(tolerance=1.0),
    r"cloud must be a Cloud": lambda: conv(on=POINTS),
    r"features must have shape \[6, C\] .* but got \[5, 2\]": lambda: conv(FEATURES[1:]),
    r"features must be on the points' device, cpu, but is on meta": lambda: conv(FEATURES.to("meta")),
    r"weight must have shape .* \[27, 2, C_out\] .* but got \[27, 4, 2\]": lambda: conv(weight=WEIGHT.mT),
    r"weight must have the features' dtype, torch.float32, but has torch.float64": lambda: conv(weight=WEIGHT.double()),
    r"offsets must be a Grid or an \[L,D\] tensor, but got 3": lambda: conv(offsets=3),
    r"offsets must have shape \[L, 3\]": lambda: conv(offsets=torch.rand(27, 2)),
    r"kernel_scale must be finite and at least 0, but got -1": lambda: conv(kernel_scale=-1),
    r"kernel_scale must be a scalar": lambda: conv(kernel_scale=torch.ones(2)),
    r"extension must be one of 'density', .* but got 'area'": lambda: conv(extension="area"),
    r"extension must have one weight per point, \[6\]": lambda: conv(extension=torch.ones(5)),
    r"ridge must be finite and above 0": lambda: conv(extension="interpolate", ridge=0),
    r"query must have D = 3": lambda: conv(query=torch.rand(4, 2)),
    r"query must be finite": lambda: conv(query=spoiled(torch.nan)),
    r"query must match the cloud, a single cloud, but got a dense batch of 2": lambda: conv(query=torch.rand(2, 4, 3)),
    r"a tensor query needs query_batch or query_ptr": lambda: conv(on=cloud(batch=BATCH), query=POINTS),
    r"query_batch must be below the number of clouds, 2": lambda: conv(
        on=cloud(batch=BATCH), query=POINTS, query_batch=2 * BATCH
    ),
    r"field must be a Field": lambda: pcnn.restrict(FEATURES, POINTS),
    r"size must be at least 1, but got 0": lambda: pcnn.Grid(0),
    r"size must have one entry for each of the points' 3 axes": lambda: conv(offsets=pcnn.Grid((3, 9))),
    r"give either count or ratio": lambda: pcnn.pool(FEATURES, cloud()),
    r"count must be an integer, but got 0.5": lambda: pcnn.pool(FEATURES, cloud(), 0.5),
    r"ratio must be at most 1": lambda: pcnn.nn.VoronoiPool(ratio=2.0),
    r"reduce must be one of 'max', 'mean'": lambda: pcnn.pool(FEATURES, cloud(), 2, reduce="sum"),
    r"start must be below the number of points, 6": lambda: pcnn.farthest_points(cloud(), 2, 6),
    r"start must name a point of each cloud, but 3 is not in cloud 0": lambda: pcnn.farthest_points(
        cloud(batch=BATCH), 2, 3
    ),
    r"but 1 is not in cloud 1": lambda: pcnn.farthest_points(cloud(batch=BATCH), 2, torch.tensor([0, 1])),
    r"at least two distinct points": lambda: pcnn.suggest_sigma(torch.ones(5, 3)),
    r"normals must have the points' shape": lambda: pcnn.mean_curvature(cloud(), FEATURES),
    r"features must have 3 channels": lambda: pcnn.nn.PCNNConv(3, 4)(FEATURES, cloud()),
    r"cloud has 3-D points, but this layer was built with dim=2": lambda: pcnn.nn.PCNNConv(2, 4, dim=2)(
        FEATURES, cloud()
    ),
    r"widths must have one more entry than levels": lambda: Classifier(3, widths=(8, 8)),
    r"summaries must be at most the number of levels, 3": lambda: ResidualClassifier(3, summaries=4),
    r"skipping must be at least 0 and below 1, but got 1": lambda: ResidualClassifier(3, skipping=1),
    r"convolution must be .*narrow.*thin": lambda: ResidualClassifier(3, convolution="thin"),
    r"features has 2 channels, but this model has extra_features=0": lambda: Segmenter(3)(POINTS, features=FEATURES),
    r"category must be from 0 to 15, but holds 16": lambda: Segmenter(3)(POINTS, category=torch.tensor([16])),
    r"points must be finite, but points\[4\]": lambda: Segmenter(3)(spoiled(torch.nan)),
}


@pytest.mark.parametrize("message", CASES)
def test_the_error_names_the_cause(message):
    with pytest.raises((TypeError, ValueError), match=message):
        CASES[message]()
