"""Filter offsets on a regular grid."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcnn_triton._common import checks


@dataclass(frozen=True)
class Grid:
    """A centred grid of offsets in units of σ, in row-major order with the last axis fastest.

    Args:
        size: offsets along every axis, or a tuple with a count for each.
        spacing: the distance between neighbouring offsets.

    Example:
        >>> Grid(size=2, spacing=1.0).offsets(2).tolist()
        [[-0.5, -0.5], [-0.5, 0.5], [0.5, -0.5], [0.5, 0.5]]
    """

    size: int | tuple[int, ...] = 3
    spacing: float = 2.0

    def __post_init__(self) -> None:
        for size in self.size if isinstance(self.size, tuple) else (self.size,):
            checks.whole_number("size", size)
        checks.number("spacing", self.spacing)

    def shape(self, dims: int) -> tuple[int, ...]:
        """The count of offsets along each of `dims` axes.

        Example:
            >>> Grid().shape(2)
            (3, 3)
        """
        if not isinstance(self.size, tuple):
            return (self.size,) * dims
        if len(self.size) != dims:
            raise ValueError(f"size must have one entry for each of the points' {dims} axes, but got {self.size}")
        return self.size

    def offsets(self, dims: int, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
        """`[L, dims]`.

        Example:
            >>> Grid().offsets(3).shape
            torch.Size([27, 3])
        """

        def line(size: int) -> Tensor:
            end = (size - 1) / 2 * self.spacing
            return torch.linspace(-end, end, size, dtype=dtype, device=device)

        shape = self.shape(dims)
        lines = {size: line(size) for size in set(shape)}
        return torch.cartesian_prod(*[lines[size] for size in shape]).view(-1, dims)
