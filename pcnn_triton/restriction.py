"""Restriction: from a function over space to its values at points."""

import torch
from torch import Tensor

from pcnn_triton import checks, reference
from pcnn_triton.cloud import Cloud
from pcnn_triton.field import Field
from pcnn_triton.layout import read_layout
from pcnn_triton.ops import convolve, gaussian_sum
from pcnn_triton.ops.segments import select_rows

CPU_HAS_BFLOAT16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def restrict(
    field: Field,
    query: Cloud | Tensor | None = None,
    *,
    query_batch: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Tensor:
    """Read a field at the query points: `R[F]_q = F(y_q)`.

    Args:
        field: from `extend`, and any of its operators.
        query: points in the cloud's layout, another `Cloud`, or None for the cloud's own. Get gradients.
        query_batch, query_ptr: one is needed when the cloud is packed and `query` is a tensor.

    Returns:
        `[..., C]` in the query's layout, with an axis of length D appended for each `gradient()`.

    Example:
        >>> cloud = Cloud(torch.zeros(1, 3), sigma=1.0)
        >>> restrict(extend(torch.ones(1, 1), cloud), torch.tensor([[1.0, 0, 0]]))
        tensor([[0.6065]])
    """
    if not isinstance(field, Field):
        raise TypeError(f"field must be a Field, as extend() returns, but got {checks.describe(field)}")
    cloud, values, filter = field.cloud, field.coefficients, field.filter
    query = _query_cloud(cloud, query, query_batch, query_ptr)
    dtype = field.dtype
    if checks.is_autocast(values) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(values.device.type)
    orders = tuple({order: None for terms in field.components for order in terms})
    degree = sum(orders[0])
    # Derivatives cancel heavily and grow with 1/σ, so half precision cannot hold them.
    if degree and checks.is_autocast(values):
        dtype = values.dtype
    elif not (degree or field.cancels) and _is_native(dtype, values.device):
        values = values.to(dtype)

    is_dense = cloud.backend == "reference"
    if filter is None:
        geometry = cloud.geometry(values.dtype, query, orders=orders)
        derivatives = (reference if is_dense else gaussian_sum).gather(values, geometry).unbind(1)
    else:
        geometry = cloud.geometry(values.dtype, query, filter.offsets, filter.width, filter.grid)
        weight, apply = filter.weight.to(values.dtype), (reference if is_dense else convolve).convolve
        derivatives = tuple(apply(values, weight, geometry._replace(orders=(order,))) for order in orders)
    if not degree:
        return query.layout.unpack(derivatives[0].to(dtype))

    by_order = dict(zip(orders, derivatives, strict=True))
    out = torch.stack(
        [sum((by_order[order] for order in terms[1:]), by_order[terms[0]]) for terms in field.components], 2
    )
    out = out * select_rows((geometry.sigma * geometry.width) ** -degree, query.layout.batch)[:, None, None]
    return query.layout.unpack(out.view(*out.shape[:2], *[cloud.points.shape[-1]] * field.axes).to(dtype))


def _is_native(dtype: torch.dtype, device: torch.device) -> bool:
    """False for a half precision that the CPU would only emulate, more slowly than float32."""
    return device.type != "cpu" or (CPU_HAS_BFLOAT16 if dtype == torch.bfloat16 else dtype != torch.float16)


def _query_cloud(cloud: Cloud, query: Cloud | Tensor | None, batch: Tensor | None, ptr: Tensor | None) -> Cloud:
    is_batched = batch is not None or ptr is not None
    if query is None or isinstance(query, Cloud):
        if is_batched:
            raise ValueError("query_batch and query_ptr go with a tensor query; a Cloud knows its own batch")
        if query is None:
            return cloud
        points, layout = query.points, query.layout
    else:
        if cloud.layout.is_packed and not is_batched:
            raise ValueError("the cloud is a packed batch, so a tensor query needs query_batch or query_ptr")
        clouds = cloud.layout.clouds if batch is not None and ptr is None else None
        points, layout = query, read_layout(query, batch, ptr, clouds, cloud.check, "query")

    checks.float_tensor("query", points, cloud.points.device)
    if layout.clouds != cloud.layout.clouds:
        raise ValueError(f"query must match the cloud, {cloud.layout.describe()}, but got {layout.describe()}")
    if points.shape[-1] != cloud.points.shape[-1]:
        raise ValueError(f"query must have D = {cloud.points.shape[-1]} like the cloud, but got {list(points.shape)}")
    if isinstance(query, Cloud):
        return query
    return cloud.derive(query, cloud.sigma, layout, "query" if cloud.check else None)
