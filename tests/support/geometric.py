"""PyTorch Geometric 2.8 cannot be imported on torch 2.16, which has no `torch.jit.script`. Nothing here needs that.

python -m tests.support.geometric SCRIPT
"""

import runpy
import sys
from unittest import mock

import pytest
import torch


def import_geometric():
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        return pytest.importorskip("torch_geometric")


if __name__ == "__main__":
    import_geometric()
    runpy.run_path(sys.argv[1], run_name="__main__")
