"""Generated shapes to try the layers on."""

from pcnn_triton.training.synthetic.shapes import NAMES, random_shapes

__all__ = ["NAMES", "random_shapes"]
