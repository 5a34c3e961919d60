"""Host time of the GPU path, with launches that do nothing, as JSON. It is a lower bound, and no GPU's time.

    python -m bench.host

Tiny CPU tensors take the GPU's branches, and kernels go through their real launchers to a stand-in driver.
"""

import json
import statistics
import sys
import time

import torch

import pcnn_triton as pcnn
from pcnn_triton import backends, models
from pcnn_triton_kernels import runtime
from tests.support.stand_in import StandIn


def steps():
    points, cotangent = torch.rand(2, 16, 3), torch.rand(2, 16, 16)
    leaves = features, weight = torch.rand(2, 16, 16, requires_grad=True), torch.rand(27, 16, 16, requires_grad=True)
    model = models.Classifier(4, levels=(16, 8), widths=(8, 16, 17), head_widths=(8, 8), backend="triton", check=False)
    optimiser, shapes, labels = torch.optim.Adam(model.parameters(), fused=True), torch.rand(2, 32, 3), torch.arange(2)

    def layer(cloud):
        torch.autograd.grad(pcnn.conv(features, cloud, weight), leaves, cotangent)

    def step():
        torch.nn.functional.cross_entropy(model(shapes), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    built = pcnn.Cloud(points, 0.1, backend="triton")
    return {
        "a layer on a built Cloud": lambda: layer(built),
        "a layer and its Cloud": lambda: layer(pcnn.Cloud(points, 0.1, backend="triton")),
        "a step of Classifier, with Adam": step,
    }


def milliseconds(run):
    times = []
    for _ in range(300):
        began = time.thread_time()
        run()
        times.append(time.thread_time() - began)
    return round(statistics.median(times) * 1e3, 3)


def stub_the_device():
    torch.set_num_threads(1)
    StandIn(90)
    backends._triton_problem = lambda device: None
    torch.Tensor.is_cpu = property(lambda self: False)
    # No kernel fills its output, so it must hold valid indices and finite values.
    runtime.output = lambda shape, dtype, device: torch.full(shape, dtype.is_floating_point, dtype=dtype)


if __name__ == "__main__":
    stub_the_device()
    json.dump({name: milliseconds(run) for name, run in steps().items()}, sys.stdout)
