"""Casts that cost nothing when there is nothing to do."""

import torch
from torch import Tensor


def as_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` takes microseconds even then."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
