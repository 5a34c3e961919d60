"""From the rows of an array to the fitted surface at each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcnn_triton._common.equal_rows import group_rows
from pcnn_triton.backends.arrays import inverse
from pcnn_triton.backends.patches import Samples
from pcnn_triton.errors import InputError
from pcnn_triton.operators.surface.noise import needs_normals, noise_variance
from pcnn_triton.operators.surface.regions import Regions
from pcnn_triton.operators.surface.smoothing import smooth_adaptively, smooth_at
from pcnn_triton.operators.surface.strays import find_strays
from pcnn_triton.ops.nearest import nearest_rows
from pcnn_triton.ops.tile import tile

_RADIUS_PER_SCALE = 8**0.5  # a patch's weights then have the standard deviation `scale` along the surface
_FEWEST_POINTS = 3
_SAMPLE = 256
_SAME = 1e-3  # in the working unit, which is about a spacing
_FARTHEST = 1e9


class SurfaceFit(NamedTuple):
    """A row for each point, in the points' units. It is NaN where the point is not finite.

    A stray takes no part in the fit. It stays where it is, and has the other values of the nearest point that does.
    """

    points: np.ndarray  # [N,3] float64: on the surface; a row that is not finite stays as it is
    normals: np.ndarray  # [N,3] float32, of unit length: on the side of those given, or else on either
    curvatures: np.ndarray  # [N,2] float64, k1 ≥ k2: positive where the surface bends away from the normal
    noise: np.ndarray  # [N] float64: its standard deviation across the surface, over some thousand points around
    scale: np.ndarray  # [N] float64: of the patches that counted
    is_stray: np.ndarray  # [N] bool


def fit_surface(
    points: np.ndarray,
    normals: np.ndarray | None = None,
    scale: float | None = None,
    *,
    find_normals: Callable[[], np.ndarray] | None = None,
    finds_strays: bool = True,
    report: Callable[[float], object] = lambda _: None,
) -> SurfaceFit:
    """The surface that `[N,3]` float64 points sample. The result does not depend on the order of the rows.

    Args:
        normals: `[N,3]`, which may be rough, of any length, or NaN where unknown. Points whose normals oppose each
            other are not fitted together, which keeps the two faces of a thin part apart.
        scale: the width of every patch, as a Gaussian's σ. By default each point's follows its spacing and noise.
        find_normals: is called for `normals` if there are none and the cloud has thin parts or creases.
        finds_strays: False lets every point take part.
        report: is called with the fraction that is done.
    """
    finite = np.flatnonzero(np.isfinite(points).all(1))
    distinct, first, groups, unit = _distinct(points[finite])
    with torch.device("cpu"), torch.no_grad():
        working = torch.from_numpy(distinct)
        samples, is_stray = _samples(working), torch.zeros(len(working), dtype=torch.bool)
        if finds_strays:
            regions = Regions(samples.count)
            is_stray[samples.order] = find_strays(samples, regions, noise_variance(samples, regions))
            is_stray &= 2 * is_stray.sum() < len(is_stray) - _FEWEST_POINTS  # or there is no surface to stray from
        kept = (~is_stray).nonzero()[:, 0]
        samples = samples if len(kept) == len(working) else _samples(working[kept])
        regions, before = Regions(samples.count), samples.points.clone()
        if normals is None:
            variance = regions.spread(noise_variance(samples, regions))
            if find_normals and needs_normals(samples, variance):
                normals = find_normals()
        if normals is not None:
            samples.orient(_unit_rows(normals[finite[first[kept.numpy()]]]))
            variance = regions.spread(noise_variance(samples, regions))  # of one face at a time

        if scale is None:
            shape = smooth_adaptively(samples, variance, report)
        else:
            widest = 4 * float(before.abs().max())  # this holds every point, and wider only loses digits
            shape = smooth_at(samples, variance, min(_RADIUS_PER_SCALE * scale / unit, widest))
        shifts = (samples.points - before).float()
        curvatures = _principal_curvatures(shape.hessian, samples.normals)
        table = torch.cat([shifts, samples.normals, curvatures, variance.sqrt()[None], shape.radius[None]]).T
        found = table[_stand_ins(working, is_stray, kept[samples.order])[groups]].numpy()

    rows, strays = np.full((len(points), found.shape[1]), np.nan, np.float32), np.zeros(len(points), bool)
    rows[finite], strays[finite] = found, is_stray.numpy()[groups]
    rows[strays | np.isnan(rows[:, 0]), :3] = 0
    report(1.0)
    return SurfaceFit(
        points=points + rows[:, :3] * unit,
        normals=rows[:, 3:6].copy(),
        curvatures=rows[:, 6:8] / unit,
        noise=rows[:, 8] * unit,
        scale=rows[:, 9] * (unit / _RADIUS_PER_SCALE),
        is_stray=strays,
    )


def _distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.float64]:
    """The distinct points, centred and in a working unit; each one's first row; each row's point; and that unit."""
    first, groups = group_rows(points)
    if len(first) < _FEWEST_POINTS:
        raise InputError(f"a surface needs at least {_FEWEST_POINTS} distinct finite points, but got {len(first)}")
    # Hashes put the points in random order, so the first few are a fair sample.
    centred = points[first] - np.median(points[first[:_SAMPLE]], axis=0)
    unit = 3 * np.quantile(np.abs(centred[:_SAMPLE]).max(1), 0.75) / np.sqrt(len(first))
    working = centred.clip(-_FARTHEST * unit, _FARTHEST * unit) / unit
    # Copies that differ only by rounding would fill each other's patches.
    near_first, near_groups = group_rows(np.rint(working / _SAME))
    return working[near_first], first[near_first], near_groups[groups], unit


def _samples(points: Tensor) -> Samples:
    count = len(points)
    return Samples(tile(points, torch.zeros(count, dtype=torch.int64), torch.tensor([0, count]), 1, count, "numba"))


def _unit_rows(normals: np.ndarray) -> Tensor:
    """An unknown normal becomes 0, which opposes none."""
    rows = torch.from_numpy(normals).double()
    return (rows / rows.norm(dim=1, keepdim=True)).nan_to_num(0, 0, 0)


def _stand_ins(points: Tensor, is_stray: Tensor, fitted: Tensor) -> Tensor:
    """Each point's place among the `fitted` ones. A stray has its nearest's."""
    if len(fitted) == len(points):
        return inverse(fitted)
    one_cloud = torch.zeros(len(points), dtype=torch.int64)
    places = nearest_rows(points, one_cloud, is_stray, points[fitted], one_cloud[: len(fitted)])
    return places.index_copy_(0, fitted, torch.arange(len(fitted)))


def _principal_curvatures(hessian: Tensor, normals: Tensor) -> Tensor:
    """`[2,P]`: the eigenvalues of the Hessian in the tangent plane."""
    xx, yy, zz, xy, xz, yz = hessian.double()
    x, y, z = normals.double() / normals.double().square().sum(0).sqrt().clamp_min(1e-30)
    a, b, c = xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z
    across = a * x + b * y + c * z
    mean = (xx + yy + zz - across) / 2
    squares = xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz - a * a - b * b - c * c) + across * across
    spread = (squares / 2 - mean * mean).clamp_min(0).sqrt()
    return torch.stack([mean + spread, mean - spread]).float()
