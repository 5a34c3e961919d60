"""Choose a backend. Nothing here imports Triton or Numba until a computation needs it."""

import functools
import importlib
import os
import warnings
from typing import cast

import torch

from pcnn_triton.backends.interface import Backend

NAMES = ("auto", "triton", "numba", "torch", "reference")

IMPORTING_PROCESS = os.getpid()
"""Any other process that sees this was forked."""


def load(name: str, device: torch.device) -> Backend:
    """The sparse backend that runs on `device` under this name. Ops call it when they run, not when traced."""
    if name == "auto":
        name = "numba" if device.type == "cpu" else "triton" if device.type == "cuda" else "torch"
        name = "torch" if name == "triton" and not _triton_works(device) else name
    elif name == "triton" and (problem := _triton_problem(device)):
        raise RuntimeError(f'backend="triton" cannot run: {problem}')
    elif name == "numba" and device.type != "cpu":
        raise RuntimeError(f'backend="numba" cannot run: the tensors are on {device}. Move them to the CPU.')
    return _module(name)


def can_capture(device: torch.device) -> bool:
    """Whether a CUDA graph can hold the default backend's work. The torch backend reads values on the host."""
    return device.type == "cuda" and _triton_works(device)


@functools.cache
def _module(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{name}_backend"))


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
