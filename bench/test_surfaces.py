"""`resample` beside scipy at equal error, and `denoise` and `curvatures` beside PyMeshLab."""

import functools
import importlib

import pytest
import torch
from scipy.interpolate import RBFInterpolator

import pcnn_triton as pcnn
from bench import inputs
from bench.curved_shapes import curved
from bench.surface_accuracy import relative, sampled, wave
from pcnn_triton.training.synthetic.surfaces import random_surface

_NEIGHBOURS = (4, 6, 8, 10, 12, 16, 20, 25, 30, 40, 50)


def ours(points, query):
    return pcnn.resample(wave(points), pcnn.Cloud(points, 2 * pcnn.suggest_sigma(points)), query)


def scipys(points, query, neighbours):
    fit = RBFInterpolator(points.numpy(), wave(points).numpy(), neighbors=neighbours)
    return torch.from_numpy(fit(query.numpy()))


@pytest.mark.parametrize("method", ["ours", "scipy"])
@pytest.mark.parametrize(("count", "ratio"), [(8000, 1), (8000, 10), (100_000, 10)])
def test_resample(measure, count, ratio, method):
    """scipy gets the most neighbours that still leave its error above ours, so it never does more than it must."""
    points, query = sampled("sphere", count, ratio)
    row = f"`resample`, {count:,} points and queries, {'even' if ratio == 1 else 'uneven'}"
    few = query[:4000]
    error = relative(ours(points, few), wave(few))
    if method == "ours":
        case = points.to(inputs.DEVICE), query.to(inputs.DEVICE)
        return measure("surfaces", row, "ours", lambda case: ours(*case), [case], error=error)
    errors = {neighbours: relative(scipys(points, few, neighbours), wave(few)) for neighbours in _NEIGHBOURS}
    neighbours = max((count for count in errors if errors[count] >= error), default=_NEIGHBOURS[0])
    notes = {"error": errors[neighbours], "neighbours": neighbours}
    return measure("surfaces", row, "the peer", lambda _: scipys(points, query, neighbours), is_warm=True, **notes)


@functools.cache
def noisy(name, count):
    """With noise of a third of the spacing. The machine has creases and thin parts, so `denoise` estimates normals."""
    if name == "torus":
        return curved(name, count).noisy(1.2 * count**-0.5)
    points = torch.tensor(random_surface(2, count, name).points).double()
    return (points + 0.8 * count**-0.5 * torch.randn(points.shape, generator=torch.Generator().manual_seed(0))).numpy()


@pytest.mark.parametrize("method", ["ours", "PyMeshLab"])
@pytest.mark.parametrize(("name", "count"), [("torus", 100_000), ("machine", 100_000)])
def test_denoise(measure, name, count, method):
    """PyMeshLab runs its faster method at its default scale."""
    function = pcnn.denoise
    if method != "ours":
        pytest.importorskip("pymeshlab")
        function = importlib.import_module("bench.meshlab_mls").project
    function(noisy(name, count)[:20_000])
    row = f"`denoise`, {count:,} points{', with creases' * (name == 'machine')}"
    measure("surfaces", row, "ours" if method == "ours" else "the peer", function, [noisy(name, count)], is_warm=True)


def test_denoise_at_scale(measure):
    pcnn.denoise(noisy("torus", 20_000))
    cases = [noisy("torus", 1_000_000)]
    measure("surfaces alone", "`denoise`, 1,000,000 points", "ours", pcnn.denoise, cases, is_warm=True)


@pytest.mark.parametrize("has_normals", [True, False])
def test_curvatures(measure, has_normals):
    normals = curved("torus", 100_000).normals if has_normals else None
    row = f"`curvatures`, 100,000 points, {'given' if has_normals else 'without'} normals"
    cases = [noisy("torus", 100_000)]
    measure("surfaces alone", row, "ours", lambda points: pcnn.curvatures(points, normals), cases)
