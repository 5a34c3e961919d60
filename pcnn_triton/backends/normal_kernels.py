"""The normal estimator's way to its kernels. They run on the CPU, wherever the points came from."""

import numpy as np
import torch
from torch import Tensor, nn

from pcnn_triton.backends import numba_backend  # noqa: F401 - tells the launcher which process owns the threads
from pcnn_triton_kernels.cpu.normals import (
    blocks,
    cells,
    constants,
    facets,
    patches,
    readout,
    refine,
    regions,
    tree,
    verdicts,
)
from pcnn_triton_kernels.cpu.normals.facets import Facets
from pcnn_triton_kernels.cpu.normals.lanes import LANES, Dense, tile_array
from pcnn_triton_kernels.cpu.normals.regions import Links
from pcnn_triton_kernels.cpu.normals.verdicts import Verdicts

__all__ = [
    "LANES",
    "Dense",
    "Facets",
    "Links",
    "Verdicts",
    "blocks",
    "cells",
    "constants",
    "facets",
    "patches",
    "readout",
    "refine",
    "regions",
    "tile_array",
    "tree",
    "verdicts",
]


def dense(layer: nn.Linear) -> Dense:
    weight = layer.weight.contiguous()
    bias = weight.new_zeros(weight.shape[0]) if layer.bias is None else layer.bias
    return Dense(weight, bias, *weight.shape)


def tensor(array: np.ndarray, dtype: type) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype))


def untiled(tiles: Tensor, count: int) -> Tensor:
    """`[count,C]` from `[tiles,C,16]`."""
    return tiles.mT.flatten(0, 1)[:count]
