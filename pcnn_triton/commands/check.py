"""`pcnn check`: compare a backend with the float64 reference, forward and backward. It needs no extra."""

import sys
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pcnn_triton import Cloud, Grid, backends, conv, extend, farthest_points, pool, restrict
from pcnn_triton.commands.console import choose_device
from pcnn_triton.errors import InputError
from pcnn_triton.training.synthetic.shapes import random_shapes

_LIMIT = 1e-5
_SCALAR_LIMITS = {"sigma": 1e-4, "kernel_scale": 1e-4}  # single sums that cancel

Tensors = dict[str, Tensor]
Operator = Callable[[Tensors, str], Tensor]


def run(backend: str, device: str | None, points: int) -> int:
    chosen = choose_device(device)
    try:
        backend = backends.load(backend, chosen).NAME
    except RuntimeError as error:
        raise InputError(str(error)) from error
    print(f"{backend} backend on {_describe(backend, chosen)}; torch {torch.__version__}")
    print(f"Relative errors of float32 against float64. The limit is {_LIMIT:.0e}, or 1e-04 for scalars.\n")
    print(f"{'':30}{'output':>9}{'worst gradient':>24}{'forward+backward':>19}")
    mismatches = 0
    for case, operator, inputs in _cases(points):
        errors, seconds = _compare(operator, {name: value.to(chosen) for name, value in inputs.items()}, backend)
        verdict, worst = "ok", max(inputs, key=errors.__getitem__)
        if failures := [name for name, error in errors.items() if not error <= _SCALAR_LIMITS.get(name, _LIMIT)]:
            verdict = f"MISMATCH in {', '.join(failures)}"
            mismatches += 1
        figures = f"{errors['output']:9.1e}{worst:>15}{errors[worst]:9.1e}"
        print(f"{case:30}{figures}{seconds * 1e3:16.1f} ms  {verdict}", flush=True)
    print(f"\nMismatches: {mismatches}." if mismatches else "\nEverything matches.")
    return 1 if mismatches else 0


def _describe(backend: str, device: torch.device) -> str:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    if backend != "triton":
        return hardware
    interpreted = ", interpreted" if sys.modules["pcnn_triton_kernels.runtime"].INTERPRETED else ""
    return f"{hardware}; triton {sys.modules['triton'].__version__}{interpreted}"


def _compare(operator: Operator, inputs: Tensors, backend: str) -> tuple[dict[str, float], float]:
    """The errors of the output and of each input's gradient, and the seconds that a second run takes."""
    expected = _evaluate(operator, inputs, "reference", torch.float64)
    _evaluate(operator, inputs, backend, torch.float32)
    began = time.perf_counter()
    actual = _evaluate(operator, inputs, backend, torch.float32)
    seconds = time.perf_counter() - began
    return {name: float((actual[name] - value).norm() / value.norm()) for name, value in expected.items()}, seconds


def _evaluate(operator: Operator, inputs: Tensors, backend: str, dtype: torch.dtype) -> Tensors:
    leaves = {name: value.to(dtype, copy=True).requires_grad_() for name, value in inputs.items()}
    out = operator(leaves, backend)
    # With a mean, so that the scalar gradients are not small by accident.
    cotangent = torch.rand(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    gradients = torch.autograd.grad(out, list(leaves.values()), cotangent)
    return {name: value.detach().cpu() for name, value in zip(["output", *leaves], [out, *gradients], strict=True)}


def _convolve(inputs: Tensors, backend: str) -> Tensor:
    points = inputs["points"]
    ptr = None if points.ndim == 3 else points.new_tensor([0, len(points) // 3, len(points)], dtype=torch.int64)
    cloud = Cloud(points, inputs["sigma"], ptr=ptr, backend=backend)
    offsets, scale = inputs.get("offsets", Grid()), inputs["kernel_scale"]
    return conv(inputs["features"], cloud, inputs["weight"], offsets, kernel_scale=scale, query=inputs.get("query"))


def _gradient(inputs: Tensors, backend: str) -> Tensor:
    return restrict(extend(inputs["features"], Cloud(inputs["points"], inputs["sigma"], backend=backend)).gradient())


def _pool(points: Tensor) -> Operator:
    def operator(inputs: Tensors, backend: str) -> Tensor:
        # The same float32 points on both sides: a near-tie may fall the other way in float64.
        cloud = Cloud(points.to(inputs["features"].device), 1.0, backend=backend)
        count = min(points.shape[1] // 4, 256)
        centres = farthest_points(cloud, count)
        return pool(inputs["features"], cloud, count)[0] * (1 + centres[..., None])

    return operator


def _cases(count: int) -> Iterator[tuple[str, Operator, Tensors]]:
    generator = torch.Generator().manual_seed(0)
    points, query = random_shapes(2, count + count // 2)[0].split([count, count // 2], 1)

    def sample(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator) + 0.5

    def field(channels: int, at: Tensor = points) -> Tensors:
        return {"features": sample(*at.shape[:-1], channels), "points": at, "sigma": torch.tensor(count**-0.5)}

    def layer(c_in: int, c_out: int, taps: int = 27, at: Tensor = points) -> Tensors:
        return {**field(c_in, at), "weight": sample(taps, c_in, c_out), "kernel_scale": torch.tensor(1.0)}

    yield "conv 4 to 64", _convolve, layer(4, 64)
    yield "conv 64 to 64, at queries", _convolve, {**layer(64, 64), "query": query}
    yield "conv 17 to 24", _convolve, layer(17, 24)
    yield "conv 40 to 24, free offsets", _convolve, {**layer(40, 24, 8), "offsets": sample(8, 3)}
    yield "conv 16 to 32, 2-D, packed", _convolve, layer(16, 32, 9, points.flatten(0, 1)[:, :2])
    yield "field gradient", _gradient, field(3)
    yield "pool", _pool(points), {"features": sample(2, count, 8)}
    yield "pool, large cloud", _pool(random_shapes(1, 10 * count)[0]), {"features": sample(1, 10 * count, 8)}
