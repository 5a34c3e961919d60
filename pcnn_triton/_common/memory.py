"""Refuse work that cannot fit in memory before it starts, because a process that runs out is often killed mutely."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pcnn_triton.errors import InputError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# By controller, which is empty in version 2: the files of the limit and the usage, and the prefix in memory.stat.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(bytes: float, what: str) -> None:
    """Raise `InputError` unless this process can take `bytes` more. `what` is the subject of "needs about 2 GB"."""
    if bytes > (free := free_memory()):
        raise InputError(f"{what} needs about {bytes / 1e9:,.1f} GB of memory, but only {free / 1e9:,.1f} GB is free")


def free_memory() -> int:
    """The bytes that this process can still take, within the machine's memory, its own limits and its container's."""
    import psutil

    machine = psutil.virtual_memory().available + psutil.swap_memory().free
    return max(0, min([machine, *_left_by_rlimits(), *_left_by_cgroups()]))


def _left_by_rlimits() -> Iterator[int]:
    import psutil

    if not psutil.LINUX:
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit, _ = process.rlimit(kind)
        if limit != psutil.RLIM_INFINITY:
            yield limit - taken


def _left_by_cgroups() -> Iterator[int]:
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            # A container sees only some of the levels, and a level without a limit says "max".
            with contextlib.suppress(OSError, ValueError):
                yield _left_in_cgroup(_CGROUPS / controller / level, *_CGROUP_NAMES[controller])


def _left_in_cgroup(folder: Path, limit: str, usage: str, prefix: str) -> int:
    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    cache = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))  # freed on demand
    return int((folder / limit).read_text()) - int((folder / usage).read_text()) + cache
