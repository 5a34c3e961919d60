"""Each sparse backend against the reference: the output and every gradient."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.backends import interface, search, torch_backend
from pcnn_triton.ops import convolve
from tests.support.compare import assert_matches_reference, convolution, error, evaluate, layer_inputs, shapes


@pytest.mark.parametrize(("c_in", "c_out"), [(4, 20), (20, 20), (33, 17), (17, 24), (20, 2)])
@pytest.mark.slow_interpreted
def test_dense_batch(backend, c_in, c_out):
    inputs = layer_inputs(shapes(2, 300), c_in, c_out, sigma=torch.tensor([0.05, 0.08]))
    assert_matches_reference(convolution(), {**inputs, "kernel_scale": 1.3}, backend)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("c_in", "c_out"), [(3, 6), (18, 5)])
def test_packed_batch_with_queries_and_free_offsets(backend, dims, c_in, c_out):
    inputs = layer_inputs(torch.rand(330, dims), c_in, c_out, torch.tensor([0.03, 0.1, 0.05]), taps=7)
    inputs |= {"query": torch.rand(150, dims), "offsets": 2 * torch.randn(7, dims), "kernel_scale": 0.7}
    function = convolution({"batch": torch.randint(3, (330,))}, query_ptr=torch.tensor([0, 11, 100, 150]))
    assert_matches_reference(function, inputs, backend)


@pytest.mark.parametrize("grid", [pcnn.Grid(1), pcnn.Grid(2, 1.5), pcnn.Grid(5, 1.0), pcnn.Grid((3, 1, 2))], ids=str)
@pytest.mark.parametrize("c_in", [2, 7])
@pytest.mark.slow_interpreted
def test_grid_sizes(backend, grid, c_in):
    inputs = layer_inputs(shapes(1, 90)[0], c_in, 4, taps=len(grid.offsets(3)))
    assert_matches_reference(convolution(offsets=grid), inputs, backend)


def test_uniform_and_given_weights(backend):
    inputs = layer_inputs(shapes(2, 100))
    assert_matches_reference(convolution(extension="uniform"), inputs, backend)
    assert_matches_reference(convolution(), {**inputs, "extension": torch.rand(2, 100)}, backend)


def test_weights_mean_what_the_formula_says():
    points, features, areas = torch.rand(30, 2).double(), torch.randn(30, 2).double(), torch.rand(30).double()
    weight, offsets = torch.randn(4, 2, 3).double(), torch.randn(4, 2).double()
    gaps = points[:, None] - points
    phi = torch.exp(-(gaps[:, None] - 0.2 * offsets[:, None]).square().sum(3) / (2 * 0.2**2 * (1 + 0.5**2)))
    density = torch.exp(-gaps.square().sum(2) / (2 * 0.2**2)).sum(1)
    cloud = pcnn.Cloud(points, 0.2, backend="reference")
    for extension, factor in [("density", 1 / density), ("uniform", torch.ones(30)), (areas, areas)]:
        expected = torch.einsum("qli,ic,lcm->qm", phi, features * factor[:, None], weight)
        assert (
            error(pcnn.conv(features, cloud, weight, offsets, kernel_scale=0.5, extension=extension), expected) < 1e-14
        )


@pytest.mark.parametrize(("c_in", "c_out"), [(1, 5), (18, 3)])
def test_float64_without_a_tolerance(backend, c_in, c_out):
    inputs = {**layer_inputs(shapes(2, 100), c_in, c_out), "kernel_scale": 1.0}
    assert_matches_reference(convolution({"tolerance": 0}), inputs, backend, torch.float64, limit=1e-11)


@pytest.mark.parametrize(("c_in", "c_out"), [(1, 3), (2, 1)])
@pytest.mark.slow_interpreted
def test_gradcheck(backend, c_in, c_out):
    inputs = layer_inputs(torch.rand(2, 6, 2), c_in, c_out, torch.tensor([0.2, 0.3]), taps=2)
    inputs |= {"query": torch.rand(2, 3, 2), "offsets": torch.randn(2, 2), "kernel_scale": torch.tensor(0.8)}

    def function(*values):
        return convolution({"tolerance": 0})(backend, **dict(zip(inputs, values, strict=True)))

    leaves = [value.double().requires_grad_() for value in inputs.values()]
    assert torch.autograd.gradcheck(function, leaves, fast_mode=backend == "triton")


@pytest.mark.parametrize(("c_in", "c_out"), [(2, 20), (6, 6), (20, 5)])
def test_results_do_not_depend_on_chunking(backend, monkeypatch, c_in, c_out):
    monkeypatch.setattr(interface.Pairs, "block_rows", lambda *_: 96)
    monkeypatch.setattr(convolve, "_KEPT_BYTES", 0)
    monkeypatch.setattr(torch_backend, "_TABLE_ENTRIES", 10_000)
    monkeypatch.setattr(search, "_FRONTIER", 20)
    inputs = layer_inputs(torch.rand(220, 3), c_in, c_out)
    assert_matches_reference(convolution({"ptr": torch.tensor([0, 37, 130, 220])}), inputs, backend)


@pytest.mark.parametrize("name", ["features", "weight", "points", "query", "sigma", "offsets", "kernel_scale"])
@pytest.mark.parametrize(("c_in", "c_out"), [(2, 5), (5, 2)])
@pytest.mark.slow_interpreted
def test_each_gradient_alone(backend, name, c_in, c_out):
    inputs = layer_inputs(torch.rand(40, 3), c_in, c_out, torch.tensor(0.2), taps=3)
    inputs |= {"query": torch.rand(20, 3), "offsets": torch.randn(3, 3), "kernel_scale": torch.tensor(1.0)}

    def function(backend, **leaf):
        return convolution()(backend, **{key: value.to(leaf[name].dtype) for key, value in inputs.items()} | leaf)

    assert_matches_reference(function, {name: inputs[name]}, backend)


@pytest.mark.parametrize(
    ("count", "c_in", "c_out"), [(701, 64, 96), (150, 300, 330), (333, 96, 40), (260, 70, 70), (90, 600, 20)]
)
def test_weights_larger_than_a_cache(numba_backend, count, c_in, c_out):
    assert_matches_reference(convolution(), layer_inputs(shapes(1, count), c_in, c_out), numba_backend)


def test_query_may_be_another_cloud(backend):
    inputs, query = layer_inputs(shapes(2, 60)), shapes(2, 25, seed=1)
    expected = convolution(query=query)(backend, **inputs)
    assert torch.equal(convolution(query=pcnn.Cloud(query, 99.0, backend=backend))(backend, **inputs), expected)


def test_a_looser_tolerance_drops_more():
    inputs = layer_inputs(shapes(1, 1000), sigma=0.03)
    exact = evaluate(convolution({"tolerance": 0}), inputs, "numba", torch.float64)["out"]
    loose, tight = (
        error(evaluate(convolution({"tolerance": tolerance}), inputs, "numba", torch.float64)["out"], exact)
        for tolerance in (1e-2, 1e-6)
    )
    assert 0 < tight < 1e-6 < loose < 1e-2
