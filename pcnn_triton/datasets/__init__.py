"""Folders of shapes, recognised from their layout and prepared for training."""

from pcnn_triton.datasets.loading import load
from pcnn_triton.datasets.shapes import Dataset, Shapes

__all__ = ["Dataset", "Shapes", "load"]
