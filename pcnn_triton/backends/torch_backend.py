"""The sparse backend in plain torch: the CPU path, and the fallback on any other device."""

from pcnn_triton.backends.tiling import tile
from pcnn_triton.backends.torch_pairs import TorchPairs as pairs
from pcnn_triton.backends.torch_sampling import farthest_points

NAME = "torch"
KEEPS_ORDER = False

__all__ = ["KEEPS_ORDER", "NAME", "farthest_points", "pairs", "tile"]
