"""Estimate the noise from what patches leave unexplained, and tell it from shape and from the faces of a thin part."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton.backends.patches import Patches, Samples
from pcnn_triton.operators.surface.regions import Regions

SMALLEST_PATCH = 20  # points
LARGEST_PATCH = 5120
_ABSORBED = 4.0  # points' worth of noise that a fit takes for shape
_THICKEST = 0.02  # misfit of a patch that is wide enough to tell the noise from the surface
_QUANTILE = 0.4  # of a region's patches; those above it may hold a crease
_QUANTILE_BIAS = 1.2  # the noise's variance over that quantile
_SHAPE_GROWTH = 4.0  # of the residual that shape leaves, when a patch doubles; the noise's stays as it is
_TWO_SHEETS = 1.5  # kurtosis that no noise has: a uniform one's is 1.8
_THIN_PART_TESTS = {60: 1.5, 240: 1.9, 960: 2.1}  # patch size: kurtosis that Gaussian noise all but never falls to
_THIN_SHARE = 0.005  # of the patches
_THIN_PART_PROBES = 1024


class _Typical(NamedTuple):
    """Of each region's patches."""

    misfit: Tensor  # in radii²
    residual: Tensor  # as a squared length
    kurtosis: Tensor


def unbiased_misfit(patches: Patches) -> Tensor:
    return patches.misfit / (1 - _ABSORBED / patches.support).clamp_min(0.1)


def noise_variance(samples: Samples, regions: Regions) -> Tensor:
    """`[regions]`, from the narrowest patches that are flat. Where none is, as in foliage, it is 0."""
    variance = torch.zeros(regions.count, dtype=torch.float32)
    waiting, size = torch.arange(regions.count), SMALLEST_PATCH
    narrow = _typical(samples, regions.probes, size)
    while len(waiting) and size < min(LARGEST_PATCH, samples.count):
        size *= 2
        wide = _typical(samples, regions.probes[waiting], size)
        is_flat = narrow.misfit < _THICKEST
        from_shape = (wide.residual - narrow.residual).clamp_min(0) / (_SHAPE_GROWTH - 1)
        found = (narrow.residual - from_shape).clamp_min(0).where(wide.kurtosis > _TWO_SHEETS, 0)
        variance[waiting[is_flat]] = _QUANTILE_BIAS * found[is_flat]
        waiting, narrow = waiting[~is_flat], _Typical(*(values[~is_flat] for values in wide))
    return variance


def has_thin_parts(samples: Samples) -> bool:
    """Whether some patches lie between two sheets of points."""
    probes = torch.arange(0, samples.count, samples.count // _THIN_PART_PROBES + 1)
    return any(
        (samples.fit(probes, size).kurtosis < least).float().mean() > _THIN_SHARE
        for size, least in _THIN_PART_TESTS.items()
        if size == min(_THIN_PART_TESTS) or 16 * size < samples.count  # any wider, and a patch spans the whole shape
    )


def _typical(samples: Samples, probes: Tensor, size: int) -> _Typical:
    probes = probes[:, :: min(max(size // (2 * SMALLEST_PATCH), 1), 16)]  # wide patches overlap, so fewer will do
    patches = samples.fit(probes.flatten(), size)
    misfit = unbiased_misfit(patches)
    # The weights fall off across the surface too, which hides a little of a thick layer.
    residual = misfit * patches.radius.square().float() / (1 - 4 * misfit).clamp_min(0.5)
    rank = int(_QUANTILE * probes.shape[1]) + 1
    return _Typical(*(values.view_as(probes).kthvalue(rank).values for values in (misfit, residual, patches.kurtosis)))
