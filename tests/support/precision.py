"""Set torch's switch for TF32, and put it back."""

import contextlib

import torch


@contextlib.contextmanager
def matmul_precision(value):
    """`monkeypatch` and `mock` cannot undo this: the attribute is not in the object's dictionary."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = value
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
