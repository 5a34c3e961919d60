"""Numba kernels for the CPU, and their launchers. Nothing here imports Triton."""
