"""Oriented normals from a trained network whose weights ship with the package."""

from pcnn_triton.normals.entry import estimate_normals

__all__ = ["estimate_normals"]
