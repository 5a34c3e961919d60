"""Count the launches in a training step without a GPU, and print them as JSON.

The step runs on meta tensors, which take the GPU's code path and raise if the host reads a value. Kernels go
through their real launchers to a stand-in driver.
"""

import json
import sys
from collections import Counter
from unittest import mock

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode

from pcnn_triton import backends, models
from tests.support.stand_in import StandIn

NO_LAUNCH = {"promote_types", "empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view"}


class Operations(TorchDispatchMode):
    """Runs the library's real ops where meta tensors would get their fakes, and counts torch's."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pcnn_triton":
            with self:
                return OPDEFS[op.name()]._init_fn(*args, **(kwargs or {}))
        name = op.overloadpacket.__name__
        if name == "segment_reduce":  # has no meta kernel for offsets
            out = args[0].new_empty(len(kwargs["offsets"]) - 1, *args[0].shape[1:])
        else:
            out = op(*args, **(kwargs or {}))
        is_alias = op.is_view or (op._schema.returns and op._schema.returns[0].alias_info and not op._schema.is_mutable)
        is_empty = isinstance(out, torch.Tensor) and not out.numel()
        if not (is_alias or is_empty or name in NO_LAUNCH):
            self.counts[name] += 1
        return out


def count(driver, model, shape):
    driver.launched.clear()
    with mock.patch.object(backends, "_triton_problem", return_value=None), Operations() as operations:
        model(torch.empty(shape, device="meta")).sum().backward()
    if "-v" in sys.argv:
        print(operations.counts.most_common(), Counter(kernel.name for kernel in driver.launched), file=sys.stderr)
    return {"Triton launches": len(driver.launched), "torch operations": operations.counts.total()}


if __name__ == "__main__":
    driver, options = StandIn(90), {"backend": "triton", "check": False}
    with torch.device("meta"):
        steps = {
            "Classifier, 32×1,024": (models.Classifier(40, **options), (32, 1024, 3)),
            "Segmenter, 5×2,048": (models.Segmenter(50, **options), (5, 2048, 3)),
        }
    json.dump({name: count(driver, *step) for name, step in steps.items()}, sys.stdout)
