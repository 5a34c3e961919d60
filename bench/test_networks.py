"""Training steps, with Adam, and inference."""

import pytest
import torch

from bench import graphs, inputs, peers
from pcnn_triton import models

ON_GPU = inputs.DEVICE.type == "cuda"
PEERS = {
    "dense": [peers.dense] * 3,
    "dense compiled": [peers.dense_compiled] * 3,
    "neighbour table": [peers.neighbour_table] * 3,
    "separable table": [peers.separable_table] * 3,
    "table, then dense": [peers.separable_table, peers.dense, peers.dense],
}


def training_step(model, call, autocast=False, capturable=False):
    optimiser = torch.optim.Adam(model.parameters(), fused=True, capturable=capturable)

    def step(points):
        with torch.autocast(inputs.DEVICE.type, torch.bfloat16, enabled=autocast):
            logits = call(points).flatten(0, -2)
            labels = torch.arange(len(logits), device=logits.device) % logits.shape[1]
            loss = torch.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def batches(count, size):
    return [inputs.clouds(count, size, seed) for seed in range(3)]


@pytest.mark.parametrize("method", ["ours", "ours, autocast", *PEERS])
def test_classifier_step(measure, method):
    torch.compiler.reset()
    model, cases = models.Classifier(40, normalize=False).to(inputs.DEVICE), batches(32, 1024)
    call = model
    if method in PEERS:
        call, points = peers.Classifier(model.eval(), PEERS[method]), cases[0] + 1e-4 * torch.randn_like(cases[0])
        with torch.no_grad():
            expected = model(points, start=0)
            assert (call(points) - expected).norm() < 1e-3 * expected.norm()
    measure("classifier", "32×1,024", method, training_step(model.train(), call, "autocast" in method), cases)


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
@pytest.mark.parametrize("captured", [False, True])
def test_classifier_step_with_tf32(measure, tf32, captured):
    model, cases = models.Classifier(40, check=False).cuda(), batches(32, 1024)
    step = training_step(model, model, capturable=captured)
    step = graphs.captured(step, cases[0]) if captured else step
    measure("classifier", "32×1,024", "ours, TF32, CUDA graph" if captured else "ours, TF32", step, cases)


NETWORKS = {
    "Classifier, 32×1,024": (lambda: models.Classifier(40), 32, 1024),
    "Segmenter, 5×2,048": (lambda: models.Segmenter(50), 5, 2048),
    "NormalEstimator, 8×1,024": (models.NormalEstimator, 8, 1024),
    "Classifier, 2×256": (lambda: models.Classifier(40), 2, 256),
    "Segmenter, 1×100,000": (lambda: models.Segmenter(50, levels=(0.25, 0.25, 0.125)), 1, 100_000),
}


@pytest.mark.parametrize("mode", ["step", "step, packed", "step, autocast", "inference"])
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(measure, name, mode):
    build, count, size = NETWORKS[name]
    model, cases = build().to(inputs.DEVICE), batches(count, size)
    if mode == "inference":
        run = torch.inference_mode()(model.eval())
    elif "packed" in mode:
        ptr = torch.arange(count + 1, device=inputs.DEVICE) * size
        run = training_step(model, lambda points: model(points.flatten(0, 1), ptr=ptr))
    else:
        run = training_step(model, model, "autocast" in mode)
    measure("networks", name, mode, run, cases)
