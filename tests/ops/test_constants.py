"""Constants that outlive a call must serve every later one."""

import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import error


@pytest.fixture(autouse=True)
def shared_on_a_cpu_too(monkeypatch):
    monkeypatch.setattr("pcnn_triton.ops.constants._may_share", lambda _: True)


def test_those_made_in_inference_mode_serve_in_training(backend):
    points, model = torch.rand(3, 37, 3), pcnn.models.Classifier(2, levels=(7, 3), widths=(4, 4, 4), backend=backend)
    with torch.inference_mode():
        model.eval()(points)
        pcnn.Cloud(points, 0.1234, backend=backend)
    model.train()(points).sum().backward()
    moving = points.clone().requires_grad_()
    pcnn.upsample(points, pcnn.Cloud(moving, 0.1234, backend=backend), points).sum().backward()
    assert moving.grad.any() and all(parameter.grad is not None for parameter in model.parameters())


def test_what_a_cloud_hands_out_is_not_shared():
    points = torch.rand(2, 20, 3)
    first = pcnn.Cloud(points, 0.25)
    first.sigma.zero_()
    second = pcnn.Cloud(points.double(), 0.25)
    assert pcnn.Cloud(points, 0.25).shared_sigma is first.shared_sigma
    assert first.sigma == 0.25 and second.sigma.dtype == torch.float64


@pytest.mark.gpu
def test_a_stream_does_not_read_what_a_busy_one_has_yet_to_write():
    points, features = torch.rand(2, 211, 3, device="cuda"), torch.rand(2, 211, 1, device="cuda")

    def smoothed(sigma):
        cloud = pcnn.Cloud(points, sigma, check=False)
        return pcnn.upsample(features, cloud, cloud)

    expected = smoothed(torch.tensor(0.0987, device="cuda"))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        smoothed(0.0987)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert error(smoothed(0.0987), expected) == 0
    torch.cuda.synchronize()
