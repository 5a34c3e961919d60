"""The sparse backend in plain torch: the CPU path, and the fallback on any other device."""

from pcnn_triton.backends.tiling import tile
from pcnn_triton.backends.torch_pairs import TorchPairs as pairs

KEEPS_ORDER = False

__all__ = ["KEEPS_ORDER", "farthest_points", "pairs", "tile"]
