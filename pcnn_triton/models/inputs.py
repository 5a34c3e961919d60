"""From a user's points, in any units, to the cloud and features that the networks begin with."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcnn_triton import backends
from pcnn_triton._common import checks
from pcnn_triton._common.dtypes import as_dtype
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.layout import Layout, read_layout
from pcnn_triton.operators.rounding import rounding_in_sigmas, warn_if_coarse
from pcnn_triton.ops.segments import select_rows

_RADII = (0.2, 4.0)  # the paper's augmentation stays well inside these


class Category(NamedTuple):
    labels: Tensor  # [B]
    limit: int


class Inputs(nn.Module):
    """Features are the coordinates, a constant 1 and any extra ones, on a cloud with `σ = N^-1/2`.

    Args:
        extra_features: further channels for each point, such as 3 for colour or normals.
        dim: 2 or 3.
        normalize: move and scale each cloud into the unit sphere. If False, a cloud that is far from that size
            or place is an error.
        backend, tolerance, check: see `Cloud`.
    """

    def __init__(
        self,
        extra_features: int = 0,
        dim: int = 3,
        normalize: bool = True,
        backend: str = "auto",
        tolerance: float = 1e-6,
        check: bool = True,
    ) -> None:
        super().__init__()
        checks.whole_number("extra_features", extra_features, least=0)
        checks.choice("backend", backend, backends.NAMES)
        self.extra_features, self.dim, self.normalize = extra_features, dim, normalize
        self.backend, self.tolerance, self.check = backend, tolerance, check

    @property
    def channels(self) -> int:
        return self.dim + 1 + self.extra_features

    def forward(
        self,
        points: Tensor,
        batch: Tensor | None,
        ptr: Tensor | None,
        batch_size: int | None,
        features: Tensor | None,
        dtype: torch.dtype,
        category: Category | None = None,
    ) -> tuple[Tensor, Cloud]:
        """`category` is tested here, so that the device is waited for only once."""
        layout = read_layout(points, batch, ptr, batch_size, self.check)
        if points.shape[-1] != self.dim:
            raise ValueError(f"points are {points.shape[-1]}-D, but this model was built with dim={self.dim}")
        if category is not None and (given := category.labels.shape[0]) != layout.clouds:
            raise ValueError(f"category must have one entry per cloud, {layout.clouds}, but has {given}")
        check = self.check and checks.can_read(points) and points.numel() > 0
        narrow = torch.promote_types(dtype, torch.float32)
        rows = as_dtype(layout.pack(points), torch.promote_types(points.dtype, narrow))
        if layout.is_packed:
            sigma = layout.counts().clamp_min(1).to(rows.dtype).rsqrt()
        else:
            sigma = rows.new_full((), max(layout.size, 1)).rsqrt()
        if self.normalize or check:
            centred, radius = _centred(rows, layout)
        if check:
            self._check(points.detach(), radius.detach()[:, 0], sigma, layout, category)
        if self.normalize:
            rows = centred / select_rows(radius.where(radius > 0, 1), layout.batch)

        # In the unit sphere, float32 holds any cloud.
        rows = as_dtype(rows, narrow)
        cloud = Cloud.unchecked(rows, sigma, layout, self.backend, self.tolerance)
        values = nn.functional.pad(as_dtype(rows, dtype), (0, 1), value=1.0)
        if features is not None:
            values = torch.cat([values, cloud.rows("features", features).to(dtype)], 1)
        given = 0 if features is None else features.shape[-1]
        if given != self.extra_features:
            raise ValueError(f"features has {given} channels, but this model has extra_features={self.extra_features}")
        return layout.unpack(values), cloud

    def _check(self, points: Tensor, radius: Tensor, sigma: Tensor, layout: Layout, category: Category | None) -> None:
        rows = layout.pack(points).to(radius.dtype)
        has_size = radius > 0
        # One point has no size to judge.
        smallest = radius.where(has_size, torch.inf).min()
        rounding = rounding_in_sigmas(layout.pack(points), sigma * radius.where(has_size, torch.inf), layout)
        labels = radius.new_zeros(1) if category is None else category.labels.to(radius.dtype)
        figures = torch.stack([rows.abs().max(), smallest, rounding, *labels.aminmax()])
        farthest, least_radius, step, least_label, most_label = figures.tolist()
        if not farthest < torch.inf:
            checks.finite_points("points", points)
        if not self.normalize and (least_radius < _RADII[0] or farthest > _RADII[1]):
            found = f"a coordinate of {farthest:.3g}" if farthest > _RADII[1] else f"a radius of {least_radius:.3g}"
            raise ValueError(
                f"points must roughly fill the unit sphere when normalize=False, but a cloud has {found}. "
                "Rescale them, or build the model with normalize=True."
            )
        if category is not None and not 0 <= least_label <= most_label < category.limit:
            wrong = least_label if least_label < 0 else most_label
            raise ValueError(f"category must be from 0 to {category.limit - 1}, but holds {wrong:.0f}")
        warn_if_coarse("points", points.dtype, step)


def read_category(category: Tensor | None, categories: int, points: Tensor) -> Category | None:
    if category is None:
        return None
    if not categories:
        raise ValueError("category was given, but this model has num_categories=0")
    is_scalar = isinstance(category, Tensor) and category.ndim == 0
    labels = checks.index_vector("category", category[None] if is_scalar else category, points.device)
    return Category(labels, categories)


def join_category(rows: Tensor, cloud: Cloud, category: Category | None, categories: int) -> Tensor:
    """Append each row's one-hot category, or zeros."""
    if category is None:
        return nn.functional.pad(rows, (0, categories))
    one_hot = category.labels[cloud.layout.batch, None] == torch.arange(categories, device=rows.device)
    return torch.cat([rows, one_hot.to(rows.dtype)], 1)


def _centred(rows: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Points relative to their cloud's box centre, and `[B,1]` radii. Unlike a mean, neither depends on order."""
    centred = rows.sub(select_rows(layout.maximum(rows) - layout.maximum(-rows), layout.batch), alpha=0.5)
    radius = layout.maximum(torch.linalg.vector_norm(centred, dim=1, keepdim=True))
    return centred, radius
