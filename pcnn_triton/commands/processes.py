"""Sharing work among the processes that `torchrun` or `accelerate launch` started, without loading Accelerate."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import distributed

from pcnn_triton.training.hardware import default_device

_LONGEST_WAIT = datetime.timedelta(days=7)  # one process's files may take far longer than another's


class Team(NamedTuple):
    rank: int = 0
    size: int = 1
    device: str | None = None  # this process's GPU

    def gather(self, items: list[Any]) -> list[Any]:
        """The items of all processes, once each has come this far."""
        lists = [items] * self.size
        if self.size > 1:
            distributed.all_gather_object(lists, items)
        return [item for each in lists for item in each]


@contextlib.contextmanager
def joined() -> Iterator[Team]:
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield Team()
        return
    device = f"cuda:{os.environ['LOCAL_RANK']}" if default_device().type == "cuda" else None
    distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
