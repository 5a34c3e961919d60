"""What shows only on a GPU."""

import json
from itertools import product

import numpy as np
import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton import io
from tests.support.compare import conv_rows_in_float64, convolution, error, evaluate, layer_inputs, shapes
from tests.support.folders import write_balls
from tests.support.networks import MODELS, small_model
from tests.support.precision import matmul_precision
from tests.support.subprocesses import run_python
from tests.support.surveys import CLASSES, write_surveys

gpu = pytest.mark.gpu


@gpu
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("training", [True, False])
def test_a_step_captures_in_a_cuda_graph_and_drops_no_neighbour(name, training):
    model, points = small_model(name, check=False).cuda().train(training), shapes(4, 600).cuda()

    def step():
        out = model(points, start=0 if training else None)
        return out, torch.cat([g.flatten() for g in torch.autograd.grad(out.sin().sum(), list(model.parameters()))])

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        captured = step()
    points.copy_(points.pow(5))  # far denser than what was captured
    graph.replay()
    assert max(map(error, captured, step())) < 1e-4


@gpu
def test_a_side_stream_and_a_device_that_is_not_current():
    inputs = layer_inputs(shapes(2, 500), 20, 24, torch.tensor(0.05))
    expected = evaluate(convolution(), inputs, "numba", torch.float64)
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.stream(torch.cuda.Stream(device)), torch.cuda.device(0):
        actual = evaluate(
            convolution(), {name: value.to(device) for name, value in inputs.items()}, "triton", torch.float32
        )
    torch.cuda.synchronize(device)
    assert all(error(actual[name], expected[name]) < 1e-5 for name in ("out", "features", "weight", "points"))


@gpu
def test_tf32_follows_torchs_switch():
    points, features = shapes(1, 1000).cuda(), torch.randn(1, 1000, 32).cuda()
    exact = pcnn.upsample(features.double(), pcnn.Cloud(points, 0.05, backend="reference"), points)
    errors = {}
    for precision in ("ieee", "tf32"):
        with matmul_precision(precision):
            errors[precision] = error(pcnn.upsample(features, pcnn.Cloud(points, 0.05), points), exact)
    assert errors["ieee"] < 1e-5 and errors["tf32"] < 3e-3
    assert errors["tf32"] > 1e-5 or torch.version.hip or torch.cuda.get_device_capability() < (8, 0)


@gpu
def test_the_last_row_of_a_buffer_past_int32():
    if torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs 60 GB of GPU memory")
    count, channels = 2**22 + 100, 513
    points, features = shapes(1, count)[0].cuda(), torch.randn(count, channels, device="cuda")
    weight = torch.randn(27, channels, channels, device="cuda")
    out = pcnn.conv(features, pcnn.Cloud(points, count**-0.5), weight)
    rows = torch.tensor([0, count - 1], device="cuda")
    assert error(out[rows], conv_rows_in_float64(features, points, count**-0.5, weight, rows)) < 1e-5


@gpu
def test_estimated_normals_are_the_cpu_s():
    points = shapes(1, 5000)[0]
    found = pcnn.estimate_normals(points.cuda())
    assert found.is_cuda and (found.cpu() * pcnn.estimate_normals(points)).sum(1).mean() > 0.999


@gpu
@pytest.mark.parametrize("task", ["classify", "segment", "normals"])
def test_the_commands_run_on_the_gpu(task, tmp_path):
    pytest.importorskip("accelerate")
    data, run = write_balls(tmp_path / "data"), tmp_path / "run"
    assert "1 × cuda" in run_python("-m", "pcnn_triton", "train", task, data, "--out", run, "--epochs", 2).stderr
    losses = [
        json.loads(run_python("-m", "pcnn_triton", "eval", run, data, "--json", "--device", device).stdout)["loss"]
        for device in ("cuda", "cpu")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


@gpu
def test_a_scene_is_learned_on_the_gpu_and_labelled_as_on_the_cpu(tmp_path):
    pytest.importorskip("accelerate")
    data, run = write_surveys(tmp_path / "data", ("train/a.npz", "train/b.npz", "test/c.npz")), tmp_path / "run"
    recipe = "--classes", *CLASSES, "--voxel-size", 0.4, "--steps", 120
    assert "1 × cuda" in run_python("-m", "pcnn_triton", "train", "scene", data, "--out", run, *recipe).stderr
    on_gpu, on_cpu = (pcnn.Predictor(run, device)(data / "test/c.npz").codes for device in ("cuda", "cpu"))
    truth = io.read(data / "test/c.npz").columns["classification"]
    assert (on_gpu == on_cpu).mean() > 0.999 and (on_gpu == truth)[np.isin(truth, (2, 6))].mean() > 0.9


@gpu
@pytest.mark.parametrize(
    ("task", "preset"),
    [*product(["classify"], ["residual", "narrow", "paper", "pointnet"]), *product(["segment"], ["residual", "paper"])],
)
def test_replayed_training_has_the_bits_of_eager_training(task, preset, tmp_path, monkeypatch):
    pytest.importorskip("accelerate")
    from bench.trainers import new_trainer
    from pcnn_triton.training.loop import start_accelerator

    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))

    def trained(folder):
        folder.mkdir()
        trainer, _ = new_trainer(task, preset, folder, start_accelerator())
        for trainer.step in range(16):
            trainer.train_step()
        return trainer.average.state_dict().values()

    replayed = trained(tmp_path / "replayed")
    monkeypatch.setattr("pcnn_triton.backends.can_capture", lambda _: False)
    assert all(map(torch.equal, replayed, trained(tmp_path / "eager"))) and len(replays) == 6
