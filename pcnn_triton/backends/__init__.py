"""Choose a backend. Nothing here imports Triton until a computation needs it."""

import functools
import importlib
import warnings
from typing import cast

import torch

from pcnn_triton.backends.interface import Backend

NAMES = ("auto", "triton", "torch", "reference")


def load(name: str, device: torch.device) -> Backend:
    """The sparse backend that runs on `device` under this name. Ops call it when they run, not when traced."""
    use_triton = name == "triton" or (name == "auto" and device.type == "cuda" and _triton_works(device))
    if name == "triton" and (problem := _triton_problem(device)):
        raise RuntimeError(f'backend="triton" cannot run: {problem}')
    module = "triton_backend" if use_triton else "torch_backend"
    return cast(Backend, importlib.import_module(f"{__name__}.{module}"))


@functools.cache
def _triton_works(device: torch.device) -> bool:
    problem = _triton_problem(device)
    if problem:
        warnings.warn(f"pcnn_triton is using its slower torch backend on {device}: {problem}", stacklevel=2)
    return not problem


@functools.cache
def _triton_problem(device: torch.device) -> str | None:
    try:
        kernels = importlib.import_module("pcnn_triton_kernels.runtime")
    except ImportError as error:
        return f"Triton did not import ({error}). On Linux, run `pip install triton`."
    return cast(str | None, kernels.why_unusable(device))
