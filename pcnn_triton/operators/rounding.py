"""Warn where coordinates are too coarsely rounded for σ."""

import warnings

import torch
from torch import Tensor

from pcnn_triton.operators.layout import Layout

COARSE_ROUNDING = 0.05  # of σ


def rounding_in_sigmas(points: Tensor, sigma: Tensor, layout: Layout) -> Tensor:
    """The step between neighbouring floats at the median point: a few far outliers do no harm."""
    sample = slice(None, None, points.shape[0] // 1024 + 1)
    in_sigmas = points[sample].abs().amax(1).to(sigma.dtype) / (sigma[layout.batch[sample]] if sigma.ndim else sigma)
    return in_sigmas.median() * torch.finfo(points.dtype).eps


def warn_if_coarse(name: str, dtype: torch.dtype, step: float) -> None:
    if step > COARSE_ROUNDING and dtype != torch.float64:
        warnings.warn(
            f"{name} are {str(dtype).removeprefix('torch.')} and so far from the origin that their rounding step "
            f"is about {step:.2g} times sigma. Keep them in float64, or centre them before narrowing.",
            stacklevel=5,
        )
