"""Resampling: read, at each query, the polynomial that best fits the features around it."""

import math

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton.operators.cloud import Cloud, require_cloud
from pcnn_triton.operators.moments import DEGREES, Moments, fit_in_pieces, moment_dtype, term_axes
from pcnn_triton.operators.restriction import query_cloud
from pcnn_triton.ops.dispatch import is_eager
from pcnn_triton.ops.nearest import nearest_rows
from pcnn_triton.ops.segments import select_rows

_NO_WEIGHT = 1e-6  # of E[1], which is about 1 among the points and falls to this some 5σ away
_LEAST_RIDGE = {torch.float64: 1e-10, torch.float32: 1e-4}  # well above the moments' rounding
_SETTLED, _UNSETTLED = 1e3, 5e3  # leverage
_DAMPING = {1: 3e-5, 2: 3e-3}  # the ridge on the terms of each degree, where the points do not settle the fit
_LEAST_WIDTH = 1e-2  # a variance in σ²; a smooth surface's thickness lies well below it


def resample(
    features: Tensor,
    cloud: Cloud,
    query: Cloud | Tensor | None = None,
    degree: int = 2,
    *,
    query_batch: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Tensor:
    """At each query y, `p(y)` for the polynomial p that minimises `Σ_i G_σ(y - x_i)/d_i · (p(x_i) - f_i)²`.

    It is linear in the features and reproduces polynomials of its degree, in a volume, on a surface or on a curve.
    Where the neighbours do not settle the value, the higher terms fade out. A query with no neighbours, some 5σ
    from the cloud, gets the nearest point's features, or zeros if its cloud is empty. Twice `suggest_sigma` suits
    clean features, and more averages noise away.

    Args:
        features: the f_i, `[..., C]` in the cloud's layout. Get gradients.
        cloud: the x_i and σ. Both get gradients.
        query, query_batch, query_ptr: as for `restrict`. Queries get gradients, and cost one wait for a GPU.
        degree: 0 for a weighted mean, which is `E[f]/E[1]`; 1; or 2.

    Returns:
        `[..., C]` in the query's layout and the features' dtype, also under autocast.

    Example:
        >>> points = torch.rand(500, 2)
        >>> cloud = Cloud(points, 2 * suggest_sigma(points))
        >>> resample(points.prod(1, keepdim=True), cloud, torch.tensor([[0.5, 0.6]]))
        tensor([[0.3000]])
    """
    require_cloud("cloud", cloud)
    checks.whole_number("degree", degree, least=0)
    if degree not in DEGREES:
        raise ValueError(f"degree must be 0, 1 or 2, but got {degree}")
    rows = cloud.rows("features", features)
    query = query_cloud(cloud, query, query_batch, query_ptr)

    weights = cloud.density(moment_dtype(rows.device)).reciprocal()
    values = rows * weights
    sources, targets = cloud.distinct(), query.distinct()
    if sources:
        weights, values = sources[1].merge(weights), sources[1].merge(values)

    def fit(moments: Moments) -> Tensor:
        matrix = moments.matrix(weights)
        fitted = moments.weighted_sum(_reading_polynomial(matrix, cloud.dims, degree), values)
        return torch.cat([fitted, matrix[:, :1, 0]], 1).to(torch.promote_types(rows.dtype, torch.float32))

    found = fit_in_pieces(fit, sources[0] if sources else cloud, targets[0] if targets else query, degree, values)
    found = targets[1].spread(found) if targets else found
    out, is_alone = found[:, :-1].to(rows.dtype), found[:, -1] < _NO_WEIGHT
    if query is not cloud:  # each point is its own neighbour
        nearest = nearest_rows(
            query.packed_points, query.layout.batch, is_alone, cloud.packed_points, cloud.layout.batch
        )
        after_zeros = torch.nn.functional.pad(rows, (0, 0, 1, 0))
        out = select_rows(after_zeros, nearest + 1).where(is_alone[:, None], out)
    return query.layout.unpack(out.contiguous())


def _reading_polynomial(matrix: Tensor, dims: int, degree: int) -> Tensor:
    """`[Q,terms]`: the r for which the fit's value at the query is `Σ_i w_i r(u_i) f_i`, so `r = M⁻¹e₀`.

    The leverage r₀ bounds how much the fit can amplify an error, since `(Σ_i |w_i r(u_i)|)² ≤ E[1]·r₀`. It is small
    wherever the points settle the value, even if they leave some terms open, as a plane does. Elsewhere a damped fit
    takes over, smoothly.
    """
    inverse_weight = matrix[:, :1, 0].clamp_min(_NO_WEIGHT / 2).reciprocal()
    if not degree:
        return inverse_weight
    means = matrix[:, 1:, 0] * inverse_weight
    scatter = torch.addcmul(matrix[:, 1:, 1:], matrix[:, 1:, :1], means[:, None], value=-1)
    higher = _solve(scatter, means, [_LEAST_RIDGE[matrix.dtype]] * means.shape[1])
    leverage = inverse_weight + (higher * means).sum(1, keepdim=True).abs()
    fade = ((leverage / _SETTLED).log() / math.log(_UNSETTLED / _SETTLED)).clamp(0, 1)
    fade = fade * fade * (3 - 2 * fade)

    if matrix.is_cpu and is_eager(matrix):  # few queries need the second fit, and finding them costs no wait here
        rows = fade[:, 0].nonzero()[:, 0]
        damped = _damped(scatter[rows], means[rows], inverse_weight[rows], dims, degree)
        higher = higher.index_copy(0, rows, higher[rows].lerp(damped, fade[rows]))
    else:
        higher = higher.lerp(_damped(scatter, means, inverse_weight, dims, degree), fade)
    return torch.cat([inverse_weight + (higher * means).sum(1, keepdim=True), -higher], 1)


def _damped(scatter: Tensor, means: Tensor, inverse_weight: Tensor, dims: int, degree: int) -> Tensor:
    """A ridge holds back every term. The linear ones are then restored, along the axes where the points have width.

    The ridge shrinks as the root of E[1], more slowly than the moments, so far queries tend to the weighted mean.
    """
    scatter, means = scatter * inverse_weight.sqrt()[:, None], means * inverse_weight.sqrt()
    damped = _solve(scatter, means, [_DAMPING[len(axes)] for axes in term_axes(dims, degree)[1:]])
    width, missed = scatter[:, :dims, :dims], means[:, :dims, None] - scatter[:, :dims] @ damped[:, :, None]
    restored = _solve(width @ width, (width @ missed)[:, :, 0], [_LEAST_WIDTH**2] * dims)
    return damped + torch.nn.functional.pad(restored, (0, means.shape[1] - dims))


def _solve(matrix: Tensor, vector: Tensor, ridges: list[float]) -> Tensor:
    return torch.linalg.solve_ex(matrix + matrix.new_tensor(ridges).diag(), vector[:, :, None]).result[:, :, 0]
