"""Vectors and matrices in torch. Axes come first, as in `[3,N]` and `[3,3,N]`, so that loops run along N."""

import torch
from torch import Tensor

from pcnn_triton.backends.normal_kernels import constants


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


def outer(vectors: Tensor) -> Tensor:
    return vectors[:, None] * vectors[None]


def unit(vectors: Tensor) -> Tensor:
    return vectors * dot(vectors, vectors).rsqrt()


def trace(matrices: Tensor) -> Tensor:
    return matrices[0, 0] + matrices[1, 1] + matrices[2, 2]


def _sharpened(matrices: Tensor) -> Tensor:
    """The square, scaled to trace 1. The offset keeps repeated squaring out of slow denormals."""
    square = dot(matrices[:, :, None], matrices[:, None]) + 1e-18
    return square / trace(square)


def main_axis(matrices: Tensor) -> Tensor:
    """The leading unit eigenvector of positive semi-definite matrices, with either sign."""
    for _ in range(constants.SQUARINGS):
        matrices = _sharpened(matrices)
    x, y, z = matrices[0, 0], matrices[1, 1], matrices[2, 2]
    return unit(matrices[0].where((x >= y) & (x >= z), matrices[1].where(y >= z, matrices[2])))


def tangents(normals: Tensor) -> tuple[Tensor, Tensor]:
    """Two unit vectors at right angles to each normal and to each other."""
    x, y, z = normals
    zero = torch.zeros_like(x)
    first = unit(torch.stack([-y, x, zero]).where(z.abs() < 0.7, torch.stack([zero, -z, y])))
    return first, torch.linalg.cross(normals, first, dim=0)
