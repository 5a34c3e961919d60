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
_MOST_UNUSUAL = 3.0  # over the cloud's median noise, for a thick layer
_TWO_SHEETS = 1.5  # kurtosis that no noise has: a uniform one's is 1.8
_THIN_PART_TESTS = {60: 1.5, 240: 1.9, 960: 2.1}  # patch size: kurtosis that Gaussian noise all but never falls to
_THIN_SHARE = 0.005  # of the patches
_ROUGH_PATCH = 60  # points
_ROUGH = 2.0  # residual over the noise's variance
_ROUGH_SHARE = 0.01
_NO_NOISE = 1e-6  # in radii²
_PROBES = 1024


class _Typical(NamedTuple):
    """Of each region's patches."""

    misfit: Tensor  # in radii²
    residual: Tensor  # as a squared length
    kurtosis: Tensor


def unbiased_misfit(patches: Patches) -> Tensor:
    return patches.misfit / (1 - _ABSORBED / patches.support).clamp_min(0.1)


def noise_variance(samples: Samples, regions: Regions) -> Tensor:
    """`[regions]`, from the narrowest patches that are flat.

    From far enough, a tree's crown or a street is a flat layer too. So a thick layer is noise only if most of the
    cloud is about as noisy, and other regions, like those that are never flat, take the cloud's median.
    """
    variance, is_known = torch.zeros(regions.count, dtype=torch.float32), torch.zeros(regions.count, dtype=torch.bool)
    waiting, size = torch.arange(regions.count), SMALLEST_PATCH
    narrow = _typical(samples, regions.probes, size)
    is_thin, at_most = narrow.misfit < _THICKEST, _QUANTILE_BIAS * narrow.residual
    while len(waiting) and size < min(LARGEST_PATCH, samples.count):
        size *= 2
        wide = _typical(samples, regions.probes[waiting], size)
        is_flat = narrow.misfit < _THICKEST
        from_shape = (wide.residual - narrow.residual).clamp_min(0) / (_SHAPE_GROWTH - 1)
        found = (narrow.residual - from_shape).clamp_min(0).where(wide.kurtosis > _TWO_SHEETS, 0)
        variance[waiting[is_flat]], is_known[waiting[is_flat]] = _QUANTILE_BIAS * found[is_flat], True
        waiting, narrow = waiting[~is_flat], _Typical(*(values[~is_flat] for values in wide))
    usual = variance.median()
    variance = variance.maximum(at_most.minimum(usual))  # among clutter, the shape's share hides the noise
    return variance.where(is_thin | (is_known & (variance <= _MOST_UNUSUAL**2 * usual)), usual)


def needs_normals(samples: Samples, variance: Tensor) -> bool:
    """Whether a patch could mix two faces: some lie between two sheets, or on a noisy crease, rib or rod."""
    probes = torch.arange(0, samples.count, samples.count // _PROBES + 1)
    patches = samples.fit(probes, _ROUGH_PATCH)
    noise = variance[probes] / patches.radius.square()
    if ((noise > _NO_NOISE) & (patches.misfit > _ROUGH * noise)).float().mean() > _ROUGH_SHARE:
        return True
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
