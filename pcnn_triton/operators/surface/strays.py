"""Find the points that belong to no surface."""

import torch
from torch import Tensor

from pcnn_triton.backends.patches import Samples
from pcnn_triton.operators.surface.noise import SMALLEST_PATCH, unbiased_misfit
from pcnn_triton.operators.surface.regions import Regions

_SIGMAS = 6.0
_HOVERING = 0.5  # of the region's smallest patches' radius, which makes about 1.3 spacings
_LONELY = 2.0  # likewise
_FAR_OFF = 20.0  # likewise; from so far, a whole cloud is a dot, and some patch passes through it
_ON_OWN_PATCH = 0.1  # radii; a sparse but smooth part lies closer than this
_LEAST_SUPPORT = 7.0  # a patch has six unknowns, so with less it passes through any points at all
_LEAST_SHARE_ON_PATCHES = 0.3  # a region with fewer may hold nothing but strays, so its own spacing is no standard
_MOST_UNEVEN = 3.0  # its radius then counts up to this many times the cloud's median


def find_strays(samples: Samples, regions: Regions, variance: Tensor) -> Tensor:
    """`[P]` bool: the points that hover over a surface, and the lonely ones whose neighbours form none with them."""
    patches = samples.fit(torch.arange(samples.count), SMALLEST_PATCH, skips_centre=True)
    value, slope = patches.coefficients[:, 0], patches.coefficients[:, 1:4]
    height, roughness = value.abs() / slope.norm(dim=1).clamp_min(0.3), unbiased_misfit(patches).sqrt()
    is_patch = patches.support > _LEAST_SUPPORT
    is_on_patch = is_patch & (height.hypot(roughness) < _ON_OWN_PATCH)

    usual_radius = patches.radius[regions.probes].median(1).values
    is_sparse_surface = is_on_patch[regions.probes].float().mean(1) > _LEAST_SHARE_ON_PATCHES
    usual_radius = usual_radius.where(is_sparse_surface, usual_radius.clamp_max(_MOST_UNEVEN * usual_radius.median()))
    usual_radius, noise = regions.spread(usual_radius), regions.spread(variance.sqrt())

    is_hovering = is_patch & (height > _SIGMAS * roughness)
    is_hovering &= height * patches.radius > torch.maximum(_HOVERING * usual_radius, _SIGMAS * noise)
    is_lonely = patches.radius > torch.hypot(_LONELY * usual_radius, _SIGMAS * noise)
    return is_hovering | (is_lonely & ~is_on_patch) | (patches.radius > _FAR_OFF * usual_radius)
