"""The kernels with the tiles that GPUs get, and the tiling that they walk."""

import pytest
import torch

import pcnn_triton as pcnn
from bench import work
from pcnn_triton.backends import tiling
from tests.support.compare import assert_matches_reference, convolution, layer_inputs, shapes

pytestmark = pytest.mark.kernels
interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="looks inside the interpreter")


@interpreted
@pytest.mark.parametrize(
    ("family", "c_in", "c_out"), [("hopper", 4, 9), ("hopper", 80, 64), ("nvidia", 6, 5), ("amd", 2, 2)]
)
def test_each_familys_tiles(triton_backend, monkeypatch, family, c_in, c_out):
    monkeypatch.setattr("pcnn_triton_kernels.runtime.family", lambda: family)
    monkeypatch.setattr("pcnn_triton_kernels.tiles._FULL_GPU", 3)
    inputs = layer_inputs(torch.rand(90, 2) * torch.tensor([6, 1]), c_in, c_out)
    assert_matches_reference(convolution({"ptr": torch.tensor([0, 70, 90])}), inputs, triton_backend)


@pytest.mark.parametrize("channels", [2, 20])
def test_far_tiles_are_never_read(triton_backend, channels):
    """A NaN times a zero Gaussian would still be NaN."""
    points = torch.rand(1024, 3) + 50 * (torch.arange(1024) % 2)[:, None]
    inputs = layer_inputs(points, channels, channels)
    inputs["features"][1::2] = torch.nan
    assert convolution(query=points[:20:2])(triton_backend, **inputs).isfinite().all()


@interpreted
def test_tiles_are_skipped_as_the_benchmarks_count_them(triton_backend, monkeypatch):
    from pcnn_triton_kernels import gaussian_sum, runtime, traversal

    calls = {"visits": 0, "box tests": 0}

    def counting(module, name, key):
        function = getattr(module, name)

        def counted(*arguments):
            calls[key] += 1
            return function(*arguments)

        monkeypatch.setattr(module, name, counted)

    counting(gaussian_sum, "_add_columns", "visits")
    counting(traversal, "_near_siblings", "box tests")
    monkeypatch.setattr(runtime, "family", lambda: "hopper")
    points = shapes(1, 3000)
    cloud, query = (
        pcnn.Cloud(x, 0.015, backend=triton_backend) for x in (points, points[:, points[0, :, 0] > 0.4][:, :120])
    )
    pcnn.conv(torch.rand(1, 3000, 16), cloud, torch.rand(27, 16, 16), query=query, extension="uniform")
    counts = work.count_pairs(cloud, query, rows=48)
    assert (calls["visits"] * 48 * 16, calls["box tests"] * 32) == (counts.evaluated, counts.box_tests)
    assert 0 < counts.needed < counts.evaluated < 120 * 27 * 3000 / 4


@pytest.mark.parametrize("count", [40_000, 1_100_000])
def test_deep_trees(triton_backend, count):
    """The k-d order comes from another backend here: the interpreter would take minutes over it."""
    points, features, weight = shapes(1, count)[0], torch.rand(count, 5), torch.rand(27, 5, 5)
    cloud, query = pcnn.Cloud(points, count**-0.5, backend="numba" if points.is_cpu else "torch"), points[:1]
    expected = pcnn.conv(features, cloud, weight, query=query, extension="uniform")
    cloud.backend = triton_backend
    assert torch.allclose(pcnn.conv(features, cloud, weight, query=query, extension="uniform"), expected, rtol=1e-5)


@pytest.mark.parametrize("layout", ["single", "dense", "packed"])
def test_the_sorting_kernel_makes_the_same_cells_as_torch(triton_backend, monkeypatch, layout):
    monkeypatch.setattr("pcnn_triton.backends.triton_backend._SLABS", 2)
    points = torch.rand(3, 700, 3).double()
    points, batch = (points, None) if layout == "dense" else (points.flatten(0, 1), None)
    batch = torch.randint(3, (2100,)) if layout == "packed" else None
    ours, torchs = (pcnn.Cloud(points, 0.1, batch=batch, backend=name).tiling for name in (triton_backend, "torch"))
    assert torch.equal(ours.coords[:, :2100].T, points.view(-1, 3)[ours.order])
    assert torch.equal(ours.order.view(-1, 4).sort().values, torchs.order.view(-1, 4).sort().values)
    assert torch.equal(ours.boxes, torchs.boxes)


def test_the_kernels_and_the_tiling_agree_on_the_tree():
    from pcnn_triton_kernels import traversal

    assert (traversal.LEAF.value, traversal.FAN_OUT.value) == (tiling.LEAF, tiling.FAN_OUT)


@pytest.mark.parametrize("c_in", [3, 20])
def test_programs_that_share_out_the_taps(triton_backend, monkeypatch, c_in):
    monkeypatch.setattr("pcnn_triton_kernels.tiles.tap_parts", lambda taps, programs: min(taps, 4))
    assert_matches_reference(convolution(), layer_inputs(torch.rand(2, 30, 2), c_in, 23 - c_in), triton_backend)


@pytest.mark.parametrize("programs", [1, 128, 469, 512, 999, 1000, 10**6])
def test_the_transposed_sum_fills_a_gpu_where_its_taps_allow(monkeypatch, programs):
    from pcnn_triton_kernels import runtime, tiles

    monkeypatch.setattr(runtime, "family", lambda: "hopper")
    parts = tiles.tap_parts(27, programs)
    assert min(1000, 27 * programs) <= parts * programs and (parts == 1) == (programs >= 1000)


@interpreted
def test_farthest_points_take_the_steps_that_the_benchmarks_count(triton_backend, monkeypatch):
    from bench import sampling_steps
    from pcnn_triton_kernels import farthest_points

    steps, absorb = [], farthest_points._absorb
    monkeypatch.setattr(farthest_points, "_absorb", lambda *arguments: steps.append(1) or absorb(*arguments))
    for name, value in {"RESIDENT_POINTS": 0, "_STEP": 32, "_FEWEST_TILES": 2, "_MOST_TILE_BYTES": 32}.items():
        monkeypatch.setattr(farthest_points, name, value)
    points = torch.rand(500, 3)
    pcnn.farthest_points(pcnn.Cloud(points, 0.1, backend=triton_backend), 25, 0)
    assert 25 + len(steps) == sampling_steps.count_steps(points, 25) < 25 * 16


@interpreted
def test_no_integer_overflows_when_only_the_last_box_is_near(triton_backend, monkeypatch):
    """As under TRITON_DEBUG=1."""
    from tests.support import interpreter

    checked = interpreter.options(sanitize_overflow=True, debug=True)
    monkeypatch.setattr("triton.runtime.interpreter.interpreter_builder.options", checked)
    points = torch.arange(512.0)[:, None].expand(-1, 2)
    inputs = layer_inputs(points, 5, 5, sigma=0.5)
    assert_matches_reference(convolution(query=points[-2:], extension="uniform"), inputs, triton_backend)


@pytest.mark.parametrize("sizes", [[5000], [2100, 30, 2900]])
def test_slabs_cost_about_as_many_pairs_as_halves(triton_backend, sizes):
    points, ptr = shapes(1, sum(sizes))[0], torch.tensor([0, *sizes], device="cpu").cumsum(0)
    ours, torchs = (pcnn.Cloud(points, 0.015, ptr=ptr, backend=name) for name in (triton_backend, "torch"))
    assert torch.equal(ours.layout.batch[ours.tiling.order], ours.tiling.cloud)
    assert torch.equal(ours.tiling.coords[:, : len(points)].T, points[ours.tiling.order])
    with torch.device("cpu"):
        evaluated = [work.count_pairs(cloud, cloud, rows=128).evaluated for cloud in (ours, torchs)]
    assert evaluated[0] < 1.1 * evaluated[1]
