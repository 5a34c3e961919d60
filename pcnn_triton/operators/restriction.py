"""Restriction: from a function over space to its values at points."""

import torch
from torch import Tensor

from pcnn_triton import reference
from pcnn_triton._common import checks
from pcnn_triton._common.dtypes import as_dtype
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.field import Field, Filter
from pcnn_triton.operators.groups import bundles
from pcnn_triton.operators.layout import read_layout
from pcnn_triton.ops import convolve, gaussian_sum
from pcnn_triton.ops.segments import select_rows

CPU_HAS_BFLOAT16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
_LEAST_BFLOAT16_WEIGHT = 1 << 19  # numbers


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
    cloud, values = field.cloud, field.coefficients
    query = query_cloud(cloud, query, query_batch, query_ptr)
    sources, targets = cloud.distinct(), query.distinct()
    if sources:
        cloud, values = sources[0], sources[1].merge(values)
    rows = _read(field, values, cloud, targets[0] if targets else query)
    return query.layout.unpack(targets[1].spread(rows) if targets else rows)


def _read(field: Field, values: Tensor, cloud: Cloud, query: Cloud) -> Tensor:
    """The field with these coefficients on `cloud`, as a row for each query point."""
    dtype, filter, is_autocast = field.dtype, field.filter, checks.is_autocast(values)
    if is_autocast and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(values.device.type)
    orders = tuple({order: None for terms in field.components for order in terms})
    degree = sum(orders[0])
    # Derivatives cancel heavily and grow with 1/σ, so half precision cannot hold them.
    if degree and is_autocast:
        dtype = values.dtype
    elif dtype != values.dtype and not (degree or field.cancels) and _gains_from(dtype, values.device, filter):
        values = values.to(dtype)

    is_dense = cloud.backend == "reference"
    if filter is None:
        geometry = cloud.geometry(values.dtype, query, orders=orders)
        sums = (reference if is_dense else gaussian_sum).gather(values, geometry)
        derivatives = list(sums.unbind(1)) if degree else [sums.flatten(1)]
    else:
        parts = bundles(values, as_dtype(filter.weight, values.dtype), filter.groups)
        derivatives = []
        for order in orders:
            geometry = cloud.geometry(values.dtype, query, filter.offsets, filter.width, filter.grid, (order,))
            outs = [(reference if is_dense else convolve).convolve(part, weight, geometry) for part, weight in parts]
            derivatives.append(outs[0] if len(outs) == 1 else torch.cat(outs, 1))
    if not degree:
        return as_dtype(derivatives[0], dtype)

    by_order = dict(zip(orders, derivatives, strict=True))
    out = torch.stack(
        [sum((by_order[order] for order in terms[1:]), by_order[terms[0]]) for terms in field.components], 2
    )
    out = out * select_rows((geometry.taps.sigma * geometry.taps.width) ** -degree, query.layout.batch)[:, None, None]
    return out.view(*out.shape[:2], *[cloud.dims] * field.axes).to(dtype)


def _gains_from(dtype: torch.dtype, device: torch.device, filter: Filter | None) -> bool:
    """A CPU sums in float32, and gains only in large weight products, where it has bfloat16 instructions."""
    if device.type != "cpu":
        return True
    is_large = filter is not None and filter.weight.numel() >= _LEAST_BFLOAT16_WEIGHT
    return dtype == torch.bfloat16 and CPU_HAS_BFLOAT16 and is_large


def query_cloud(cloud: Cloud, query: Cloud | Tensor | None, batch: Tensor | None, ptr: Tensor | None) -> Cloud:
    is_batched = batch is not None or ptr is not None
    if query is None or isinstance(query, Cloud):
        if is_batched:
            raise ValueError("query_batch and query_ptr go with a tensor query; a Cloud knows its own batch")
        if query is None:
            return cloud
        points, layout = query.packed_points, query.layout
    else:
        if cloud.layout.is_packed and not is_batched:
            raise ValueError("the cloud is a packed batch, so a tensor query needs query_batch or query_ptr")
        clouds = cloud.layout.clouds if batch is not None and ptr is None else None
        points, layout = query, read_layout(query, batch, ptr, clouds, cloud.check, "query")

    checks.float_tensor("query", points, cloud.packed_points.device)
    if layout.clouds != cloud.layout.clouds:
        raise ValueError(f"query must match the cloud, {cloud.layout.describe()}, but got {layout.describe()}")
    if points.shape[-1] != cloud.dims:
        raise ValueError(f"query must have D = {cloud.dims} like the cloud, but got {list(points.shape)}")
    if isinstance(query, Cloud):
        return query
    return cloud.derive(query, cloud.shared_sigma, layout, "query" if cloud.check else None)
