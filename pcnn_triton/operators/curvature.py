"""Mean curvature with gradients, from a quadric fitted to the cloud's Gaussian moments."""

import torch
from torch import Tensor

from pcnn_triton.operators.cloud import Cloud, require_cloud
from pcnn_triton.operators.moments import Moments, fit_in_pieces, moment_dtype, term_axes
from pcnn_triton.ops.segments import select_rows

_WIDENING = 60.0  # at the suggested σ this gives some 20 effective neighbours, and it fades as σ grows
_RIDGE = 1e-6
_MOST_BEND = 0.5  # in 1/σ


def mean_curvature(cloud: Cloud, normals: Tensor | None = None) -> Tensor:
    """`H = (k1 + k2)/2` at each point of a surface, from a quadric fitted under Gaussian weights.

    Any σ from `suggest_sigma` up to well below the radius of curvature will do: where σ spans too few points for a
    fit, the weights are widened, by one factor for each cloud. For noisy or very uneven scans, `curvatures` chooses
    a scale at each point. On a curve in 2-D, H is half its curvature.

    Args:
        cloud: the surface. Its points and σ get gradients.
        normals: unit normals with the points' shape, which may be rough. H is positive where the surface bends away
            from them, as a sphere does from its outward normals. Without them the result is `|H|`.

    Returns:
        One value per point, in the inverse of the points' units.

    Example:
        >>> sphere = torch.nn.functional.normalize(torch.randn(2000, 3), dim=1)
        >>> cloud = Cloud(2 * sphere, suggest_sigma(2 * sphere))
        >>> mean_curvature(cloud, sphere)[:3].round(decimals=2)
        tensor([0.5000, 0.5000, 0.5000])
    """
    require_cloud("cloud", cloud)
    directions = None if normals is None else cloud.rows("normals", normals)
    if directions is not None and directions.shape[1] != cloud.dims:
        shapes = list(cloud.points.shape), [*cloud.layout.shape, directions.shape[1]]
        raise ValueError(f"normals must have the points' shape, {shapes[0]}, but got {shapes[1]}")

    points = cloud.packed_points
    wide = cloud.with_sigma(_fitting_width(cloud))
    ones = points.new_ones(points.shape[0], 1, dtype=moment_dtype(points.device))
    distinct = wide.distinct()
    weights = distinct[1].merge(ones) if distinct else ones

    def fit(moments: Moments) -> Tensor:
        matrix = moments.matrix(weights)
        if directions is None:
            return _fitted_curvature(matrix, _thinnest_axis(matrix, cloud.dims)).abs()
        return _fitted_curvature(matrix, moments.select(directions).to(matrix.dtype))

    found = fit_in_pieces(fit, distinct[0] if distinct else wide, wide, 2, ones if directions is None else directions)
    return cloud.layout.unpack((found / select_rows(wide.shared_sigma, cloud.layout.batch)).to(points.dtype))


def _fitting_width(cloud: Cloud) -> Tensor:
    """`[B]`. The mean of `1/d_i` is 1 for lone points, and is about one over the number of neighbours."""
    sparseness = cloud.layout.mean(cloud.density(cloud.shared_sigma.dtype).reciprocal())[:, 0]
    return cloud.shared_sigma * (1 + _WIDENING * sparseness.square()).sqrt()


def _thinnest_axis(matrix: Tensor, dims: int) -> Tensor:
    """By powers of the inverse covariance. An eigensolver's gradient is NaN wherever the other two axes tie."""
    linear = matrix[:, : dims + 1, : dims + 1] / matrix[:, :1, :1]
    covariance = linear[:, 1:, 1:] - linear[:, 1:, :1] * linear[:, :1, 1:]
    power = torch.linalg.inv_ex(covariance + _RIDGE * torch.eye(dims, device=matrix.device)).inverse
    for _ in range(4):
        power = power / power.diagonal(0, 1, 2).sum(1)[:, None, None]
        power = power @ power
    largest = power.diagonal(0, 1, 2).argmax(1)
    return (power * (largest[:, None] == torch.arange(dims, device=matrix.device))[:, None]).sum(2)


def _tangents(normals: Tensor) -> tuple[Tensor, Tensor]:
    """In 2-D the second is zero, so that a curve is fitted as a cylinder."""
    if normals.shape[1] == 2:
        return torch.stack([-normals[:, 1], normals[:, 0]], 1), torch.zeros_like(normals)
    x, y, z = normals.unbind(1)
    zero = torch.zeros_like(x)
    first = torch.stack([-y, x, zero], 1).where(z[:, None].abs() < 0.7, torch.stack([zero, -z, y], 1))
    first = torch.nn.functional.normalize(first, dim=1)
    return first, torch.linalg.cross(normals, first)


def _local_terms(normals: Tensor) -> Tensor:
    """`[Q,8,terms]`: 1, u, v, u², uv, v², z and z² in the cloud's own terms, where z runs along the normal."""
    dims, z = normals.shape[1], torch.nn.functional.normalize(normals, dim=1)
    u, v = _tangents(z)
    pairs = term_axes(dims, 2)[dims + 1 :]
    pad = torch.nn.functional.pad

    def linear(a: Tensor) -> Tensor:
        return pad(a, (1, len(pairs)))

    def product(a: Tensor, b: Tensor) -> Tensor:
        shares = [a[:, i] * b[:, j] if i == j else a[:, i] * b[:, j] + a[:, j] * b[:, i] for i, j in pairs]
        return pad(torch.stack(shares, 1), (dims + 1, 0))

    one = pad(torch.ones_like(z[:, :1]), (0, dims + len(pairs)))
    terms = one, linear(u), linear(v), product(u, u), product(u, v), product(v, v), linear(z), product(z, z)
    return torch.stack(terms, 1)


def _fitted_curvature(matrix: Tensor, normals: Tensor) -> Tensor:
    """H, in 1/σ, of the surface `z + bend·z²/2 = q(u,v)`. Taking `bend` from q makes spheres and cylinders exact."""
    terms = _local_terms(normals)
    local = terms[:, :6] @ matrix @ terms.mT
    ridge = _RIDGE * torch.eye(6, dtype=matrix.dtype, device=matrix.device)
    of_z, of_square = torch.linalg.solve_ex(local[:, :, :6] + ridge, local[:, :, 6:]).result.permute(2, 1, 0)

    bend = torch.zeros_like(of_z[0])
    for _ in range(3):
        height, slope_u, slope_v, half_uu, uv, half_vv = of_z + bend / 2 * of_square
        uu, vv = 2 * half_uu, 2 * half_vv
        squares = uu * uu + vv * vv + 2 * uv * uv
        bend = (-(uu + vv) * (squares - uu * vv + uv * uv) / (squares + _RIDGE**2)).clamp(-_MOST_BEND, _MOST_BEND)

    rise_squared = (1 + 2 * bend * height).clamp_min(0.25)
    length_squared = slope_u * slope_u + slope_v * slope_v + rise_squared
    along = bend * rise_squared - uu * slope_u * slope_u - 2 * uv * slope_u * slope_v - vv * slope_v * slope_v
    return (bend - uu - vv - along / length_squared) / (2 * length_squared.sqrt())
