"""Small tensors that every call would otherwise make again. On a GPU, that takes longer than a small layer's sums."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pcnn_triton.ops.dispatch import is_eager

_KEPT = 32  # results of each function


def shared[Result](make: Callable[..., Result], like: Tensor, *arguments: Any) -> Result:
    """`make(*arguments, like.device)`, which nobody may change.

    A stream gets its own, since it would not wait for another's. So does a CUDA graph, which outlives the cache. A CPU
    shares none, since a DataLoader's worker moves a tensor's memory while another thread may be reading it.
    """
    if not (is_eager(like) and _may_share(like)):
        return make(*arguments, like.device)
    has_streams = like.is_cuda and torch.cuda.is_initialized()
    stream = torch._C._cuda_getCurrentRawStream(like.get_device()) if has_streams else None
    return _cached(make)(stream, *arguments, like.device)


def _may_share(like: Tensor) -> bool:
    return like.is_cuda and not torch.cuda.is_current_stream_capturing()


@functools.cache
def _cached(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.lru_cache(_KEPT)
    def cached(stream: int | None, *arguments: Any) -> Any:
        with torch.inference_mode(False):
            return make(*arguments)

    return cached


def full(shape: tuple[int, ...], value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full(shape, value, dtype=dtype, device=device)
