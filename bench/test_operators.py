"""Everything else that users call, from one small cloud to a million points."""

import functools

import pytest
import torch

import pcnn_triton as pcnn
from bench import inputs
from tests.support.precision import matmul_precision

CHANNELS = 32


@functools.lru_cache(1)
def load(name):
    """Points, σ, and how they are batched."""
    if name in inputs.SCANS:
        points = inputs.scan(name)
        return points, pcnn.suggest_sigma(points), {}
    count, size = map(int, name.removesuffix(" packed").replace(",", "").split("×"))
    points = inputs.sphere(size) if size > 4096 else inputs.clouds(count, size)
    if "packed" not in name:
        return points, size**-0.5, {}
    # Uneven sizes, of three quarters the mean.
    sizes = torch.randint(size // 2, size + 1, (count,), generator=torch.Generator().manual_seed(0)).to(inputs.DEVICE)
    is_kept = torch.arange(size, device=inputs.DEVICE) < sizes[:, None]
    return points[is_kept], sizes.float().rsqrt(), {"batch": is_kept.nonzero()[:, 0]}


def operations(points, sigma, layout):
    """Each builds its `Cloud`, and those with features run backward too."""
    features, weight, _ = inputs.layer_tensors(points, CHANNELS, CHANNELS)
    layer = pcnn.nn.PCNNConv(CHANNELS, CHANNELS).to(inputs.DEVICE)
    offsets = pcnn.Grid().offsets(3, device=inputs.DEVICE) + 0.1 * torch.randn(27, 3, device=inputs.DEVICE)
    moving, learned = points.clone().requires_grad_(), offsets.clone().requires_grad_()

    def cloud(at=points):
        return pcnn.Cloud(at, sigma, **layout)

    def autocast():
        with torch.autocast(inputs.DEVICE.type, torch.bfloat16):
            return layer(features, cloud())

    @functools.cache
    def coarse():
        pooled, centres = pcnn.pool(features.detach(), cloud(), ratio=0.25)
        return pooled.requires_grad_(), centres

    return {
        "Cloud": cloud,
        "suggest_sigma": lambda: pcnn.suggest_sigma(points, **layout),
        "conv": lambda: pcnn.conv(features, cloud(), weight),
        "PCNNConv": lambda: layer(features, cloud()),
        "PCNNConv, autocast": autocast,
        "conv, gradient to points": lambda: pcnn.conv(features, cloud(moving), weight),
        "conv, free offsets": lambda: pcnn.conv(features, cloud(), weight, offsets),
        "conv, learned offsets": lambda: pcnn.conv(features, cloud(), weight, learned),
        "restrict": lambda: pcnn.restrict(pcnn.extend(features, cloud())),
        "gradient": lambda: pcnn.restrict(pcnn.extend(features, cloud()).gradient()),
        "interpolate, 1 channel": lambda: pcnn.restrict(pcnn.extend(features[..., :1], cloud(), "interpolate")),
        "farthest_points": lambda: pcnn.farthest_points(cloud(), ratio=0.25),
        "pool": lambda: pcnn.pool(features, cloud(), ratio=0.25)[0],
        "upsample": lambda: pcnn.upsample(*coarse(), cloud()),
    }


NAMES = list(operations(torch.zeros(1, 3, device=inputs.DEVICE), 1.0, {}))
CLOUDS = ["1×256", "32×1,024", "32×1,024 packed", "1×100,000", "1×1,000,000", *inputs.SCANS]


@pytest.mark.parametrize("operation", NAMES)
@pytest.mark.parametrize("name", CLOUDS)
def test_operator(measure, name, operation):
    if operation.startswith("interpolate") and name in inputs.SCANS[1:]:
        pytest.skip("minutes for each round")
    function = operations(*load(name))[operation]

    def run(_):
        out = function()
        if isinstance(out, torch.Tensor) and out.requires_grad:
            out.backward(out.detach())

    measure("operators", operation, name, run)


@pytest.mark.skipif(inputs.DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_forward_on_a_built_cloud(measure, precision):
    points, sigma, _ = load("1×1,000,000")
    cloud, (features, weight, _) = pcnn.Cloud(points, sigma), inputs.layer_tensors(points, CHANNELS, CHANNELS)
    run = torch.no_grad()(lambda _: pcnn.conv(features, cloud, weight))
    with matmul_precision(precision):
        measure("operators", f"conv, forward on a built Cloud, {precision}", "1×1,000,000", run)


@pytest.mark.parametrize("method", ["ours", "fpsample", "fpsample, buckets"])
@pytest.mark.parametrize(("count", "size"), [(32, 256), (32, 1024), (16, 2048), (4, 16_384), (1, 100_000)])
def test_farthest_points(measure, count, size, method):
    """A quarter of the points, from the raw array. Ours and the bucket method choose their own start."""
    cases = [inputs.clouds(count, size, seed) for seed in range(3)]
    if method == "ours":

        def run(points):
            return pcnn.farthest_points(pcnn.Cloud(points, size**-0.5), size // 4)

    else:
        fpsample, cases = pytest.importorskip("fpsample"), [points.cpu().numpy() for points in cases]
        if method == "fpsample":
            sample = functools.partial(fpsample.fps_sampling, n_samples=size // 4, start_idx=0)
            cloud = torch.from_numpy(cases[0][0]) + 1e-4 * torch.randn(size, 3)  # without ties
            assert sample(cloud.numpy())[:50].tolist() == pcnn.farthest_points(pcnn.Cloud(cloud, 0.1), 50, 0).tolist()
        else:
            height = 3 if size <= 2048 else 5 if size <= 30_000 else 7
            sample = functools.partial(fpsample.bucket_fps_kdline_sampling, n_samples=size // 4, h=height)

        def run(points):
            return [sample(cloud) for cloud in points]

    measure("farthest points", f"{count}×{size:,}", method, run, cases)
