"""Derivatives of the Gaussian are the Gaussian times Hermite polynomials."""

from collections.abc import Sequence

from torch import Tensor


def derivative_factor(v: Tensor, order: Sequence[int]) -> Tensor | float:
    """The polynomial p in `∂^order exp(-|v|²/2) = p(v) exp(-|v|²/2)`. The first axis of `v` is D."""
    factor: Tensor | float = 1.0
    for axis, degree in enumerate(order):
        if degree:
            previous: Tensor | float = 1.0
            current = -v[axis]
            for n in range(1, degree):
                previous, current = current, -v[axis] * current - n * previous
            factor = current if isinstance(factor, float) else factor * current
    return factor
