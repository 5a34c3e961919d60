"""Array routines for which torch's own CPU version is several times slower than NumPy's."""

import math

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 1 << 22
_ALIGNMENT = 64


def empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised tensor. NumPy asks Linux for huge pages, which makes first touch far cheaper."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if not like.is_cpu or size < _HUGE_PAGE_BYTES:
        return like.new_empty(shape, dtype=dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -memory.ctypes.data % _ALIGNMENT
    storage = torch.from_numpy(memory[skip : skip + size]).untyped_storage()
    return like.new_empty(0, dtype=dtype).set_(storage, 0, shape)


def flat_nonzero(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.flatten().nonzero()[:, 0]


def argsort_rows(keys: Tensor) -> Tensor:
    """Repeatable, but not stable."""
    return torch.from_numpy(np.argsort(keys.numpy())) if keys.is_cpu else keys.argsort(dim=-1, stable=True)


def add_rows(total: Tensor, index: Tensor, rows: Tensor) -> None:
    """`total[index] += rows` with repeated indices, by whichever routine is deterministic on the device."""
    if total.is_cpu:
        total.index_add_(0, index, rows)
    else:
        total.index_put_((index,), rows, accumulate=True)


def ranges(first: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Join the ranges `first[j] + arange(counts[j])`. Returns each element's j, and the elements."""
    owner = torch.repeat_interleave(counts)
    shift = first - counts.cumsum(0) + counts
    return owner, shift[owner] + torch.arange(len(owner), device=first.device)


class Scratch:
    """Named buffers that the chunks of one call share, so that they stay in cache."""

    def __init__(self, like: Tensor) -> None:
        self._like = like
        self._buffers: dict[str, Tensor] = {}

    def __call__(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        size = math.prod(shape)
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            buffer = self._buffers[name] = empty((size + size // 4,), self._like, dtype)
        return buffer[:size].view(shape)
