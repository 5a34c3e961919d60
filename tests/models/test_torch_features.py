"""What training code expects of any PyTorch layer."""

import copy
import functools
import pickle
import subprocess
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import pcnn_triton as pcnn
from tests.support.compare import ROOT, assert_matches_reference, convolution, error, layer_inputs, shapes
from tests.support.geometric import import_geometric
from tests.support.networks import EVERY_NETWORK, network

each_network = pytest.mark.parametrize("name", EVERY_NETWORK)


@pytest.mark.parametrize(("c_in", "c_out"), [(2, 3), (3, 2)])
def test_a_gradient_penalty(backend, c_in, c_out):
    def penalty(backend, **inputs):
        out = convolution()(backend, **inputs)
        slopes = torch.autograd.grad(out.tanh().sum(), list(inputs.values()), create_graph=True)
        return torch.cat([slope.flatten() for slope in slopes])

    inputs = layer_inputs(torch.rand(20, 2), c_in, c_out, sigma=0.2, taps=2)
    inputs |= {"offsets": torch.randn(2, 2), "query": torch.rand(9, 2), "kernel_scale": 1.0}
    assert_matches_reference(penalty, inputs, backend, limit=2e-5)


@each_network
def test_double_backward_through_networks(name):
    def run(backend):
        torch.manual_seed(0)
        model, points = network(name, backend=backend).double(), shapes(3, 20).double().requires_grad_()
        (slope,) = torch.autograd.grad(model(points, start=0).sin().sum(), points, create_graph=True)
        second = torch.autograd.grad(slope.square().sum(), [points, *model.parameters()])
        return torch.cat([part.flatten() for part in second])

    assert error(run("numba"), run("reference")) < 1e-4


def test_double_backward_is_not_dense():
    query = shapes(1, 30_000)[0].requires_grad_()  # 2.4e10 Gaussians if it were
    layer, cloud = pcnn.nn.PCNNConv(1, 1), pcnn.Cloud(query.detach(), 0.003)
    (slope,) = torch.autograd.grad(layer(torch.ones(30_000, 1), cloud, query).sum(), query, create_graph=True)
    slope.square().sum().backward()
    assert layer.weight.grad.all() and query.grad.any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["features", "points", "weight", "sigma"])
@pytest.mark.parametrize("transform", ["grad", "jvp", "jvp of vmap", "vmap", "dual"])
def test_function_transforms_are_right_or_raise(transform, name):
    inputs = layer_inputs(torch.rand(10, 3), sigma=torch.tensor(0.3))
    value = inputs[name]

    def function(value, backend="auto"):
        return convolution({"check": False})(backend, **inputs | {name: value}).sum()

    def dual():
        with torch.autograd.forward_ad.dual_level():
            return torch.autograd.forward_ad.unpack_dual(
                function(torch.autograd.forward_ad.make_dual(value, value))
            ).tangent

    slope = torch.autograd.functional.jacobian(lambda value: function(value, "reference"), value)
    run, expected = {
        "grad": (lambda: torch.func.grad(function)(value), slope),
        "jvp": (lambda: torch.func.jvp(function, (value,), (value,))[1], (slope * value).sum()),
        "jvp of vmap": (
            lambda: torch.func.jvp(torch.vmap(function), (value[None],), (value[None],))[1][0],
            (slope * value).sum(),
        ),
        "vmap": (lambda: torch.vmap(function)(torch.stack([value, 2 * value]))[1], function(2 * value)),
        "dual": (dual, (slope * value).sum()),
    }[transform]
    try:
        actual = run()
    except RuntimeError:
        return
    assert error(actual, expected) < 1e-4


@each_network
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(name, reentrant):
    def run(wrap):
        torch.manual_seed(0)
        model, points = network(name), shapes(3, 40).requires_grad_()
        wrap(model, points).sin().sum().backward()
        return torch.cat([tensor.grad.flatten() for tensor in (points, *model.parameters())])

    assert (
        error(run(lambda model, x: checkpoint(model, x, use_reentrant=reentrant)), run(lambda model, x: model(x)))
        < 1e-6
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_a_layer_on_a_shared_cloud(backend, reentrant):
    def run(wrap):
        torch.manual_seed(0)
        layer, features, points = pcnn.nn.PCNNConv(2, 3), *(torch.rand(30, n, requires_grad=True) for n in (2, 3))
        wrap(layer, features, pcnn.Cloud(points, 0.2, backend=backend)).sum().backward()
        return features.grad, points.grad, layer.weight.grad

    saved = run(lambda *arguments: checkpoint(*arguments, use_reentrant=reentrant))
    assert max(map(error, saved, run(lambda layer, *arguments: layer(*arguments)))) < 1e-6


@each_network
def test_saving_copying_and_inference_mode(name, tmp_path):
    model, points = network(name), shapes(2, 40)
    model(points)  # moves the running statistics
    expected = model.eval()(points)
    torch.save(model.state_dict(), tmp_path / "state.pt")
    loaded = network(name).eval()
    loaded.load_state_dict(torch.load(tmp_path / "state.pt"))
    for twin in (
        loaded,
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model).double().float(),
    ):
        with torch.inference_mode():
            assert error(twin(points), expected) < 1e-6


def test_a_state_dict_whose_axes_are_all_27(any_backend):
    layer, loaded = pcnn.nn.PCNNConv(27, 27), pcnn.nn.PCNNConv(27, 27)
    loaded.load_state_dict(layer.state_dict())
    points, features = torch.rand(20, 3), torch.randn(20, 27)
    expected = pcnn.conv(features, pcnn.Cloud(points, 0.2, backend="reference"), layer.state_dict()["weight"])
    assert error(loaded(features, pcnn.Cloud(points, 0.2, backend=any_backend)), expected) < 1e-5


@pytest.mark.parametrize("name", [name for name in EVERY_NETWORK if name != "scene"])  # voxels need values
def test_the_meta_device(name):
    points, real = shapes(2, 40), network(name).eval()
    with torch.device("meta"):
        model = network(name).eval()
    out = model(points.to("meta"))
    assert out.is_meta and out.shape == real(points).shape
    out.sum().backward()
    model.to_empty(device="cpu").load_state_dict(real.state_dict())
    assert torch.equal(model(points), real(points))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@each_network
def test_a_pytorch_geometric_batch_as_it_comes(name):
    geometric = import_geometric().data
    items = [geometric.Data(x=torch.rand(count, 2), pos=shapes(1, count)[0]) for count in (30, 50)]
    data = geometric.Batch.from_data_list(items)
    model = network(name, **{} if name == "layers" else {"extra_features": 2}).eval()
    extra = {} if name == "layers" else {"features": data.x}
    out = model(data.pos, data.batch, **extra)
    assert len(out) == (2 if "classifier" in name else 80)
    assert torch.equal(model(data.pos, data.batch, ptr=data.ptr, batch_size=data.num_graphs, **extra), out)


def test_import_touches_neither_triton_nor_cuda_and_workers_can_pool():
    script = """
import sys, torch, pcnn_triton as pcnn
assert not {"triton", "numba", "scipy"} & set(sys.modules) and not torch.cuda.is_initialized()
assert [name for name in sys.modules if name.startswith("pcnn_triton_kernels.")] == ["pcnn_triton_kernels.taps"]
def pooled(items):
    return pcnn.pool(items[0], pcnn.Cloud(items[0], 0.1), 8)
items = list(torch.rand(4, 50, 3))
loader = torch.utils.data.DataLoader(items, num_workers=2, collate_fn=pooled, multiprocessing_context="fork")
for item, (features, cloud) in zip(items, loader, strict=True):
    assert torch.equal(cloud.points, pooled([item])[1].points) and pcnn.upsample(features, cloud, item).shape == (50, 3)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_selective_checkpointing_may_save_the_sums():
    def function(features, cloud):
        return pcnn.upsample(features, cloud, cloud).sin()

    policy = functools.partial(create_selective_checkpoint_contexts, [torch.ops.pcnn_triton.gather.default])
    features, cloud = torch.rand(30, 2, requires_grad=True), pcnn.Cloud(torch.rand(30, 3), 0.2)
    outs = checkpoint(function, features, cloud, use_reentrant=False, context_fn=policy), function(features, cloud)
    assert torch.equal(*(torch.autograd.grad(out.sum(), features)[0] for out in outs))


def test_the_norms_can_be_converted_to_sync_batch_norm():
    model, points = pcnn.models.Classifier(4, levels=(32,), widths=(64, 32), head_widths=(8,)), shapes(4, 64)
    model(points)
    expected = model.eval()(points)
    assert error(torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)(points), expected) < 1e-6
