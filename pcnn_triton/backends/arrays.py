"""Array routines for which torch's own CPU version is several times slower than NumPy's."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 1 << 22
_ALIGNMENT = 64
_LARGEST_MALLOC_THRESHOLD = (1 << 25) - (1 << 16)


def empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised tensor. NumPy asks Linux for huge pages, which makes first touch far cheaper."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if not like.is_cpu or size < _HUGE_PAGE_BYTES:
        return like.new_empty(shape, dtype=dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -memory.ctypes.data % _ALIGNMENT
    storage = torch.from_numpy(memory[skip : skip + size]).untyped_storage()
    return like.new_empty(0, dtype=dtype).set_(storage).resize_(shape)


@functools.cache
def raise_malloc_thresholds() -> None:
    """glibc gives every large block back to the system, to fault it in again, until it has freed a larger one."""
    torch.empty(_LARGEST_MALLOC_THRESHOLD, dtype=torch.uint8, device="cpu")


def flat_nonzero(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.flatten().nonzero()[:, 0]


def not_above(values: Tensor, limit: float) -> Tensor:
    """True for NaN."""
    return torch.from_numpy(~(values.numpy() > limit)) if values.is_cpu else ~(values > limit)


def argsort_rows(keys: Tensor) -> Tensor:
    """Repeatable, but not stable."""
    return torch.from_numpy(np.argsort(keys.numpy())) if keys.is_cpu else keys.argsort(dim=-1, stable=True)


def lexsort_rows(keys: Sequence[Tensor]) -> Tensor:
    """A stable argsort of each row by several keys, the first of which matters most."""
    if not keys[0].is_cpu:
        order = keys[-1].argsort(dim=1, stable=True)
        for key in reversed(keys[:-1]):
            order = order.gather(1, key.gather(1, order).argsort(dim=1, stable=True))
        return order
    # NumPy's fast sort is unstable, so each 32-bit digit of a key carries its place along.
    order = places = torch.arange(keys[0].shape[1], device="cpu").expand(keys[0].shape)
    for key in reversed(keys):
        for digit in _digits(key):
            packed = digit.gather(1, order).bitwise_left_shift_(31).bitwise_or_(places)
            packed.numpy().sort()
            order = order.gather(1, packed.bitwise_and_(2**31 - 1))
    return order


def _digits(key: Tensor) -> list[Tensor]:
    """int64 digits, least significant first, that sort as the key does. Integer keys are below 2³¹."""
    if not key.is_floating_point():
        return [key]
    bits = (key + 0.0).view(torch.int32 if key.dtype == torch.float32 else torch.int64)  # -0 becomes 0
    bits = bits ^ ((bits >> (8 * bits.element_size() - 1)) & torch.iinfo(bits.dtype).max)
    return [bits.long()] if key.dtype == torch.float32 else [bits & (2**32 - 1), bits >> 32]


def inverse(permutation: Tensor) -> Tensor:
    return unsort(torch.arange(len(permutation), device=permutation.device), permutation)


def unsort(values: Tensor, order: Tensor) -> Tensor:
    """Undo `values = original[order]`."""
    return torch.empty_like(values).scatter_(0, order, values)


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
        self._buffers: dict[tuple[str, torch.dtype], Tensor] = {}

    def __call__(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        size, dtype = math.prod(shape), dtype or self._like.dtype
        buffer = self._buffers.get((name, dtype))
        if buffer is None or len(buffer) < size:
            buffer = self._buffers[name, dtype] = empty((size + size // 4,), self._like, dtype)
        return buffer[:size].view(shape)
