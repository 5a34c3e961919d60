"""Move the points onto the surface, and find its normal and curvature there."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton.backends.patches import OPPOSED, Patches, Samples, Votes
from pcnn_triton.operators.surface.noise import LARGEST_PATCH, SMALLEST_PATCH, unbiased_misfit

_SIZES = [SMALLEST_PATCH << level for level in range((LARGEST_PATCH // SMALLEST_PATCH).bit_length())]
_LEAST_DOUBT = 1e-12
_NOISE_DOUBT = 2.0  # times the noise's variance; among patches that fit about this well, none is preferred
_CURVED_DOUBT = 1e-5  # times the squared curvature, likewise for clean points
_NOISE_LEFT = 3.0  # a fit leaves this many times the variance, over its support
_MOST_MISFIT = 2.7  # over the noise that is left: where a wider patch counts by half
_LEAST_RADIUS = 4.0  # in the noise's standard deviations; a smaller ball sees a fog, not a surface
_SURE_RADIUS = 7.0  # likewise; a normal from such a ball can tell the faces of a crease apart
_LONGEST_MOVE = 3.0  # likewise: where a move counts by half
_SAME_FACE = 0.65  # cosine between normals
_SAME_FACE_AS_GIVEN = 0.5
_COVERED = 0.1  # see `Votes.cover`
_WELL_COVERED = 3.0
_LEAST_GAIN = 0.1  # below it, a point is the centre of no wider patch


class Shape(NamedTuple):
    """With the samples' own points and normals, the surface at each."""

    hessian: Tensor  # [6,P]
    radius: Tensor  # [P]: of the patches that counted


def smooth_adaptively(samples: Samples, variance: Tensor, report: Callable[[float], object]) -> Shape:
    """Fit ever wider patches to the points as smoothed so far. Each counts only where it still agrees with them.

    Smoothed points hold less noise than raw ones, so each width's test for hidden detail is keener than the last.
    Once the normals are good enough, a patch keeps to one face of a crease.
    A patch of twice the size is fitted at half as many centres, so every width costs about the same.
    """
    shape = Shape(variance.new_zeros(6, samples.count), variance.new_zeros(samples.count))
    positions, noise_left = torch.arange(samples.count), variance.clone()
    is_raw, gain = torch.ones(samples.count, dtype=torch.bool), torch.ones_like(variance)
    for level, size in enumerate(_SIZES):
        centres = positions[:: 1 << level][gain[:: 1 << level] > _LEAST_GAIN]
        if level and (size > samples.count or not len(centres)):
            break
        votes = _wider_votes(samples, centres, size, noise_left) if level else _first_votes(samples, variance)
        cover = (votes.cover / _COVERED).clamp_max_(1)
        misfit = (votes.doubt / noise_left.clamp_min(1e-30) - _NOISE_DOUBT).clamp_min_(0)
        agreement = cover / (1 + (misfit / _MOST_MISFIT) ** 3)
        is_wide = votes.radius.square() > _LEAST_RADIUS**2 * variance
        leap = votes.shift.square().sum(0) / (_LONGEST_MOVE**2 * variance).clamp_min_(1e-30)
        move = agreement * is_wide / (1 + leap**3)
        gain = cover.where(is_raw, agreement)  # a point needs some normal and curvature, however poor the fit

        samples.points.addcmul_(votes.shift, move)
        _turn(samples.normals, votes.normal, gain * is_wide if samples.is_oriented else gain)
        shape.hessian.lerp_(votes.hessian, gain)
        shape.radius.lerp_(votes.radius, gain)
        noise_left = (_NOISE_LEFT * variance * votes.share).minimum(noise_left).lerp_(noise_left, (1 - move) ** 2)
        is_raw &= ~is_wide
        samples.least_cosine.fill_(OPPOSED).masked_fill_(shape.radius.square() > _SURE_RADIUS**2 * variance, _SAME_FACE)
        report((level + 1) / len(_SIZES))
    return shape


def smooth_at(samples: Samples, variance: Tensor, radius: float) -> Shape:
    """Project onto patches of one radius, or wider where that holds too few points."""
    positions, cover = torch.arange(samples.count), torch.zeros_like(variance)
    samples.own_radius.copy_(samples.fit(positions, SMALLEST_PATCH).radius.clamp_min(radius))
    found: list[Patches] = []
    for stride in (4096, 1024, 256, 64, 16, 4, 1):  # only as many centres as it takes to cover the points
        centres = positions[::stride][cover[::stride] < _WELL_COVERED]
        found.append(samples.fit(centres, SMALLEST_PATCH, radius))
        votes = samples.vote(found[-1], _doubt(found[-1], variance))
        _give_sides(samples, votes.normal)
        cover += votes.cover
    patches = Patches(*(torch.cat(parts) for parts in zip(*found, strict=True)))
    votes = samples.vote(patches, _doubt(patches, variance))
    samples.points.add_(votes.shift)
    _turn(samples.normals, votes.normal, torch.ones_like(variance))
    return Shape(votes.hessian, votes.radius)


def _first_votes(samples: Samples, variance: Tensor) -> Votes:
    if samples.is_oriented:
        samples.least_cosine.fill_(_SAME_FACE_AS_GIVEN)
    patches = samples.fit(torch.arange(samples.count), SMALLEST_PATCH)
    samples.own_radius.copy_(patches.radius)
    _give_sides(samples, patches.coefficients[:, 1:4].T)
    samples.least_cosine.fill_(OPPOSED)  # a point whose given normal is wrong may still join the right face
    from_curvature = _CURVED_DOUBT * patches.coefficients[:, 4:].square().sum(1)
    return samples.vote(patches, _doubt(patches, variance) + from_curvature)


def _wider_votes(samples: Samples, centres: Tensor, size: int, noise_left: Tensor) -> Votes:
    patches = samples.fit(centres, size)
    return samples.vote(patches, _doubt(patches, noise_left))


def _doubt(patches: Patches, variance: Tensor) -> Tensor:
    from_noise = _NOISE_DOUBT * variance[patches.centres] / patches.radius.square().float()
    return unbiased_misfit(patches) + from_noise + _LEAST_DOUBT


def _give_sides(samples: Samples, normals: Tensor) -> None:
    """To the points that have no normal yet, since votes are turned to a point's own side before they are averaged."""
    is_unknown = samples.normals.square().sum(0) == 0
    _turn(samples.normals, normals, is_unknown.float())


def _turn(normals: Tensor, towards: Tensor, gain: Tensor) -> None:
    normals.lerp_(towards, gain)
    normals.mul_(normals.square().sum(0).clamp_min_(1e-30).rsqrt_())
