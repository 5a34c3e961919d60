"""The operators as modules."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from pcnn_triton._common import checks
from pcnn_triton.operators import pooling
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.convolution import conv
from pcnn_triton.operators.extension import EXTENSIONS
from pcnn_triton.operators.field import check_offsets
from pcnn_triton.operators.grid import Grid
from pcnn_triton.operators.groups import check_groups
from pcnn_triton.operators.voxels import voxel_pool

__all__ = ["PCNNConv", "Upsample", "VoronoiPool", "VoxelPool"]


class PCNNConv(nn.Module):
    """`conv` with a learned `[L, in_channels/groups, out_channels]` weight, and a bias.

    Args:
        in_channels, out_channels: features for each point.
        offsets: a `Grid` or an `[L,D]` tensor, in units of σ. The default is `Grid(3, 2.0)`.
        kernel_scale: the width of the filter's Gaussians in units of σ.
        dim: D, for a `Grid` with one size. The default is 3.
        groups: see `conv`.
        bias: whether to add one.
        extension, ridge: see `extend`.
        learn_offsets, learn_kernel_scale: make these parameters. They stay in float32 under `.half()`.

    Example:
        >>> layer = PCNNConv(4, 16)
        >>> layer(torch.randn(2, 256, 4), Cloud(torch.rand(2, 256, 3), sigma=0.06)).shape
        torch.Size([2, 256, 16])
    """

    offsets: Grid | Tensor
    kernel_scale: float | Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        offsets: Grid | Tensor | None = None,
        *,
        kernel_scale: float = 1.0,
        dim: int | None = None,
        groups: int = 1,
        bias: bool = True,
        extension: str = "density",
        ridge: float = 1e-3,
        learn_offsets: bool = False,
        learn_kernel_scale: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        checks.whole_number("in_channels", in_channels)
        checks.whole_number("out_channels", out_channels)
        check_groups(groups, in_channels=in_channels, out_channels=out_channels)
        checks.number("kernel_scale", kernel_scale, allow_zero=not learn_kernel_scale)
        checks.number("ridge", ridge)
        checks.choice("extension", extension, EXTENSIONS)
        self.in_channels, self.out_channels, self.extension, self.ridge = (in_channels, out_channels, extension, ridge)
        offsets = Grid() if offsets is None else offsets
        self.dim = _dimensions(offsets) if dim is None else dim
        if self.dim not in (2, 3):
            raise ValueError(f"dim must be 2 or 3, but got {self.dim}")
        start = offsets.offsets(self.dim, torch.float64, torch.device("cpu")) if isinstance(offsets, Grid) else offsets
        self._initial_offsets = check_offsets(start, self.dim).tolist()
        self._initial_kernel_scale = kernel_scale

        shape = len(start), in_channels // groups, out_channels
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        blank = self.weight.new_empty(start.shape, dtype=torch.promote_types(self.weight.dtype, torch.float32))
        if learn_offsets:
            self.offsets = nn.Parameter(blank)
        else:
            self.offsets = offsets if isinstance(offsets, Grid) else nn.Buffer(blank)
        self.kernel_scale = nn.Parameter(blank.new_empty(())) if learn_kernel_scale else kernel_scale
        self.reset_parameters()

    @property
    def groups(self) -> int:
        return self.in_channels // self.weight.shape[1]

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """With the density extension each tap's sum is about the features' size, so the fan-in is L·C_in."""
        bound = math.sqrt(3 / (self.weight.shape[0] * self.weight.shape[1]))
        self.weight.uniform_(-bound, bound)
        if self.bias is not None:
            self.bias.zero_()
        if isinstance(self.offsets, Tensor):
            self.offsets.copy_(self.offsets.new_tensor(self._initial_offsets))
        if isinstance(self.kernel_scale, Tensor):
            self.kernel_scale.fill_(self._initial_kernel_scale)

    def forward(
        self,
        features: Tensor,
        cloud: Cloud,
        query: Cloud | Tensor | None = None,
        *,
        query_batch: Tensor | None = None,
        query_ptr: Tensor | None = None,
        extension: str | Tensor | None = None,
    ) -> Tensor:
        """`[..., in_channels] → [..., out_channels]`. `extension` may give a weight for each point."""
        if isinstance(cloud, Cloud) and cloud.dims != self.dim:
            raise ValueError(f"cloud has {cloud.dims}-D points, but this layer was built with dim={self.dim}")
        if isinstance(features, Tensor) and features.shape[-1:] != (self.in_channels,):
            raise ValueError(f"features must have {self.in_channels} channels, but got shape {list(features.shape)}")
        out = conv(
            features,
            cloud,
            self.weight,
            self.offsets,
            kernel_scale=self.kernel_scale,
            query=query,
            query_batch=query_batch,
            query_ptr=query_ptr,
            extension=self.extension if extension is None else extension,
            ridge=self.ridge,
            groups=self.groups,
        )
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow every conversion, except that the filter's geometry is never rounded to half precision."""
        geometry = [tensor for tensor in (self.offsets, self.kernel_scale) if isinstance(tensor, Tensor)]
        geometry += [tensor.grad for tensor in geometry if tensor.grad is not None]

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            if converted.element_size() < 4 and any(tensor is kept for kept in geometry):
                return tensor.to(converted.device, torch.float32)
            return converted

        return super()._apply(convert, recurse)

    def extra_repr(self) -> str:
        offsets = self.offsets if isinstance(self.offsets, Grid) else f"offsets={len(self.offsets)}"
        sizes = f"{self.in_channels}, {self.out_channels}, {offsets}, dim={self.dim}"
        return f"{sizes}, extension={self.extension!r}" + (f", groups={self.groups}" if self.groups > 1 else "")


def _dimensions(offsets: object) -> int:
    if isinstance(offsets, Grid) and isinstance(offsets.size, tuple):
        return len(offsets.size)
    return offsets.shape[1] if isinstance(offsets, Tensor) and offsets.ndim == 2 else 3


class VoronoiPool(nn.Module):
    """`pool` to `count` centres for each cloud, or to a `ratio` of its points.

    Example:
        >>> pooled, coarse = VoronoiPool(ratio=0.25)(torch.randn(100, 8), Cloud(torch.rand(100, 3), 0.1))
        >>> pooled.shape
        torch.Size([25, 8])
    """

    sigma_rule = "paper"  # for modules that were pickled whole without one, and trained with that rule

    def __init__(
        self, count: int | None = None, *, ratio: float | None = None, reduce: str = "max", sigma_rule: str = "spacing"
    ) -> None:
        super().__init__()
        pooling.check_amount(count, ratio)
        checks.choice("reduce", reduce, pooling.REDUCTIONS)
        checks.choice("sigma_rule", sigma_rule, pooling.SIGMA_RULES)
        self.count, self.ratio, self.reduce, self.sigma_rule = count, ratio, reduce, sigma_rule

    def forward(self, features: Tensor, cloud: Cloud, start: int | Tensor | None = None) -> tuple[Tensor, Cloud]:
        return pooling.pool(
            features, cloud, self.count, start, self.reduce, ratio=self.ratio, sigma_rule=self.sigma_rule
        )

    def extra_repr(self) -> str:
        return f"{f'ratio={self.ratio}' if self.count is None else self.count}, reduce={self.reduce!r}"


class VoxelPool(nn.Module):
    """`voxel_pool` with cells of this `size`.

    Example:
        >>> pooled, coarse, cells = VoxelPool(0.5)(torch.randn(100, 8), Cloud(torch.rand(100, 3), 0.1))
        >>> pooled[cells].shape
        torch.Size([100, 8])
    """

    def __init__(self, size: float, reduce: str = "mean") -> None:
        super().__init__()
        checks.number("size", size)
        checks.choice("reduce", reduce, pooling.REDUCTIONS)
        self.size, self.reduce = size, reduce

    def forward(self, features: Tensor | None, cloud: Cloud) -> tuple[Tensor | None, Cloud, Tensor]:
        return voxel_pool(features, cloud, self.size, self.reduce)

    def extra_repr(self) -> str:
        return f"{self.size}, reduce={self.reduce!r}"


class Upsample(nn.Module):
    """`upsample` from a coarse cloud to the query points.

    Example:
        >>> Upsample()(torch.randn(25, 8), Cloud(torch.rand(25, 3), 0.2), torch.rand(100, 3)).shape
        torch.Size([100, 8])
    """

    def __init__(self, extension: str = "density") -> None:
        super().__init__()
        checks.choice("extension", extension, EXTENSIONS)
        self.extension = extension

    def forward(
        self,
        features: Tensor,
        cloud: Cloud,
        query: Cloud | Tensor,
        *,
        query_batch: Tensor | None = None,
        query_ptr: Tensor | None = None,
    ) -> Tensor:
        return pooling.upsample(
            features, cloud, query, query_batch=query_batch, query_ptr=query_ptr, extension=self.extension
        )
