"""Convolution: extend, convolve, restrict."""

from torch import Tensor

from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.extension import extend
from pcnn_triton.operators.grid import Grid
from pcnn_triton.operators.restriction import restrict


def conv(
    features: Tensor,
    cloud: Cloud,
    weight: Tensor,
    offsets: Grid | Tensor | None = None,
    *,
    kernel_scale: float | Tensor = 1.0,
    query: Cloud | Tensor | None = None,
    query_batch: Tensor | None = None,
    query_ptr: Tensor | None = None,
    extension: str | Tensor = "density",
    ridge: float = 1e-3,
    groups: int = 1,
) -> Tensor:
    """`out[q,m] = Σ_i Σ_l Σ_c a[i,c] weight[l,c,m] G_s(y_q - x_i - σ t_l)`, with `s² = σ²(1 + kernel_scale²)`.

    Every floating-point tensor gets gradients, the cloud's points and σ included.

    Args:
        features: `[..., C_in]` in the cloud's layout.
        cloud: the x_i and σ.
        weight: `[L, C_in/groups, C_out]`.
        offsets: the t_l in units of σ, as a `Grid` or an `[L,D]` tensor. The default is `Grid(3, 2.0)`.
        kernel_scale: the width of the filter's Gaussians in units of σ.
        query, query_batch, query_ptr: the y_q; see `restrict`.
        extension, ridge: how features become the a_i; see `extend`.
        groups: divides both sides' channels into runs that do not mix, as in `Conv2d`. C_in makes it depthwise.

    Returns:
        `[..., C_out]` in the query's layout.

    Example:
        >>> cloud = Cloud(torch.rand(2, 256, 3), sigma=256**-0.5)
        >>> conv(torch.randn(2, 256, 4), cloud, torch.randn(27, 4, 16)).shape
        torch.Size([2, 256, 16])
    """
    field = extend(features, cloud, extension, ridge=ridge).convolve(weight, offsets, kernel_scale, groups=groups)
    return restrict(field, query, query_batch=query_batch, query_ptr=query_ptr)
