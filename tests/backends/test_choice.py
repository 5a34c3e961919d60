"""Which backend a name and a device give."""

import sys

import pytest
import torch

from pcnn_triton import backends


def test_numba_is_the_cpus_default_and_refuses_other_devices():
    assert backends.load("auto", torch.device("cpu")).NAME == "numba"
    assert backends.load("auto", torch.device("mps")).NAME == "torch"
    with pytest.raises(RuntimeError, match="tensors are on cuda"):
        backends.load("numba", torch.device("cuda"))


@pytest.mark.kernels
@pytest.mark.parametrize("failure", ["import", "launch"])
def test_without_a_working_triton_auto_warns_once_and_triton_raises(monkeypatch, failure):
    from pcnn_triton_kernels import runtime

    class Broken:
        def __getitem__(self, grid):
            raise RuntimeError("Failed to find C compiler")

    if failure == "import":
        monkeypatch.setitem(sys.modules, "pcnn_triton_kernels.runtime", None)
    else:
        monkeypatch.setattr(runtime, "INTERPRETED", False)
        monkeypatch.setattr(runtime, "_probe", Broken())
        monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
    remedy = "pip install triton" if failure == "import" else "install gcc"
    device = torch.device("cuda", 99 if failure == "import" else 98)  # the answer is remembered for each device
    with pytest.warns(UserWarning, match=remedy) as caught:
        assert [backends.load("auto", device).NAME for _ in range(2)] == ["torch", "torch"]
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match=remedy):
        backends.load("triton", device)
