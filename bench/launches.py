"""Count what a step asks of a GPU without one, and print it as JSON.

    python -m bench.launches [STEP ...]

The step runs on meta tensors, which take the GPU's code path and raise if the host reads a value. Kernels go
through their real launchers to a stand-in driver.
"""

import contextlib
import json
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pcnn_triton as pcnn
from bench import inputs, trainers
from pcnn_triton import backends, models
from tests.support.stand_in import StandIn

NO_LAUNCH = {"promote_types", "empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view"}


class Operations(TorchDispatchMode):
    """Runs the library's real ops where meta tensors would get their fakes, and counts torch's on the device."""

    count = doubles = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pcnn_triton":
            with self:
                return OPDEFS[op.name()]._init_fn(*args, **(kwargs or {}))
        out = op(*args, **(kwargs or {}))
        on_device = [leaf for leaf in tree_leaves((out, args)) if isinstance(leaf, torch.Tensor) and leaf.is_meta]
        is_alias = op.is_view or (op._schema.returns and op._schema.returns[0].alias_info and not op._schema.is_mutable)
        if on_device and on_device[0].numel() and not (is_alias or op.overloadpacket.__name__ in NO_LAUNCH):
            self.count += 1
            self.doubles += on_device[0].dtype in (torch.float64, torch.complex128)
        return out


def forward_and_backward(build, *shape):
    model = build(check=False).to("meta")
    return lambda: model(torch.empty(shape, device="meta")).sum().backward()


def layer(clouds, size, c_in, c_out):
    points, features, weight = (
        torch.empty(shape, device="meta") for shape in [(clouds, size, 3), (clouds, size, c_in), (27, c_in, c_out)]
    )
    return lambda: pcnn.conv(features.requires_grad_(), pcnn.Cloud(points, 0.1), weight).sum().backward()


def training_step():
    """In float32: autocast, which the meta device lacks, adds a cast for each weight and its gradient."""
    accelerator = SimpleNamespace(
        device=torch.device("meta"),
        process_index=0,
        num_processes=1,
        prepare=lambda x: x,
        backward=torch.Tensor.backward,
    )
    trainer = trainers.new_trainer("classify", "residual", tempfile.mkdtemp(), accelerator)[0]
    trainer._autocast = contextlib.nullcontext
    with mock.patch.object(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused"):
        trainer.train_step()  # makes the optimiser's state
    return trainer.train_step


STEPS = {
    "Classifier, 32×1,024": lambda: forward_and_backward(lambda **o: models.Classifier(40, **o), 32, 1024, 3),
    "Segmenter, 5×2,048": lambda: forward_and_backward(lambda **o: models.Segmenter(50, **o), 5, 2048, 3),
    "pcnn train classify": training_step,
    **{inputs.label(sizes): lambda sizes=sizes: layer(*sizes) for sizes in inputs.PAPER_LAYERS},
}


def count(driver, step):
    driver.launched.clear()
    with Operations() as operations:
        step()
    return {
        "Triton launches": len(driver.launched),
        "torch operations": operations.count,
        "float64 tensors": operations.doubles,
        "fewest programs in a sum": min(kernel.programs for kernel in driver.launched if kernel.name == "sum_kernel"),
    }


if __name__ == "__main__":
    driver, triton_backend, counts = StandIn(90), backends._module("triton"), {}
    with mock.patch.object(backends, "load", return_value=triton_backend):
        for name in sys.argv[1:] or STEPS:
            with Operations():
                step = STEPS[name]()
            counts[name] = count(driver, step)
    json.dump(counts, sys.stdout)
