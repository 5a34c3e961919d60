"""Read and write the blocks of rows that backends work in."""

from collections.abc import Iterable

from torch import Tensor

from pcnn_triton.backends import products
from pcnn_triton.backends.arrays import empty
from pcnn_triton.backends.interface import Rows, RowValues


def take(values: Tensor, rows: Rows) -> Tensor:
    return values.contiguous() if rows is None else values.index_select(0, rows)


def assemble(blocks: Iterable[tuple[Rows, Tensor]], shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Blocks that cover every row once, as one tensor."""
    out = None
    for rows, block in blocks:
        if rows is None:
            out = block
        else:
            out = empty(shape, like) if out is None else out
            out.index_copy_(0, rows, block)
    return like.new_zeros(shape) if out is None else out


def spread_over_taps(values: Tensor, weight: Tensor) -> RowValues:
    """`Σ_m values[q,m] weight[l,c,m]` as `[rows,L,C]`."""
    matrix = weight.flatten(0, 1).T
    return lambda rows: products.matmul(take(values, rows), matrix).unflatten(1, weight.shape[:2])
