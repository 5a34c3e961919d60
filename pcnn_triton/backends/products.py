"""Matrix products, each by the fastest route that torch offers on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pcnn_triton.backends.arrays import Scratch
import os
MODE = os.environ.get("MODE", "")


def working_dtype(values: Tensor) -> torch.dtype:
    """The values' own dtype, unless it is a half precision that this CPU would emulate slowly."""
    if values.is_cpu and values.dtype == torch.float16:
        return torch.float32
    if values.is_cpu and values.dtype == torch.bfloat16 and not _has_bfloat16():
        return torch.float32
    return values.dtype


def _has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def _image(matrix: Tensor) -> Tensor:
    return matrix.view(1, -1, 1, matrix.shape[1]).permute(0, 3, 1, 2)


def _matrix(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).reshape(-1, image.shape[1])


def _prefers_convolution(a: Tensor, work: int) -> bool:
    return a.is_cpu and a.dtype == torch.float32 and work > 1 << 24


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not _prefers_convolution(a, a.numel() * b.shape[1]):
        dtype = working_dtype(a)
        return (a.to(dtype) @ b.to(dtype)).to(a.dtype)
    if not a.is_contiguous():
        return torch.nn.grad.conv2d_weight(_image(b), (len(a), b.shape[1], 1, 1), _image(a.T))[:, :, 0, 0]
    if b.is_contiguous():
        return _matrix(F.conv_transpose2d(_image(a), b[:, :, None, None]))
    return _matrix(F.conv2d(_image(a), b.T[:, :, None, None]))


def gather_tiles(phi: Tensor, values: Tensor, out: Tensor, scratch: Scratch) -> None:
    """`[M,P,K] × [P,K,C] → [P,M,C]`."""
    rows, tiles, _ = phi.shape
    channels = values.shape[2]
    if channels < 16:
        out.copy_(torch.bmm(values.mT, phi.permute(1, 2, 0), out=scratch("transposed", tiles, channels, rows)).mT)
    elif "g" in MODE:
        image = F.conv_transpose2d(_image(phi.flatten(1)), values.view(-1, channels, 1, 1), groups=tiles)
        out.copy_(_matrix(image).view(rows, tiles, channels).transpose(0, 1))
    else:
        torch.bmm(phi.transpose(0, 1), values, out=out)


def scatter_tiles(phi: Tensor, values: Tensor, scratch: Scratch) -> Tensor:
    """`[M,P,K] × [P,M,C] → [P,K,C]`."""
    rows, tiles, length = phi.shape
    channels = values.shape[2]
    if channels < 16:
        return torch.bmm(values.mT, phi.transpose(0, 1), out=scratch("parts", tiles, channels, length)).mT
    if "s" in MODE:
        v = scratch("v", rows, tiles, channels).copy_(values.transpose(0, 1))
        return torch.nn.grad.conv2d_weight(_image(v.flatten(1)), (tiles * length, channels, 1, 1), _image(phi.flatten(1)), groups=tiles).view(tiles, length, channels)
    return torch.bmm(phi.permute(1, 2, 0), values, out=scratch("parts", tiles, length, channels))


def pair_products(left: Tensor, right: Tensor, scratch: Scratch) -> Tensor:
    """`[P,M,C] × [P,K,C] → [P,M,K]`."""
    return torch.bmm(left, right.mT, out=scratch("pair products", *left.shape[:2], right.shape[1]))
