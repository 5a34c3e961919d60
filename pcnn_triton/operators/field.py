"""Functions over space that are sums of Gaussians, and the operators that keep them so."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton.operators.cloud import Cloud
from pcnn_triton.operators.grid import Grid
from pcnn_triton.operators.groups import block_diagonal, check_groups
from pcnn_triton.ops.geometry import Order, raised


class Filter(NamedTuple):
    """Every convolution applied so far, as one."""

    weight: Tensor  # [L,C_in/groups,C_out]
    offsets: Tensor  # [L,D]
    width: Tensor  # of the Gaussians after convolving, in units of σ
    grid: tuple[int, ...]
    groups: int


class Field:
    """A function over space, made by `extend`. Nothing is summed until `restrict` reads it at some points.

    Its value has shape `[C]`, and each `gradient()` appends an axis of length D.

    Example:
        >>> extend(torch.randn(100, 4), Cloud(torch.rand(100, 3), 0.1)).gradient().laplacian().channels
        4
    """

    def __init__(
        self,
        coefficients: Tensor,
        cloud: Cloud,
        dtype: torch.dtype,
        cancels: bool = False,
        filter: Filter | None = None,
        components: tuple[tuple[Order, ...], ...] | None = None,
        axes: int = 0,
    ) -> None:
        self.coefficients = coefficients  # [P,C], at least float32
        self.cloud = cloud
        self.dtype = dtype  # of the features
        self.cancels = cancels  # whether the coefficients are large and of mixed sign, and so need float32
        self.filter = filter
        # Each of the D**axes components of the value is a sum of derivatives, listed by their orders.
        self.components = components or (((0,) * cloud.dims,),)
        self.axes = axes

    @property
    def channels(self) -> int:
        return self.coefficients.shape[1] if self.filter is None else self.filter.weight.shape[2]

    def convolve(
        self,
        weight: Tensor,
        offsets: Grid | Tensor | None = None,
        kernel_scale: float | Tensor = 1.0,
        *,
        groups: int = 1,
    ) -> "Field":
        """Convolve with the filter `Σ_l weight[l] G_w(v - σ t_l)`, where `w = kernel_scale·σ`.

        Two Gaussians convolve to a wider one. The integral's constant factor is left to the weights.

        Args:
            weight: `[L,C_in/groups,C_out]`. Gets gradients.
            offsets: the t_l in units of σ, as a `Grid` or an `[L,D]` tensor, which gets gradients.
                The default is `Grid(3, 2.0)`.
            kernel_scale: a number, or a scalar tensor, which gets gradients.
            groups: see `conv`.

        Example:
            >>> field = extend(torch.randn(100, 4), Cloud(torch.rand(100, 3), 0.1))
            >>> restrict(field.convolve(torch.randn(27, 4, 8))).shape
            torch.Size([100, 8])
        """
        like, dims = self.coefficients, self.cloud.dims
        grid: tuple[int, ...] = ()
        offsets = Grid() if offsets is None else offsets
        if isinstance(offsets, Grid):
            grid, offsets = offsets.shape(dims), self.cloud.grid_offsets(offsets, like.dtype)
        else:
            offsets = check_offsets(offsets, dims, like.device).to(like.dtype)
        checks.float_tensor("weight", weight, like.device)
        check_groups(groups, C_in=self.channels)
        c_in = self.channels // groups
        if weight.ndim != 3 or weight.shape[:2] != (offsets.shape[0], c_in) or not weight.shape[2]:
            name = "C_in" if groups == 1 else "C_in/groups"
            raise ValueError(
                f"weight must have shape [L, {name}, C_out] = [{offsets.shape[0]}, {c_in}, C_out] to match "
                f"the offsets and features, but got {list(weight.shape)}"
            )
        check_groups(groups, C_out=weight.shape[2])
        if weight.dtype != self.dtype and (
            like.dtype == torch.float64 or weight.dtype == torch.float64 or not checks.is_autocast(like)
        ):
            raise TypeError(f"weight must have the features' dtype, {self.dtype}, but has {weight.dtype}")

        first = self.filter
        variance = 1 if first is None else first.width.square()
        if isinstance(kernel_scale, Tensor):
            if checks.float_tensor("kernel_scale", kernel_scale).ndim:
                raise ValueError(f"kernel_scale must be a scalar, but got {checks.describe(kernel_scale)}")
            kernel_scale = kernel_scale.to(like)
        else:
            checks.number("kernel_scale", kernel_scale, allow_zero=True)
        root = (variance + kernel_scale**2) ** 0.5
        width = root if isinstance(root, Tensor) else self.cloud.scalar(root, like.dtype)
        if first is not None:
            earlier = block_diagonal(first.weight, first.groups).to(weight.dtype)
            weight, groups = (earlier[:, None] @ block_diagonal(weight, groups)).flatten(0, 1), 1
            offsets, grid = (first.offsets[:, None] + offsets).flatten(0, 1), ()
        combined = Filter(weight, offsets, width, grid, groups)
        return Field(self.coefficients, self.cloud, self.dtype, self.cancels, combined, self.components, self.axes)

    def gradient(self) -> "Field":
        """The derivatives along each axis, in the points' units. Restricts to `[..., C, D]`.

        Example:
            >>> restrict(extend(torch.randn(100, 4), Cloud(torch.rand(100, 3), 0.1)).gradient()).shape
            torch.Size([100, 4, 3])
        """
        axes = range(self.cloud.dims)
        components = tuple(raised(terms, axis, 1) for terms in self.components for axis in axes)
        return Field(self.coefficients, self.cloud, self.dtype, self.cancels, self.filter, components, self.axes + 1)

    def laplacian(self) -> "Field":
        """The sum of the second derivatives along the axes. Restricts to the shape that this field does.

        Example:
            >>> restrict(extend(torch.randn(100, 4), Cloud(torch.rand(100, 3), 0.1)).laplacian()).shape
            torch.Size([100, 4])
        """
        axes = range(self.cloud.dims)
        components = tuple(
            tuple(order for axis in axes for order in raised(terms, axis, 2)) for terms in self.components
        )
        return Field(self.coefficients, self.cloud, self.dtype, self.cancels, self.filter, components, self.axes)

    def __repr__(self) -> str:
        return f"Field(values={[self.channels] + [self.cloud.dims] * self.axes}, on {self.cloud})"


def check_offsets(offsets: object, dims: int, device: torch.device | None = None) -> Tensor:
    if not isinstance(offsets, Tensor):
        raise TypeError(f"offsets must be a Grid or an [L,D] tensor, but got {checks.describe(offsets)}")
    if offsets.ndim != 2 or offsets.shape[1] != dims or not offsets.shape[0]:
        raise ValueError(f"offsets must have shape [L, {dims}] with L above 0, but got {list(offsets.shape)}")
    return checks.float_tensor("offsets", offsets, device)
