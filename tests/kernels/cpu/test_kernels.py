"""What is particular to the Numba kernels: vector widths, threads, forks and the cache."""

import functools
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import pcnn_triton as pcnn
from pcnn_triton.backends import interface, tiling
from pcnn_triton_kernels.cpu import launch, search, simd
from tests.support.compare import assert_matches_reference, convolution, error, evaluate, layer_inputs, shapes
from tests.support.subprocesses import run_python


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 8, 15, 16, 24, 31, 48, 63, 64, 127])
def test_every_width_of_tile(numba_backend, channels):
    points = torch.rand(131, 3)
    for c_in, c_out in [(channels, channels), (channels, 2 * channels + 1), (channels + 3, channels)]:
        assert_matches_reference(convolution(), layer_inputs(points, c_in, c_out), numba_backend)


@pytest.mark.parametrize("grid", [pcnn.Grid(3, 0.1), pcnn.Grid(3, 2.4), pcnn.Grid(3, 3.0), pcnn.Grid(3, 30.0)], ids=str)
@pytest.mark.parametrize("tolerance", [0, 1e-6])
def test_every_spacing_of_three_taps(numba_backend, grid, tolerance):
    inputs = layer_inputs(torch.rand(400, 3) * torch.tensor([4, 0.3, 0.3]), sigma=0.05)
    assert_matches_reference(convolution({"tolerance": tolerance}, offsets=grid), inputs, numba_backend)


@pytest.mark.parametrize(("c_in", "c_out"), [(1, 1), (3, 20), (20, 5)])
def test_more_neighbours_than_a_buffer_holds(numba_backend, c_in, c_out):
    inputs = layer_inputs(torch.rand(4000, 3) / 5, c_in, c_out) | {"query": torch.rand(30, 3) / 5}
    assert_matches_reference(convolution(extension="uniform"), inputs, numba_backend)


@pytest.mark.parametrize(("c_in", "c_out"), [(4, 20), (16, 16), (70, 70), (30, 9)])
@pytest.mark.parametrize("clouds", [1, 50])
def test_the_bits_do_not_depend_on_the_threads(numba_backend, threads, monkeypatch, clouds, c_in, c_out):
    monkeypatch.setattr(interface.Pairs, "block_rows", lambda *_: 2048)
    inputs = layer_inputs(shapes(clouds, 5000 // clouds), c_in, c_out, sigma=(5000 / clouds) ** -0.5)
    fixed = {name: inputs.pop(name) for name in ("points", "sigma")}
    results = []
    for count in (1, 2, 7):
        threads(count)
        results.append(evaluate(functools.partial(convolution(), **fixed), inputs, numba_backend, torch.float32))
    assert all(torch.equal(result[name], results[0][name]) for result in results for name in result)


def test_geometry_gradients_shared_among_threads(numba_backend, threads):
    threads(5)
    inputs = layer_inputs(torch.rand(1300, 2), 6, 4, sigma=0.01) | {"query": torch.rand(1100, 2)}
    assert_matches_reference(convolution(), inputs, numba_backend)


def test_several_threads_may_call_at_once(threads):
    threads(2)
    cases = [layer_inputs(shapes(1, 2000, seed), 8, 12, sigma=0.02) for seed in range(4)] * 3

    def run(inputs):
        return evaluate(convolution(), inputs, "numba", torch.float32)["features"]

    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(run, cases), map(run, cases)))


def test_python_threads_stand_in_for_openmp(threads, monkeypatch):
    threads(3)
    inputs = layer_inputs(shapes(1, 3000), 8, 4, sigma=0.02)
    expected = convolution()("numba", **inputs)
    monkeypatch.setattr(launch, "_openmp", lambda: None)
    assert torch.equal(convolution()("numba", **inputs), expected)


@pytest.mark.skipif(platform.system() != "Linux", reason="forks")
def test_a_child_forked_after_a_parallel_sum_can_use_threads_too():
    script = """
import multiprocessing, torch, pcnn_triton as pcnn
torch.set_num_threads(2)
points = torch.rand(3000, 3)
def centres(_=None):
    return pcnn.farthest_points(pcnn.Cloud(points.view(3, -1, 3), 0.05), 20, 0).tolist()
expected = centres()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(centres, [0]).get(120) == [expected]
"""
    run_python("-c", script)


def test_the_cache_is_used_and_may_be_damaged_or_unwritable(tmp_path, monkeypatch):
    script = """
import logging, pathlib, sys, numba, torch
from pcnn_triton_kernels.cpu import launch, products
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
def run(label):
    launch._compile.cache_clear(), launch._announce.cache_clear()
    print(label)
    assert torch.equal(products.pack(torch.arange(6.0).view(1, 2, 3), True).data, torch.arange(6.0))
run("cold")
run("warm")
for file in pathlib.Path(numba.config.CACHE_DIR).rglob("*.nbc"):
    file.write_bytes(b"damaged")
run("damaged")
run("repairing")
run("repaired")
launch._build_identity = lambda: "other sources"
run("stale")
def refuse(*_):
    raise PermissionError
launch._build_identity, numba.core.caching._CacheLocator.ensure_cache_path = lambda: "more sources", refuse
run("unwritable")
"""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    words = [line.split()[0] for line in run_python("-c", script).stdout.splitlines()]
    compiled = [label for label, following in zip(words, [*words[1:], ""], strict=True) if following == "Compiling"]
    assert compiled == ["cold", "damaged", "repairing", "stale", "unwritable"]


def test_at_the_avx2_width(monkeypatch):
    """Where that is the host's own, this takes the path for processors with neither AVX-512 nor AVX2 instead."""
    monkeypatch.setenv("NUMBA_CPU_NAME", "haswell" if simd.HAS_AVX512 else "generic")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx2,+fma" if simd.HAS_AVX512 else "")
    chosen = "every_ or buffer_holds or shared_among or spacing_is or leaves_are"
    assert " passed" in run_python("-m", "pytest", "-q", __file__, "-k", chosen, "-p", "no:cacheprovider").stdout


@pytest.mark.parametrize("sizes", [[4096], [1, 0, 700, 33, 5000], [100] * 41])
@pytest.mark.parametrize("steps", [3, 10**6], ids=["lattice", "generic"])
def test_leaves_are_kd_cells_within_their_boxes(numba_backend, threads, sizes, steps):
    threads(3)
    batch = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    points = torch.randint(steps, (sum(sizes), 3)) / steps
    order, cloud, _, coords, boxes = pcnn.Cloud(points, 0.1, batch=batch, backend=numba_backend).tiling
    assert torch.equal(order.sort().values, torch.arange(len(points))) and torch.equal(batch[order], cloud)
    assert torch.equal(coords[:, : len(points)].T, points[order])
    leaves = torch.cat([coords, -coords]).unflatten(1, (-1, tiling.LEAF))
    assert torch.equal(boxes[:, : leaves.shape[1]], leaves.amin(2))
    for first in range(0, len(points) - 63, 64):
        below, above = coords[:, first : first + 64].chunk(2, 1)
        assert cloud[first] != cloud[first + 63] or (below.amax(1) <= above.amin(1)).any()


@pytest.mark.parametrize("count", [2, 7, 300, 5000])
@pytest.mark.parametrize("extent", [(1, 1, 1), (0, 1, 1), (0, 0, 1), (1, 1)])
def test_the_spacing_is_the_median_of_evenly_spread_probes(numba_backend, count, extent):
    points = torch.randint(-40, 40, (count, len(extent))) * torch.tensor(extent) / 7
    distinct = np.unique(points.double().numpy(), axis=0)
    k = min(len(distinct) - 1, 8)
    distances = np.sort(KDTree(distinct).query(distinct[:: len(distinct) // 1024 + 1], k + 1)[0][:, k])
    expected = distances[len(distances) // 2] * (np.pi / 4 / k) ** 0.5
    assert error(pcnn.suggest_sigma(points), torch.tensor(expected)) < 1e-6


def test_the_kernels_and_the_tiling_agree_on_the_tree():
    assert (search.LEAF, search.FAN_OUT) == (tiling.LEAF, tiling.FAN_OUT)
