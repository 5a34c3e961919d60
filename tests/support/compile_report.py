"""Compile the kernels through the public functions for a GPU that is not here, and print what they use as JSON.

    python -m tests.support.compile_report ARCH [CASE ...]

It needs a process of its own, without TRITON_INTERPRET.
"""

import json
import sys
from unittest import mock

import torch

import pcnn_triton as pcnn
from pcnn_triton import backends
from tests.support.precision import matmul_precision
from tests.support.stand_in import StandIn


def layer(c_in, c_out, dtype=torch.float32, coords=torch.float32, shape=(2, 2048, 3), geometry=False, tf32=False):
    points = torch.rand(shape, dtype=coords, requires_grad=geometry)
    features = torch.rand(*shape[:-1], c_in, dtype=dtype, requires_grad=True)
    weight = torch.rand(3 ** shape[-1], c_in, c_out, dtype=dtype, requires_grad=True)
    sigma = torch.tensor(0.02, requires_grad=geometry)
    with matmul_precision("tf32" if tf32 else "ieee"):
        pcnn.conv(features, pcnn.Cloud(points, sigma, backend="triton"), weight).sum().backward()


def fields():
    cloud = pcnn.Cloud(torch.rand(2, 2048, 3), 0.02, backend="triton")
    field = pcnn.extend(torch.rand(2, 2048, 64, requires_grad=True), cloud)
    pcnn.restrict(field)
    pcnn.restrict(field.laplacian()).sum().backward()


def sampling():
    """The launchers' results are never computed here, so they are called below the op that would index with them."""
    from pcnn_triton_kernels import farthest_points

    for size, dtype in [(1024, torch.float32), (4096, torch.float32), (1024, torch.float64)]:
        arguments = (
            torch.rand(3, size, dtype=dtype),
            torch.tensor([0, size]),
            torch.tensor([0]),
            torch.tensor([0, 9]),
            9,
            size,
        )
        farthest_points.sample_resident(*arguments, torch.arange(size))
        for largest in (size, 2**20, 2**23):
            farthest_points.sample_tiled(*arguments[:-1], largest, torch.arange(size))


def point_counts():
    for count in range(1100, 30_000, 587):
        layer(4, 32, shape=(1, count, 3))


CASES = {
    "4 to 64": lambda: layer(4, 64),
    "64 to 256, with geometry gradients": lambda: layer(64, 256, geometry=True),
    "128 to 50": lambda: layer(128, 50),
    "512 to 512": lambda: layer(512, 512, shape=(1, 64, 3)),
    "64 to 256, TF32": lambda: layer(64, 256, tf32=True),
    "64 to 256, bfloat16": lambda: layer(64, 256, torch.bfloat16),
    "32 to 64, 2-D, float16": lambda: layer(32, 64, torch.float16, shape=(2, 2048, 2)),
    "64 to 256, float64 points": lambda: layer(64, 256, coords=torch.float64, geometry=True, shape=(1, 40_000, 3)),
    "16 to 32, float64": lambda: layer(16, 32, torch.float64, torch.float64, geometry=True),
    "fields": fields,
    "farthest points": sampling,
}
EXTRA_CASES = {
    "50 point counts": point_counts,
    "17 to 24": lambda: layer(17, 24),
    "16 to 16, with geometry gradients": lambda: layer(16, 16, geometry=True),
}


def report(arch, names):
    driver, rows, seen = StandIn(arch), [], set()
    for name in names:
        driver.launched.clear()
        # As on a GPU, nothing here is large enough to be chunked, and half precision is never widened.
        with (
            mock.patch.object(backends, "_triton_problem", return_value=None),
            mock.patch.dict("pcnn_triton.ops.geometry._BLOCK_BYTES", clear=True),
            mock.patch("pcnn_triton.operators.restriction._gains_from", return_value=True),
        ):
            (CASES | EXTRA_CASES)[name]()
        for kernel in driver.launched:
            if kernel.binary in seen:
                continue
            seen.add(kernel.binary)
            registers, spilled = kernel.resources()
            row = {"case": name, "kernel": kernel.name, "registers": registers, "spilled": spilled}
            row |= {"shared": kernel.metadata.shared, "warps": kernel.metadata.num_warps}
            if arch != "gfx942":
                opcodes = [opcode for _, opcode, _ in kernel.instructions()]
                row["atomics"] = sum(opcode.startswith(("ATOM", "RED.")) for opcode in opcodes)
                row["paired_integers"] = sum("16x2" in opcode for opcode in opcodes)
                row["loop"] = kernel.inner_loop()
            rows.append(row)
    return rows


if __name__ == "__main__":
    arch, *names = sys.argv[1:]
    json.dump(report(int(arch) if arch.isdigit() else arch, names or CASES), sys.stdout)
