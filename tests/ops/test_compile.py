"""torch.compile, torch.export and opcheck."""

import copy
import itertools

import pytest
import torch
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode

import pcnn_triton as pcnn
from tests.support.compare import error, shapes
from tests.support.networks import EVERY_NETWORK, Layers, network

ALWAYS = [
    ("layers", "packed"),
    ("classifier", "dense"),
    ("residual classifier", "dense"),
    ("residual segmenter", "packed"),
]
each_network_and_layout = pytest.mark.parametrize(
    ("name", "layout"),
    [
        pytest.param(*case, marks=[] if case in ALWAYS else pytest.mark.exhaustive)
        for case in itertools.product(EVERY_NETWORK, ["dense", "packed"])
    ],
)
each_layout = pytest.mark.parametrize("layout", ["dense", "packed"])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def batch(layout, count):
    if layout == "dense":
        return shapes(3, count, count), {}
    return shapes(1, count, count)[0], {"ptr": torch.tensor([0, count // 4, count // 2, count])}


def step(model, forward, points, options):
    out = forward(points, start=0, **options)
    gradients = torch.autograd.grad(out, list(model.parameters()), torch.arange(out.numel()).view_as(out).sin())
    return out, torch.cat([tensor.flatten() for tensor in (*gradients, *model.buffers())])


@each_network_and_layout
def test_twelve_point_counts_train_in_one_graph(name, layout):
    model = network(name)
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for count in range(53, 137, 7):
        inputs = batch(layout, count)
        assert max(map(error, step(model, compiled, *inputs), step(twin, twin, *inputs))) < 1e-3
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "layout"),
    [("layers", "dense"), ("classifier", "packed"), ("residual classifier", "packed"), ("residual segmenter", "dense")],
)
def test_inductor(name, layout):
    model = network(name).to("cuda" if torch.cuda.is_available() else "cpu")
    twin, (points, options) = copy.deepcopy(model), batch(layout, 60)
    with torch.device(next(model.parameters()).device):
        inputs = torch.as_tensor(points), {key: torch.as_tensor(value) for key, value in options.items()}
        compiled = torch.compile(model, fullgraph=True)
        assert max(map(error, step(model, compiled, *inputs), step(twin, twin, *inputs))) < 1e-3


@pytest.mark.slow_interpreted
def test_functions_with_geometry_gradients(backend):
    def function(features, points, query, sigma, weight, batch):
        cloud = pcnn.Cloud(
            points, sigma * pcnn.suggest_sigma(points, batch, batch_size=2), batch=batch, batch_size=2, backend=backend
        )
        out = pcnn.conv(features, cloud, weight, query=query, query_batch=batch[:10])
        return out.square().sum() + pcnn.mean_curvature(cloud).sum() + pcnn.farthest_points(cloud, 3).sum()

    leaves = [torch.rand(shape, requires_grad=True) for shape in [(30, 2), (30, 3), (10, 3), (), (27, 2, 3)]]
    with torch.no_grad():
        leaves[3].fill_(1.5)
    results = []
    for version in (function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        out = version(*leaves, torch.arange(30) % 2)
        results.append([out, *torch.autograd.grad(out, leaves)])
    assert max(map(error, *results)) < 1e-5


@each_layout
def test_training_with_random_starts_and_a_cloud_from_outside(layout):
    points, options = batch(layout, 50)
    model, layer, cloud = network("classifier"), pcnn.nn.PCNNConv(3, 4), pcnn.Cloud(points, 0.2, **options)
    assert torch.compile(model, backend="aot_eager", fullgraph=True)(points, **options).isfinite().all()
    assert error(torch.compile(layer, backend="aot_eager", fullgraph=True)(points, cloud), layer(points, cloud)) < 1e-6


def test_compiled_code_asks_for_the_batch_size():
    compiled = torch.compile(
        lambda points, batch: pcnn.Cloud(points, 0.1, batch=batch).points, fullgraph=True, backend="eager"
    )
    with pytest.raises(Exception, match="pass ptr or batch_size"):
        compiled(torch.rand(4, 3), torch.tensor([0, 0, 1, 1]))


@each_network_and_layout
def test_export_for_any_point_count(name, layout, tmp_path):
    model, (points, options) = network(name).eval(), batch(layout, 60)
    sizes = {"points": {points.ndim - 2: torch.export.Dim.DYNAMIC}, **dict.fromkeys(options)}
    torch.export.save(torch.export.export(model, (points,), options, dynamic_shapes=sizes), tmp_path / "model.pt2")
    points, options = batch(layout, 91)
    assert error(torch.export.load(tmp_path / "model.pt2").module()(points, **options), model(points, **options)) < 1e-5


def test_tracing_leaves_nothing_in_a_cloud():
    class Holder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.cloud = pcnn.nn.PCNNConv(3, 4), pcnn.Cloud(torch.rand(30, 3), 0.2)

        def forward(self, features):
            return self.layer(features, self.cloud)

    model, features = Holder(), torch.rand(30, 3, requires_grad=True)
    exported = torch.export.export(model, (features,)).module()(features)
    with torch.inference_mode():
        torch.compile(model, backend="aot_eager", fullgraph=True)(features)
    out = model(features)
    out.sum().backward()
    assert type(out) is torch.Tensor and error(out, exported) < 1e-6


def test_compiled_forward_mode_raises():
    cloud, features = pcnn.Cloud(torch.rand(30, 3), 0.2), torch.rand(30, 2)

    def tangent(features):
        return torch.func.jvp(lambda values: pcnn.upsample(values, cloud, cloud), (features,), (features,))[1]

    with pytest.raises(Exception, match="no forward-mode"):
        torch.compile(tangent, backend="aot_eager")(features)


def test_the_default_grid_of_a_field_compiles():
    def function(points, weight):
        return pcnn.restrict(pcnn.extend(points, pcnn.Cloud(points, 0.2)).convolve(weight))

    inputs = torch.rand(30, 3), torch.rand(27, 3, 2)
    assert torch.equal(torch.compile(function, backend="eager", fullgraph=True)(*inputs), function(*inputs))


class FirstCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pcnn_triton":
            self.calls.setdefault(op, args)
        return op(*args, **(kwargs or {}))


@pytest.mark.slow_interpreted
def test_opcheck_on_every_op(backend):
    points, ptr = torch.rand(12, 3, requires_grad=True), torch.tensor([0, 5, 12])
    with FirstCalls() as recorder:
        pcnn.suggest_sigma(points)
        Layers(backend)(points, ptr=ptr).sum().backward()
        pcnn.voxel_pool(None, pcnn.Cloud(points.detach(), 0.1, ptr=ptr, backend=backend), 0.5)
        pcnn.resample(points.detach(), pcnn.Cloud(points.detach(), 0.1, backend=backend), points.detach() + 9)
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("pcnn_triton::")}
    assert {op.name() for op in recorder.calls} == registered

    has_no_gradient = ("tile", "farthest_points", "suggest_sigma", "density", "forces", "convolve_backward")
    for op, args in recorder.calls.items():
        name = op.name().split("::")[1]
        # The values come first, and the geometry's differentiable fields begin where its schema says.
        names = [argument.name for argument in op._schema.arguments]
        leaves = (
            {"values", "weight", "targets", "sources", "sigma", "offsets", "width"}
            if name not in has_no_gradient
            else ()
        )
        args = [
            value.detach().clone().requires_grad_(key in leaves and value.is_floating_point())
            if isinstance(value, torch.Tensor)
            else value
            for key, value in zip(names, args, strict=True)
        ]
        checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
        if backend == "numba":
            checks.append("test_aot_dispatch_dynamic")
        torch.library.opcheck(op, args, test_utils=checks)
