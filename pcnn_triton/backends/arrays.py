"""Small routines on indices."""

from collections.abc import Sequence

import torch
from torch import Tensor


def lexsort(keys: Sequence[Tensor], order: Tensor) -> Tensor:
    """Rearrange the indices `order` by several keys, the first of which matters most. Ties keep their order."""
    for key in reversed(keys):
        order = order[key[order].argsort(stable=True)]
    return order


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
