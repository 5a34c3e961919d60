"""What the GPU path asks of the host, as far as that shows without a GPU."""

import contextlib

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pcnn_triton as pcnn
from tests.support.compare import error, shapes
from tests.support.networks import MODELS, RESIDUAL_MODELS, small_model
from tests.support.subprocesses import compiled_without_a_gpu, run_python


@pytest.mark.kernels
def test_a_training_step_is_short_and_never_waits_for_the_device():
    """It runs on meta tensors, which raise if anything reads their values."""
    (step,) = compiled_without_a_gpu("bench.launches", "pcnn train classify").values()
    assert 0 < step["Triton launches"] < step["torch operations"] <= 600 and step["float64 tensors"] == 0


@pytest.mark.parametrize("name", [*MODELS, *RESIDUAL_MODELS])
@pytest.mark.parametrize("training", [True, False])
def test_with_ptr_on_the_host_a_packed_model_knows_its_sizes(name, training):
    model = small_model(name, check=False).to("meta").train(training)
    out = model(torch.empty(90, 3, device="meta"), ptr=torch.tensor([0, 20, 20, 90]))
    assert out.shape[0] == (3 if "classifier" in name else 90)


class Reads(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        names = ("tolist", "item", "nonzero", "equal", "cpu", "numpy", "__bool__", "__int__", "__float__", "__index__")
        if getattr(function, "__name__", "") in names:
            self.count += 1
        return function(*args, **(kwargs or {}))


class Dtypes(TorchDispatchMode):
    """Under any dispatch mode the library calls its registered ops, which hide what a CPU's backend reads."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **(kwargs or {}))
        self.seen |= {leaf.dtype for leaf in tree_leaves(out) if isinstance(leaf, torch.Tensor)}
        return out


@pytest.mark.parametrize("name", [*MODELS, *RESIDUAL_MODELS])
@pytest.mark.parametrize("check", [True, False])
def test_a_dense_model_reads_values_once_at_most(name, check):
    model, points = small_model(name, check=check), shapes(3, 40)
    options = {"category": torch.tensor([0, 1, 2])} if "segmenter" in name else {}
    with Dtypes(), Reads() as reads:
        model(points, **options)
    assert reads.count == (1 if check else 0)


def test_float32_input_makes_no_float64_tensor(monkeypatch):
    """The torch backend, as it runs on a device such as Apple's, which has none."""
    monkeypatch.setattr("pcnn_triton.ops.dispatch.is_eager", lambda *_: True)
    monkeypatch.setattr("pcnn_triton.ops.operator.is_eager", lambda *_: True)
    points = shapes(2, 100).requires_grad_()
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda self: False))
    with Dtypes() as dtypes:
        for layout in ({}, {"batch": torch.arange(200) % 3}):
            cloud = pcnn.Cloud(points.flatten(0, 1) if layout else points, 0.1, backend="torch", **layout)
            pooled, coarse = pcnn.pool(cloud.points, cloud, 30)
            pcnn.conv(pooled, coarse, torch.rand(27, 3, 2), extension="interpolate").sum().backward()
    assert torch.complex64 in dtypes.seen and not dtypes.seen & {torch.float64, torch.complex128}


def test_eager_code_never_imports_the_compiler():
    script = """
import sys, torch, pcnn_triton as pcnn
points = torch.rand(2, 300, 3)
pcnn.models.ResidualSegmenter(3)(points * pcnn.suggest_sigma(points)[0]).sum().backward()
assert not {"torch._dynamo", "sympy", "triton"} & set(sys.modules)
"""
    run_python("-c", script)


@pytest.mark.parametrize(("c_in", "c_out"), [(2, 5), (5, 2)])
def test_results_may_be_changed_in_place(backend, c_in, c_out):
    cloud, weight = pcnn.Cloud(torch.rand(30, 3), 0.2, backend=backend), torch.randn(27, c_in, c_out)
    features = torch.randn(30, c_in, requires_grad=True)

    def gradient(relu):
        outs = pcnn.conv(features, cloud, weight), pcnn.upsample(features, cloud, cloud)
        return torch.autograd.grad(sum(relu(out).sum() for out in outs), features)[0]

    assert error(gradient(torch.relu_), gradient(torch.relu)) == 0


def test_batched_gradients():
    cloud, weight = pcnn.Cloud(torch.rand(10, 3), 0.3), torch.randn(27, 2, 3)

    def jacobian(**options):
        return torch.autograd.functional.jacobian(lambda f: pcnn.conv(f, cloud, weight), torch.ones(10, 2), **options)

    assert error(jacobian(vectorize=True), jacobian()) < 1e-6


def test_gradients_that_torch_knows_to_be_zero(backend):
    """They come without memory."""
    cloud, weight = pcnn.Cloud(torch.rand(30, 3), 0.2, backend=backend), torch.randn(27, 2, 3, requires_grad=True)
    pcnn.conv(torch.rand(30, 2), cloud, weight).sgn().sum().backward()
    assert not weight.grad.any()


def test_lazily_negated_offsets(backend):
    cloud, offsets = pcnn.Cloud(torch.rand(30, 3), 0.2, backend=backend), torch.randn(2, 3)
    features, weight = torch.rand(30, 2), torch.randn(2, 2, 3)
    assert torch.equal(*(pcnn.conv(features, cloud, weight, given) for given in (offsets, torch._neg_view(-offsets))))


@pytest.mark.parametrize("use", ["fake", "transform"])
def test_a_cloud_keeps_nothing_from_a_fake_or_transformed_call(use):
    points, features, weight = torch.rand(30, 3), torch.rand(30, 2), torch.randn(27, 2, 3)
    cloud = pcnn.Cloud(points, 0.2)
    if use == "fake":
        with FakeTensorMode(allow_non_fake_inputs=True):
            pcnn.conv(features, cloud, weight)
    else:
        with contextlib.suppress(RuntimeError):
            torch.func.grad(lambda values: pcnn.conv(values, cloud, weight).sum())(features)
    assert torch.equal(pcnn.conv(features, cloud, weight), pcnn.conv(features, pcnn.Cloud(points, 0.2), weight))
