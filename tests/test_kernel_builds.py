"""Every kernel compiles through its real launcher for GPUs that are not here."""

import pytest

from tests.support.subprocesses import compiled_without_a_gpu

pytestmark = pytest.mark.kernels
KERNELS = {"sum_kernel", "narrow_sum_kernel", "forces_kernel", "_kd_sort_kernel", "_resident_kernel", "_tiled_kernel"}


@pytest.mark.parametrize("arch", ["80", "86", "90", "120", "gfx942"])
def test_kernels_fit_without_spills_or_atomics(arch):
    """The launch itself raises if a kernel needs more shared memory than the card has."""
    rows = compiled_without_a_gpu("tests.support.compile_report", arch)
    assert {row["kernel"] for row in rows} == KERNELS
    assert [row for row in rows if row["spilled"] or row.get("atomics")] == []
    if arch == "90":
        # Only the values pass through shared memory. With Φ there too, bfloat16 takes 17 stores.
        loops = [row["loop"] for row in rows if "bfloat16" in row["case"]]
        assert loops and all(loop["MUFU"] and loop["STS"] <= 4 for loop in loops)


def test_fifty_point_counts_compile_once():
    assert len(compiled_without_a_gpu("tests.support.compile_report", "90", "50 point counts")) == 4


def test_a_dense_training_step_never_waits_for_the_device_without_checks():
    """It runs on meta tensors, which raise if anything reads their values."""
    counts = compiled_without_a_gpu("bench.launches")
    assert all(0 < step["Triton launches"] < step["torch operations"] for step in counts.values())
