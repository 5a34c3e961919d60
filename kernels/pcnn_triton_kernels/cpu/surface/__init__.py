"""The kernels of the surface fit: find a ball of points, fit a patch to it, and let the patches vote."""
