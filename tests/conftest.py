"""Kernels run natively where there is a GPU, and in Triton's interpreter elsewhere."""

import importlib.util
import math
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from pcnn_triton.datasets import cache

HAS_GPU = torch.cuda.is_available()
HAS_TRITON = importlib.util.find_spec("triton") is not None
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports triton
if HAS_TRITON and not HAS_GPU:
    importlib.import_module("tests.support.interpreter").speed_up()
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(max(torch.get_num_threads() // int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), 1))

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DEVICE = "cuda" if HAS_GPU else "cpu"
SPARSE = [("numba", "cpu"), ("torch", "cpu"), pytest.param(("triton", DEVICE), marks=pytest.mark.kernels)]
SPARSE += [pytest.param(("torch", "cuda"), marks=pytest.mark.gpu)] if HAS_GPU else []
_GUARD = 64


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_interpreted") and item.get_closest_marker("kernels") and not HAS_GPU:
            item.add_marker(pytest.mark.exhaustive)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("kernels") and not HAS_TRITON:
        pytest.skip("needs Triton")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def full_precision():
    before = torch.backends.cuda.matmul.fp32_precision
    yield
    assert torch.backends.cuda.matmul.fp32_precision == before, "the test left torch's TF32 switch changed"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


def _use(request, name, device):
    """Tensors that the test creates are on the backend's device."""
    if name in ("triton", "numba"):
        _guard_buffers(request, name)
    torch.set_default_device(None if device == "cpu" else device)
    request.addfinalizer(lambda: torch.set_default_device(None))
    return name


@pytest.fixture(params=SPARSE, ids="-".join)
def backend(request):
    return _use(request, *request.param)


@pytest.fixture(params=[*SPARSE, ("reference", "cpu")], ids="-".join)
def any_backend(request):
    return _use(request, *request.param)


@pytest.fixture
def triton_backend(request):
    return _use(request, "triton", DEVICE)


@pytest.fixture
def numba_backend(request):
    return _use(request, "numba", "cpu")


def _guard_buffers(request, backend):
    """Kernels' outputs and scratch begin as NaN, between guards that must be untouched afterwards."""
    guards = []

    def output(shape, dtype, device="cpu"):
        poison = math.nan if dtype.is_floating_point else torch.iinfo(dtype).min // 2
        memory = torch.full((math.prod(shape) + 2 * _GUARD,), poison, dtype=dtype, device=device)
        guards.extend(part.fill_(7) for part in (memory[:_GUARD], memory[-_GUARD:]))
        return torch.from_dlpack(memory[_GUARD:-_GUARD].view(shape))

    def verify():
        assert all((guard == 7).all() for guard in guards), "a kernel wrote outside its buffer"

    allocator = {"triton": "runtime.output", "numba": "cpu.launch.buffer"}[backend]
    request.getfixturevalue("monkeypatch").setattr(f"pcnn_triton_kernels.{allocator}", output)
    request.addfinalizer(verify)
