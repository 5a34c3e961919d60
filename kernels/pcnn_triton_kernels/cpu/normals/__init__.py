"""Kernels of the normal estimator. A program takes tiles of 16 points, and each lane of a vector is one point.

An array of C numbers for each point is `[tiles,C,16]`, in the k-d order of a `tree.Tree`. The last tile is padded.
"""
