"""The three ways to arrange a batch, reduced to one: packed rows, each with its cloud's number."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton._common import checks
from pcnn_triton.ops.constants import shared
from pcnn_triton.ops.segments import segment_max, segment_mean

MAX_POINTS = 2**31 - 2**20
_MOST_SHARED_POINTS = 1 << 17


class Layout(NamedTuple):
    shape: tuple[int, ...]  # what precedes the coordinates or channels: (N,), (B,N) or (P,)
    batch: Tensor  # [P]
    clouds: int
    is_packed: bool
    ptr: Tensor | None = None  # [B+1], if the rows are known to be in order of cloud
    sizes: Tensor | None = None  # [B], on the CPU, if a packed batch's are known there

    @property
    def largest(self) -> int:
        """No cloud has more points."""
        if not self.is_packed or torch.compiler.is_compiling() or self.sizes is None or not self.clouds:
            return self.shape[-1]
        return int(self.sizes.max())

    @property
    def size(self) -> int:
        """Points per cloud, or 0 if the batch is packed."""
        return 0 if self.is_packed else self.shape[-1]

    def describe(self) -> str:
        if self.is_packed:
            return f"a packed batch of {self.clouds} clouds"
        return "a single cloud" if len(self.shape) == 1 else f"a dense batch of {self.clouds} clouds"

    def pack(self, values: Tensor) -> Tensor:
        return values if len(self.shape) == 1 else values.flatten(0, 1)

    def unpack(self, rows: Tensor) -> Tensor:
        return rows if len(self.shape) == 1 else rows.view(*self.shape, *rows.shape[1:])

    def unbatch(self, per_cloud: Tensor) -> Tensor:
        """`[B,...]`, without its first axis for a single `[N,D]` cloud."""
        return per_cloud if self.is_packed or len(self.shape) == 2 else per_cloud[0]

    def maximum(self, rows: Tensor) -> Tensor:
        """`[P,C] → [B,C]`, and -inf for an empty cloud."""
        if self.is_packed or self.size == 0:
            return segment_max(rows, self.batch, self.clouds)
        return rows.view(self.clouds, self.size, rows.shape[1]).amax(1)

    def mean(self, rows: Tensor) -> Tensor:
        """`[P,C] → [B,C]`, and zeros for an empty cloud."""
        if self.is_packed or self.size == 0:
            return segment_mean(rows, self.batch, self.clouds, self.counts())
        return rows.view(self.clouds, self.size, rows.shape[1]).mean(1)

    def counts(self) -> Tensor:
        """`[B]`: how many points each cloud has."""
        if self.ptr is not None:
            return self.ptr.diff()
        return self.batch.new_zeros(self.clouds).index_add(0, self.batch, torch.ones_like(self.batch))


def dense_layout(shape: tuple[int, ...], like: Tensor) -> Layout:
    if not torch.compiler.is_compiling() and checks.is_certain(math.prod(shape) <= _MOST_SHARED_POINTS):
        return shared(_dense_layout, like, shape)
    return _dense_layout(shape, like.device)


def _dense_layout(shape: tuple[int, ...], device: torch.device) -> Layout:
    clouds = shape[0] if len(shape) == 2 else 1
    size, numbers = shape[-1], torch.arange(clouds + 1, device=device)
    batch = numbers.as_strided((clouds, size), (1, 0)).flatten().contiguous()
    return Layout(shape, batch, clouds, False, numbers * size)


def read_layout(
    points: Tensor,
    batch: Tensor | None = None,
    ptr: Tensor | None = None,
    batch_size: int | None = None,
    check: bool = True,
    name: str = "points",
) -> Layout:
    """Validate how points are batched. Unchecked values are clamped, so that no index is ever out of range."""
    checks.float_tensor(name, points)
    if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
        raise ValueError(f"{name} must have shape [N,D] or [B,N,D] with D = 2 or 3, but got {list(points.shape)}")
    check = check and checks.can_read(points)
    if not torch.compiler.is_compiling() and (count := points.numel() // points.shape[-1]) > MAX_POINTS:
        raise ValueError(f"{name} holds {count:,} points, and the limit is {MAX_POINTS:,}")
    if batch_size is not None:
        checks.whole_number("batch_size", batch_size, least=0)
    prefix = "" if name == "points" else f"{name}_"

    if batch is None and ptr is None:
        layout = dense_layout(tuple(points.shape[:-1]), points)
    elif points.ndim != 2:
        raise ValueError(
            f"with {prefix}batch or {prefix}ptr, {name} must have shape [P,D], but got {list(points.shape)}"
        )
    else:
        layout = _packed_layout(points, batch, ptr, batch_size, check, prefix)
    if not layout.clouds and checks.is_certain(layout.batch.shape[0] > 0):
        raise ValueError(f"{name} are not empty, so batch_size or {prefix}ptr must give at least one cloud")
    if batch_size is not None and batch_size != layout.clouds:
        raise ValueError(f"{name} must hold {batch_size} clouds, but got {layout.describe()}")
    return layout


def _packed_layout(
    points: Tensor, batch: Tensor | None, ptr: Tensor | None, clouds: int | None, check: bool, prefix: str
) -> Layout:
    count = points.shape[0]
    if batch is not None:
        batch = checks.index_vector(f"{prefix}batch", batch, points.device)
        if batch.shape[0] != count:
            raise ValueError(f"{prefix}batch must have one entry per point, {count}, but has {batch.shape[0]}")
    if ptr is not None:
        layout = _layout_from_ptr(points, ptr, check, prefix)
        if check and batch is not None and not torch.equal(batch, layout.batch):
            raise ValueError(f"{prefix}batch and {prefix}ptr describe different batches; pass only one")
        return layout

    assert batch is not None
    if clouds is None and not checks.can_read(batch):
        raise ValueError("compiled or captured code cannot count the clouds in batch: pass ptr or batch_size too")
    if clouds is not None and not check:
        return Layout((count,), batch.clamp(0, clouds - 1), clouds, True)
    least, most = torch.stack(batch.aminmax()).tolist() if count else (0, -1)
    clouds = most + 1 if clouds is None else clouds
    if least < 0 or most >= clouds:
        expected = "at least 0" if least < 0 else f"below the number of clouds, {clouds}"
        raise ValueError(f"{prefix}batch must be {expected}, but holds {least if least < 0 else most}")
    layout = Layout((count,), batch.clone(), clouds, True)
    return layout._replace(sizes=layout.counts().cpu())  # the host has just waited anyway


def _layout_from_ptr(points: Tensor, ptr: Tensor, check: bool, prefix: str) -> Layout:
    """A `ptr` on the CPU gives the host every size, whatever the points' device."""
    count, device = points.shape[0], points.device
    ptr = checks.index_vector(f"{prefix}ptr", ptr, None if isinstance(ptr, Tensor) and ptr.is_cpu else device)
    sizes = None
    if ptr.shape[0] and checks.can_read(ptr) and (check or ptr.is_cpu):
        bounds = ptr.cpu()
        if bounds[0] == 0 and bounds[-1] == count and bool((bounds.diff() >= 0).all()):
            sizes = bounds.diff()
    if not ptr.shape[0] or (check and sizes is None):
        raise ValueError(f"{prefix}ptr must rise from 0 to the number of points, {count}, but got {ptr}")
    if sizes is not None and points.is_cuda and torch.cuda.is_current_stream_capturing():
        # A graph would repeat a transfer at each replay, from memory that the host has long since freed.
        ptr = torch.stack([torch.full((), bound, device=device) for bound in ptr.tolist()])
    else:
        # Copied on the host first, so that the caller may change its own before the transfer runs.
        ptr = ptr.clone(memory_format=torch.contiguous_format).to(device, non_blocking=device.type == "cuda")
    batch = torch.searchsorted(ptr[1:-1], torch.arange(count, device=device), right=True)
    return Layout((count,), batch, ptr.shape[0] - 1, True, None if sizes is None else ptr, sizes)
