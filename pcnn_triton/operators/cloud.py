"""Points with their Gaussian width, and the geometry that every layer on them shares."""

import contextlib
import copy
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor

from pcnn_triton import backends, reference
from pcnn_triton._common import checks
from pcnn_triton._common.dtypes import as_dtype
from pcnn_triton.backends.interface import Taps
from pcnn_triton.backends.tiling import Tiling
from pcnn_triton.operators import repeats
from pcnn_triton.operators.grid import Grid
from pcnn_triton.operators.layout import Layout, read_layout
from pcnn_triton.operators.rounding import COARSE_ROUNDING, rounding_in_sigmas, warn_if_coarse
from pcnn_triton.ops import gaussian_sum
from pcnn_triton.ops.constants import full, shared
from pcnn_triton.ops.dispatch import may_keep, needs_gradient
from pcnn_triton.ops.geometry import Geometry, Order
from pcnn_triton.ops.tile import tile

_MOST_CONSTANTS = 64
_NOTHING = contextlib.nullcontext()


class Cloud:
    """A snapshot of one or more point clouds, sorted and tiled once for all the layers that use it.

    Args:
        points: `[N,D]`, `[B,N,D]`, or `[P,D]` with `batch` or `ptr`. D is 2 or 3. Gets gradients.
        sigma: the Gaussians' width in the points' units: a number, a scalar tensor or `[B]`. Gets gradients.
        batch: `[P]`, each point's cloud, in any order.
        ptr: `[B+1]`, where each cloud begins. On the CPU, it saves every wait for the points' device.
        batch_size: B, if `batch` may end in empty clouds. Compiled code needs this or `ptr`.
        backend: `"auto"`, `"triton"`, `"numba"`, `"torch"` or `"reference"`.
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
        self._configure(backend, tolerance, check)
        with _outside_inference_mode():
            layout = read_layout(points, batch, ptr, batch_size, check)
        self._take(points, sigma, layout, "points" if check else None)

    @classmethod
    def unchecked(cls, points: Tensor, sigma: Tensor, layout: Layout, backend: str, tolerance: float) -> "Cloud":
        """For points whose layout has been read already."""
        cloud = cls.__new__(cls)
        cloud._configure(backend, tolerance, False)
        cloud._take(points, sigma, layout, None)
        return cloud

    def _configure(self, backend: str, tolerance: float, check: bool) -> None:
        checks.choice("backend", backend, backends.NAMES)
        checks.number("tolerance", tolerance, allow_zero=True)
        if tolerance >= 1:
            raise ValueError(f"tolerance is a Gaussian's value, so it must be below 1, but got {tolerance}")
        self.backend, self.tolerance, self.check = backend, tolerance, check
        self._constants: dict[Hashable, Tensor] = {}

    def _take(self, points: Tensor, sigma: float | Tensor, layout: Layout, checked_as: str | None) -> None:
        with _outside_inference_mode():
            dtype = torch.promote_types(points.dtype, torch.float32)
            points = points if points.ndim == 2 else points.flatten(0, 1)
            self.packed_points = points.to(dtype, copy=True, memory_format=torch.contiguous_format)
            if not torch.compiler.is_compiling() and layout.batch.is_inference():
                ptr = None if layout.ptr is None else layout.ptr.clone()
                layout = layout._replace(batch=layout.batch.clone(), ptr=ptr)
            self.layout, self.dims = layout, points.shape[-1]
            self._set_sigma(sigma)
            backend = "torch" if self.backend == "reference" else self.backend
            self.tiling = tile(self.packed_points, layout.batch, layout.ptr, layout.clouds, layout.largest, backend)
            self._has_repeats = False
            if checks.can_read(points) and (checked_as or points.is_cpu):
                self._inspect(points.detach(), checked_as)

    def _set_sigma(self, sigma: float | Tensor) -> None:
        # This and `packed_points` are the cloud's own tensors, which nothing may change.
        self.shared_sigma = _read_sigma(sigma, self.packed_points, self.layout)
        self._each_sigma = self.shared_sigma.expand(self.layout.clouds)
        self._densities: dict[torch.dtype, Tensor] = {}
        self._distinct: tuple[Cloud, repeats.Repeats] | None = None
        self._is_traced = torch.compiler.is_compiling()

    def _inspect(self, points: Tensor, checked_as: str | None) -> None:
        """Look for repeated points and bad values. For good points, the host waits for one transfer."""
        if not points.numel():
            return
        may_merge = self.backend != "reference" and self.layout.largest >= repeats.FEWEST_POINTS_TO_MERGE
        figures = repeats.count_copies(self.tiling) if may_merge else []
        if checked_as:
            figures += [*points.aminmax(), *self.shared_sigma.detach().aminmax()]
        numbers = torch.stack(figures).tolist() if figures else []
        self._has_repeats = may_merge and repeats.is_worth_merging(len(self.packed_points), *numbers[:2])
        if not checked_as:
            return
        low, high, least_sigma, most_sigma = numbers[-4:]
        if not -math.inf < low <= high < math.inf:
            checks.finite_points(checked_as, self.layout.unpack(points))
        if not 0 < least_sigma <= most_sigma < math.inf:
            raise ValueError(
                f"sigma must be finite and above 0, but got {most_sigma if least_sigma > 0 else least_sigma}"
            )
        if max(-low, high) * torch.finfo(points.dtype).eps > COARSE_ROUNDING * least_sigma:
            step = rounding_in_sigmas(points, self.shared_sigma.detach(), self.layout)
            warn_if_coarse(checked_as, points.dtype, float(step))

    def derive(self, points: Tensor, sigma: Tensor, layout: Layout, checked_as: str | None = None) -> "Cloud":
        """A cloud of other points, or their packed rows, with this one's settings. Given a name, they are tested."""
        cloud = self._sibling()
        cloud._take(points, sigma, layout, checked_as)
        return cloud

    def with_sigma(self, sigma: Tensor) -> "Cloud":
        """The same points and tiling, with another width.

        Example:
            >>> Cloud(torch.rand(100, 3), 0.1).with_sigma(torch.tensor(0.2)).sigma
            tensor(0.2000)
        """
        cloud = self._sibling()
        cloud.packed_points, cloud.layout, cloud.dims = self.packed_points, self.layout, self.dims
        cloud.tiling, cloud._has_repeats = self.tiling, self._has_repeats
        with _outside_inference_mode():
            cloud._set_sigma(sigma)
        return cloud

    def _sibling(self) -> "Cloud":
        cloud = Cloud.__new__(Cloud)
        cloud.backend, cloud.tolerance, cloud.check = self.backend, self.tolerance, self.check
        cloud._constants = {} if torch.compiler.is_compiling() else self._constants
        return cloud

    @property
    def points(self) -> Tensor:
        """A copy, in the caller's order and layout; float32 unless they were float64."""
        return self.layout.unpack(self.packed_points).clone()

    @property
    def sigma(self) -> Tensor:
        """A copy: a scalar, or `[B]`."""
        return self.shared_sigma.clone()

    @property
    def batch(self) -> Tensor | None:
        """A copy of each point's cloud if the batch is packed, otherwise None."""
        return self.layout.batch.clone() if self.layout.is_packed else None

    @property
    def batch_size(self) -> int:
        return self.layout.clouds

    def rows(self, name: str, values: Tensor) -> Tensor:
        """Check that `values` has a row of channels for each point, and return them as `[P,C]`."""
        checks.float_tensor(name, values, self.packed_points.device)
        if values.shape[:-1] != self.layout.shape or not values.shape[-1]:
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
        coords = torch.promote_types(torch.promote_types(self.packed_points.dtype, query.packed_points.dtype), dtype)
        taps = Taps(
            sigma=as_dtype(self._each_sigma, dtype),
            offsets=self.grid_offsets(None, dtype) if offsets is None else as_dtype(offsets, dtype),
            width=self.scalar(1.0, dtype) if width is None else as_dtype(width, dtype),
            grid=grid,
            orders=orders or ((0,) * self.dims,),
            tolerance=self.tolerance,
        )
        targets, sources = as_dtype(query.packed_points, coords), as_dtype(self.packed_points, coords)
        tilings = _widened(query.tiling, coords), _widened(self.tiling, coords)
        return Geometry(targets, sources, taps, *tilings, self.backend)

    def grid_offsets(self, grid: Grid | None, dtype: torch.dtype) -> Tensor:
        """`[L,D]` on the cloud's device. None is one centred tap."""
        if grid is None:
            return self._constant(full, (1, self.dims), 0.0, dtype)
        return self._constant(Grid.offsets, grid, self.dims, dtype)

    def scalar(self, value: float, dtype: torch.dtype) -> Tensor:
        return self._constant(full, (), value, dtype)

    def _constant(self, make: Callable[..., Tensor], *arguments: Hashable) -> Tensor:
        """Made once for all the layers on this cloud and on those derived from it, even in a CUDA graph."""
        if torch.compiler.is_compiling():
            return make(*arguments, self.shared_sigma.device)
        constant = self._constants.get(arguments)
        if constant is None:
            with _outside_inference_mode():
                constant = shared(make, self.shared_sigma, *arguments)
            if len(self._constants) < _MOST_CONSTANTS and may_keep(constant):
                self._constants[arguments] = constant
        return constant

    def distinct(self) -> "tuple[Cloud, repeats.Repeats] | None":
        """The cloud with one copy of each point, if that is faster to sum over and the points need no gradient."""
        if torch.compiler.is_compiling() or not self._has_repeats or needs_gradient(self.packed_points):
            return None
        if self._distinct is None and checks.can_read(self.packed_points) and may_keep(self.shared_sigma.clone()):
            # With gradients on, so that σ's reaches it whichever use comes first.
            with torch.inference_mode(False), torch.enable_grad():
                points, batch = self.packed_points.detach(), self.layout.batch
                found = repeats.find_repeats(points, batch)
                layout = Layout((len(found.rows),), batch[found.rows], self.layout.clouds, True)
                self._distinct = self.derive(points[found.rows], self.shared_sigma, layout), found
        return self._distinct

    def density(self, dtype: torch.dtype) -> Tensor:
        """`d_i = Σ_j G_σ(x_i - x_j)` as `[P,1]`, in float32 or float64."""
        if self.backend == "reference":
            return reference.gather(self._ones(dtype), self.geometry(dtype))[:, 0]
        distinct = self.distinct()
        if distinct and needs_gradient(self.shared_sigma):
            return self._merged_density(*distinct, dtype)
        density = self._densities.get(dtype)
        if density is None:
            # Detached: a cached graph would be missing after a first use under no_grad, or freed by a backward.
            with _outside_inference_mode():
                if distinct:
                    density = self._merged_density(*distinct, dtype)
                else:
                    density = gaussian_sum.density(self._ones(dtype), self.geometry(dtype))[:, 0]
            # A tracer's tensors must not outlive it.
            if self._is_traced if torch.compiler.is_compiling() else may_keep(density):
                self._densities[dtype] = density
        if needs_gradient(self.packed_points, self.shared_sigma):
            density = gaussian_sum.attach_gradient(density, self.geometry(dtype))
        return density

    def _merged_density(self, cloud: "Cloud", found: repeats.Repeats, dtype: torch.dtype) -> Tensor:
        sum_over = gaussian_sum.gather if needs_gradient(self.shared_sigma) else gaussian_sum.density
        return found.spread(sum_over(found.merge(self._ones(dtype)), cloud.geometry(dtype))[:, 0])

    def _ones(self, dtype: torch.dtype) -> Tensor:
        return self.shared_sigma.new_ones(self.packed_points.shape[0], 1, dtype=dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cloud":
        # Torch cannot deep-copy a tensor that has a history, and nothing that a cloud holds ever changes.
        return copy.copy(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_points" not in state:
            self.__dict__.update(state)
            return
        # As version 0.2 pickled it, in a checkpoint or a prepared data set.
        layout = state["layout"]
        self._configure(state["backend"], state["tolerance"], state["check"])
        layout = layout if layout.is_packed else layout._replace(ptr=state["tiling"].ptr)
        self._take(state["_points"], state["_sigma"], layout, None)

    def __repr__(self) -> str:
        shape = [*self.layout.shape, self.dims]
        return f"Cloud({self.layout.describe()}, points={shape}, backend={self.backend!r})"


def require_cloud(name: str, value: object) -> None:
    if not isinstance(value, Cloud):
        raise TypeError(f"{name} must be a Cloud, such as Cloud(points, sigma), but got {checks.describe(value)}")


def _outside_inference_mode() -> contextlib.AbstractContextManager[None]:
    """What a cloud keeps may be used in training later, which tensors made in inference mode cannot."""
    if torch.compiler.is_compiling():
        return contextlib.nullcontext()
    return _without_inference_or_gradients() if torch.is_inference_mode_enabled() else _NOTHING


@contextlib.contextmanager
def _without_inference_or_gradients() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


def _widened(tiling: Tiling, dtype: torch.dtype) -> Tiling:
    if tiling.coords.dtype == dtype:
        return tiling
    return Tiling(tiling.order, tiling.cloud, tiling.ptr, tiling.coords.to(dtype), tiling.boxes.to(dtype))


def _read_sigma(sigma: float | Tensor, points: Tensor, layout: Layout) -> Tensor:
    if not isinstance(sigma, Tensor):
        checks.number("sigma", sigma)
        return shared(full, points, (), sigma, points.dtype)
    checks.float_tensor("sigma", sigma, None if sigma.ndim == 0 else points.device)
    if sigma.ndim > 1 or (sigma.ndim == 1 and sigma.shape[0] != layout.clouds):
        raise ValueError(f"sigma must be a scalar or have shape [{layout.clouds}], but got {list(sigma.shape)}")
    return sigma.to(points.device, points.dtype, copy=True)
