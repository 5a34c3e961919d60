"""Timing and peak memory, the same way for every benchmark."""

import ctypes
import gc
import importlib.metadata
import itertools
import os
import re
import time
from pathlib import Path

import pytest
import torch

from bench import inputs
from tests.support.precision import matmul_precision

SECONDS = float(os.environ.get("BENCH_SECONDS", "2" if inputs.DEVICE.type == "cpu" else "0.2"))

DEADLINE = time.monotonic() + float(os.environ.get("BENCH_DEADLINE", "inf"))


def pytest_runtest_setup(item):
    if time.monotonic() > DEADLINE:
        pytest.skip("past BENCH_DEADLINE")


def pytest_make_parametrize_id(val):
    """Names that `-k` can select."""
    text = "x".join(map(str, val)) if isinstance(val, tuple) else str(val)
    return text.replace("×", "x").replace(",", "").replace(" ", "_")


def pytest_benchmark_update_machine_info(config, machine_info):
    def version(package):
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return None

    cpu, vectors = machine_info["cpu"]["brand_raw"], torch.backends.cpu.get_cpu_capability()
    cores = f"{torch.get_num_threads()} cores ({cpu}, {vectors})"
    machine_info["pcnn"] = {
        "device": "avx2" if "NUMBA_CPU_FEATURES" in os.environ else inputs.DEVICE.type,
        "hardware": torch.cuda.get_device_name() if inputs.DEVICE.type == "cuda" else cores,
        "shapes": "ModelNet40" if inputs.HAS_MODELNET else "generated shapes",
        "seed": inputs.SEED,
        "versions": {"python": machine_info["python_version"]}
        | {
            name: version(name)
            for name in ("torch", "triton", "numba", "numpy", "scipy", "pykeops", "fpsample", "open3d", "pymeshlab")
            if version(name)
        },
    }


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _peak_bytes(run):
    """How far memory rises above its level before the call: resident memory on a CPU, tensors on a GPU."""
    gc.collect()
    if inputs.DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    if not Path("/proc/self/clear_refs").exists():
        run()
        return None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = _status("VmRSS")
    run()
    return _status("VmHWM") - before


@pytest.fixture
def measure(benchmark, request):
    """`measure(table, row, column, function, cases)` times `function(case)`, going round the cases.

    Changing the input from round to round keeps caches from flattering anyone.
    """

    def measure(table, row, column, function, cases=(None,), is_warm=False, **notes):
        turns = itertools.cycle(cases)

        def run():
            function(next(turns))
            if inputs.DEVICE.type == "cuda":
                torch.cuda.synchronize()

        if not is_warm:
            run()
        began = time.perf_counter()
        peak = _peak_bytes(run)
        seconds = time.perf_counter() - began
        rounds = min(max(int(SECONDS / seconds), 3 if seconds < SECONDS else 1), 200)
        benchmark.group = f"{table}: {row}"
        benchmark.extra_info |= {"table": table, "row": row, "column": column, "peak_bytes": peak, **notes}
        benchmark.pedantic(run, rounds=rounds)
        request.node.user_properties.append(("peak_bytes", peak))

    return measure


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("peak memory")
    for report in terminalreporter.stats.get("passed", []):
        if peak := dict(report.user_properties).get("peak_bytes"):
            terminalreporter.line(f"{peak / 1e6:10.0f} MB  {report.head_line}")


@pytest.fixture
def tf32():
    with matmul_precision("tf32"):
        yield


def pytest_collection_modifyitems(items):
    """If a deadline cuts the run short, it takes the comparisons that matter least."""

    def rank(item):
        first = ("test_forward_and_backward", "test_tf32", "test_in_cuda_graphs", "test_classifier", "test_step")
        later = ("test_scaling", "test_drawn", "test_narrow", "test_networks", "test_farthest", "test_forward_on")
        return not item.name.startswith(first), not item.name.startswith(later)

    if "BENCH_DEADLINE" in os.environ:
        items.sort(key=rank)
