"""Triton kernels for PCNN, and their launchers. Launchers allocate and guard the device; autograd lives above."""
