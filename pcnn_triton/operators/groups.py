"""Grouped convolution, as a few dense ones.

The Gaussian sum costs the same for any grouping, and far more than a narrow weight product. So groups are bundled, and
each bundle is one convolution with a block-diagonal weight: the cost is linear in the channels, on every backend.
"""

import torch
from torch import Tensor

from pcnn_triton._common import checks

_BUNDLE = 32  # channels


def check_groups(groups: int, **channels: int) -> None:
    checks.whole_number("groups", groups)
    for name, count in channels.items():
        if count % groups:
            raise ValueError(f"groups must divide {name}, {count}, but got {groups}")


def block_diagonal(weight: Tensor, groups: int) -> Tensor:
    """`[L,C_in/groups,C_out] → [L,C_in,C_out]`."""
    if groups == 1:
        return weight
    is_own = torch.eye(groups, dtype=torch.bool, device=weight.device)[:, None, :, None]
    return torch.unflatten(weight, 2, (groups, -1))[:, None].where(is_own, 0).flatten(3).flatten(1, 2)


def bundles(values: Tensor, weight: Tensor, groups: int) -> list[tuple[Tensor, Tensor]]:
    """The values and dense weight of each convolution, whose outputs join in this order."""
    if groups == 1:
        return [(values, weight)]
    c_in, c_out = weight.shape[1], weight.shape[2] // groups
    together = max(_BUNDLE // min(c_in, c_out), 1)
    pairs = zip(values.split(together * c_in, 1), weight.split(together * c_out, 2), strict=True)
    return [(part, block_diagonal(own, own.shape[2] // c_out)) for part, own in pairs]
