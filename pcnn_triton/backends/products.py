"""Matrix products by the fastest route that torch's public API offers on the device.

On the CPU `torch.matmul` is MKL, which leaves half of an AMD core's AVX-512 unused. A channels-last 1×1
convolution is the same product through oneDNN, which does not.
"""

import functools

import torch
import torch.nn.functional as F
import torch.nn.grad
from torch import Tensor

from pcnn_triton.backends.arrays import Scratch, empty

NARROW = 16  # columns; fewer than a vector holds
_LEAST_WORK = 1 << 24  # multiply-adds that repay oneDNN's set-up
_LARGE_RESULT = 1 << 21


@functools.cache
def _has_wide_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def round_rows(rows: int) -> int:
    """oneDNN compiles for each new shape, which takes milliseconds. This leaves four sizes to an octave."""
    step = 1 << max(rows.bit_length() - 3, 0)
    return -(-rows // step) * step


def matmul(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix`, where `rows` is contiguous and `matrix` or its transpose is."""
    count = len(rows)
    rows, use_onednn = _prepare(rows, matrix.shape[1])
    if not use_onednn:
        product = rows @ matrix
    elif matrix.is_contiguous():
        product = _matrix(F.conv_transpose2d(_image(rows), matrix[:, :, None, None]))
    else:
        product = _matrix(F.conv2d(_image(rows), matrix.T[:, :, None, None]))
    return product[:count]


def add_outer_products(total: Tensor | None, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """`total + a.T @ b` in `dtype`, reusing the memory of `total`."""
    a, use_onednn = _prepare(a, b.shape[1])
    b, shape = _padded(b, len(a)), (a.shape[1], b.shape[1])
    if use_onednn and shape[0] * shape[1] > _LARGE_RESULT:
        # oneDNN's weight gradient is three times slower than this once its result leaves the cache.
        total = empty(shape, a, dtype).zero_() if total is None else total
        step = round_rows(_LARGE_RESULT // 2 // shape[1] + 1)
        columns = empty((step, len(a)), a)
        for part, out in zip(a.split(step, 1), total.split(step), strict=True):
            out += matmul(columns[: len(out)].copy_(part.T), b)
        return total
    product = torch.nn.grad.conv2d_weight(_image(b), (*shape, 1, 1), _image(a)).view(shape) if use_onednn else a.T @ b
    return product.to(dtype) if total is None else total.add_(product)


def per_tile(a: Tensor, b: Tensor, scratch: Scratch, name: str = "product") -> Tensor:
    """`a @ b` over a leading axis of tiles, usually in a scratch buffer."""
    (tiles, rows, inner), columns = a.shape, b.shape[2]
    if inner > 1 and columns < min(NARROW, rows):  # MKL is several times faster with the short side as its rows
        return per_tile(b.mT, a.mT, scratch, name).mT
    return (torch.mul if inner == 1 else torch.bmm)(a, b, out=scratch(name, tiles, rows, columns, dtype=a.dtype))


def _prepare(rows: Tensor, columns: int) -> tuple[Tensor, bool]:
    """The rows, padded if oneDNN will get them, and whether a convolution is the way there."""
    is_large = rows.is_cpu and rows.numel() * columns >= _LEAST_WORK and _has_wide_onednn()
    if is_large and rows.dtype != torch.float64:
        rows = _padded(rows, round_rows(len(rows)))
    return rows, is_large and rows.dtype == torch.float32


def _padded(rows: Tensor, count: int) -> Tensor:
    return rows if len(rows) == count else F.pad(rows, (0, 0, 0, count - len(rows)))


def _image(matrix: Tensor) -> Tensor:
    return matrix.view(1, -1, 1, matrix.shape[1]).permute(0, 3, 1, 2)


def _matrix(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
