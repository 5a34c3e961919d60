"""Points with their Gaussian width, and the geometry that every layer on them shares."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pcnn_triton import backends, checks, reference
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.layout import Layout, read_layout
from pcnn_triton.ops import gaussian_sum
from pcnn_triton.ops.geometry import Geometry, Order
from pcnn_triton.ops.tile import tile

_COARSE_ROUNDING = 0.05  # of σ


class Cloud:
    """A snapshot of one or more point clouds, sorted and tiled once for all the layers that use it.

    Args:
        points: `[N,D]`, `[B,N,D]`, or `[P,D]` with `batch` or `ptr`. D is 2 or 3. Gets gradients.
        sigma: the Gaussians' width in the points' units: a number, a scalar tensor or `[B]`. Gets gradients.
        batch: `[P]`, each point's cloud, in any order.
        ptr: `[B+1]`, where each cloud begins.
        batch_size: B, if `batch` may end in empty clouds. Compiled code needs this or `ptr`.
        backend: `"auto"`, `"triton"`, `"torch"` or `"reference"`.
        tolerance: the Gaussian value below which a pair may be dropped.
        check: whether to test values, such as that coordinates are finite. It waits for the GPU once.

    Example:
        >>> cloud = Cloud(torch.rand(8, 1024, 3), sigma=1024**-0.5)
        >>> cloud.points.shape, cloud.batch_size
        (torch.Size([8, 1024, 3]), 8)
    """

    def __init__(
        self,
        points: Tensor,
        sigma: float | Tensor,
        *,
        batch: Tensor | None = None,
        ptr: Tensor | None = None,
        batch_size: int | None = None,
        backend: str = "auto",
        tolerance: float = 1e-6,
        check: bool = True,
    ) -> None:
        checks.choice("backend", backend, backends.NAMES)
        checks.number("tolerance", tolerance, allow_zero=True)
        if tolerance >= 1:
            raise ValueError(f"tolerance is a Gaussian's value, so it must be below 1, but got {tolerance}")
        self.backend, self.tolerance, self.check = backend, tolerance, check
        with _outside_inference_mode():
            layout = read_layout(points, batch, ptr, batch_size, check)
        self._take(points, sigma, layout, "points" if check else None)

    def _take(self, points: Tensor, sigma: float | Tensor, layout: Layout, checked_as: str | None) -> None:
        with _outside_inference_mode():
            dtype = torch.promote_types(points.dtype, torch.float32)
            self._points = points.to(dtype, copy=True, memory_format=torch.contiguous_format)
            self._sigma = _read_sigma(sigma, self._points, layout)
            self.layout = layout._replace(batch=layout.batch.clone()) if _is_inference(layout.batch) else layout
            if checked_as and checks.can_read(points):
                _check_values(checked_as, layout.pack(points.detach()), self._sigma.detach(), layout)
            backend = "torch" if self.backend == "reference" else self.backend
            self.tiling = tile(layout.pack(self._points), layout.batch, layout.clouds, layout.size, backend)
        self._densities: dict[torch.dtype, Tensor] = {}
        self._is_traced = torch.compiler.is_compiling()

    def derive(self, points: Tensor, sigma: Tensor, layout: Layout, checked_as: str | None = None) -> "Cloud":
        """A cloud of other points with this one's settings. Values are tested only if they are given a name."""
        cloud = Cloud.__new__(Cloud)
        cloud.backend, cloud.tolerance, cloud.check = self.backend, self.tolerance, self.check
        cloud._take(points, sigma, layout, checked_as)
        return cloud

    @property
    def points(self) -> Tensor:
        """In the caller's order and layout; float32 unless they were float64."""
        return self._points

    @property
    def sigma(self) -> Tensor:
        """A scalar, or `[B]`."""
        return self._sigma

    @property
    def batch(self) -> Tensor | None:
        """Each point's cloud if the batch is packed, otherwise None."""
        return self.layout.batch if self.layout.is_packed else None

    @property
    def batch_size(self) -> int:
        return self.layout.clouds

    def rows(self, name: str, values: Tensor) -> Tensor:
        """Check that `values` has a row of channels for each point, and return them as `[P,C]`."""
        checks.float_tensor(name, values, self._points.device)
        if values.ndim != self._points.ndim or values.shape[:-1] != self._points.shape[:-1] or not values.shape[-1]:
            expected = ", ".join(map(str, self.layout.shape))
            raise ValueError(
                f"{name} must have shape [{expected}, C] to match the points, but got {list(values.shape)}"
            )
        return self.layout.pack(values)

    def geometry(
        self,
        dtype: torch.dtype,
        query: "Cloud | None" = None,
        offsets: Tensor | None = None,
        width: Tensor | None = None,
        grid: tuple[int, ...] = (),
        orders: tuple[Order, ...] | None = None,
    ) -> Geometry:
        """The sum from this cloud to `query` for values of `dtype`. By default: one centred tap of width σ."""
        query = self if query is None else query
        dtype = torch.promote_types(dtype, torch.float32)
        coords = torch.promote_types(torch.promote_types(self._points.dtype, query._points.dtype), dtype)
        sigma, dims = self._sigma.to(dtype).expand(self.layout.clouds), self._points.shape[-1]
        return Geometry(
            query.layout.pack(query._points).to(coords),
            self.layout.pack(self._points).to(coords),
            sigma,
            sigma.new_zeros(1, dims) if offsets is None else offsets.to(dtype),
            sigma.new_ones(()) if width is None else width.to(dtype),
            _widened(query.tiling, coords),
            _widened(self.tiling, coords),
            grid,
            orders or ((0,) * dims,),
            self.tolerance,
            self.backend,
        )

    def density(self, dtype: torch.dtype) -> Tensor:
        """`d_i = Σ_j G_σ(x_i - x_j)` as `[P,1]`, in float32 or float64."""
        if self.backend == "reference":
            ones = self._points.new_ones(self.layout.batch.shape[0], 1, dtype=dtype)
            return reference.gather(ones, self.geometry(dtype))[:, 0]
        density = self._densities.get(dtype)
        if density is None:
            # Detached: a cached graph would be missing after a first use under no_grad, or freed by a backward.
            with _outside_inference_mode():
                density = gaussian_sum.density(self.geometry(dtype))
            if self._is_traced or not torch.compiler.is_compiling():  # a tracer's tensors must not outlive it
                self._densities[dtype] = density
        if torch.is_grad_enabled() and (self._points.requires_grad or self._sigma.requires_grad):
            density = gaussian_sum.attach_gradient(density, self.geometry(dtype))
        return density[:, 0]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cloud":
        # Torch cannot deep-copy a tensor that has a history; a clone keeps the gradients' path.
        cloud = copy.copy(self)
        cloud._points, cloud._sigma, cloud._densities = self._points.clone(), self._sigma.clone(), {}
        return cloud

    def __repr__(self) -> str:
        return f"Cloud({self.layout.describe()}, points={list(self._points.shape)}, backend={self.backend!r})"


def require_cloud(name: str, value: object) -> None:
    if not isinstance(value, Cloud):
        raise TypeError(f"{name} must be a Cloud, such as Cloud(points, sigma), but got {checks.describe(value)}")


def _is_inference(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and tensor.is_inference()


@contextlib.contextmanager
def _outside_inference_mode() -> Iterator[None]:
    """What a cloud keeps may be used in training later, which tensors made in inference mode cannot."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        yield
    else:
        with torch.inference_mode(False), torch.no_grad():
            yield


def _widened(tiling: Tiling, dtype: torch.dtype) -> Tiling:
    if tiling.coords.dtype == dtype:
        return tiling
    return Tiling(tiling.order, tiling.cloud, tiling.ptr, tiling.coords.to(dtype), tiling.boxes.to(dtype))


def _read_sigma(sigma: float | Tensor, points: Tensor, layout: Layout) -> Tensor:
    if not isinstance(sigma, Tensor):
        checks.number("sigma", sigma)
        return points.new_full((), sigma)
    checks.float_tensor("sigma", sigma, None if sigma.ndim == 0 else points.device)
    if sigma.ndim > 1 or (sigma.ndim == 1 and sigma.shape[0] != layout.clouds):
        raise ValueError(f"sigma must be a scalar or have shape [{layout.clouds}], but got {list(sigma.shape)}")
    return sigma.to(points.device, points.dtype, copy=True)


def _check_values(name: str, points: Tensor, sigma: Tensor, layout: Layout) -> None:
    """Everything comes back from the device in one transfer."""
    if not points.numel():
        return
    figures = [points.abs().max().to(sigma.dtype), rounding_in_sigmas(points, sigma, layout), *sigma.aminmax()]
    farthest, step, least, most = torch.stack(figures).tolist()
    if not farthest < torch.inf:
        checks.finite_points(name, layout.unpack(points))
    if not 0 < least <= most < torch.inf:
        raise ValueError(f"sigma must be finite and above 0, but got {most if least > 0 else least}")
    warn_if_coarse(name, points.dtype, step)


def rounding_in_sigmas(points: Tensor, sigma: Tensor, layout: Layout) -> Tensor:
    """The step between neighbouring floats at the median point: a few far outliers do no harm."""
    in_sigmas = points.abs().amax(1).to(sigma.dtype) / (sigma[layout.batch] if sigma.ndim else sigma)
    return in_sigmas[:: len(in_sigmas) // 1024 + 1].median() * torch.finfo(points.dtype).eps


def warn_if_coarse(name: str, dtype: torch.dtype, step: float) -> None:
    if step > _COARSE_ROUNDING and dtype != torch.float64:
        warnings.warn(
            f"{name} are {str(dtype).removeprefix('torch.')} and so far from the origin that their rounding step "
            f"is about {step:.2g} times sigma. Keep them in float64, or centre them before narrowing.",
            stacklevel=5,
        )
