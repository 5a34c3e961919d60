"""Reading and writing point clouds and meshes."""

from pcnn_triton.io.replacing import atomic

__all__ = ["atomic"]
