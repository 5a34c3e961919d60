"""Every kernel compiles through its real launcher for GPUs that are not here."""

import pytest

from tests.support.subprocesses import compiled_without_a_gpu

pytestmark = pytest.mark.kernels
KERNELS = {"sum_kernel", "narrow_sum_kernel", "forces_kernel", "_kd_sort_kernel", "_resident_kernel", "_tiled_kernel"}
EACH_KERNEL_ONCE = ["64 to 256, bfloat16", "16 to 16, with geometry gradients", "17 to 24", "farthest points"]


@pytest.mark.parametrize(
    ("arch", "cases"),
    [
        pytest.param("90", EACH_KERNEL_ONCE, id="90-each kernel"),
        *(
            pytest.param(arch, [], id=arch, marks=pytest.mark.exhaustive)
            for arch in ["80", "86", "90", "120", "gfx942"]
        ),
    ],
)
def test_kernels_fit_without_spills_or_atomics(arch, cases):
    """The launch itself raises if a kernel needs more shared memory than the card has."""
    rows = compiled_without_a_gpu("tests.support.compile_report", arch, *cases)
    assert {row["kernel"] for row in rows} == KERNELS
    assert [row for row in rows if row["spilled"] or row.get("atomics")] == []
    assert [row for row in rows if row.get("paired_integers")] == []  # see `own_rows`
    if arch == "90":
        # Only the values pass through shared memory. With Φ there too, there is a store for each Gaussian.
        loops = [row["loop"] for row in rows if "bfloat16" in row["case"] and row["kernel"] == "sum_kernel"]
        assert loops and all(0 < 4 * loop["STS"] <= loop["MUFU"] for loop in loops)


@pytest.mark.exhaustive
def test_fifty_point_counts_compile_once():
    assert len(compiled_without_a_gpu("tests.support.compile_report", "90", "50 point counts")) == 4
