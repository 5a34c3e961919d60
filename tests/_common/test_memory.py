"""Work that cannot fit in memory ends in one line."""

import numpy as np
import pytest
import torch

from pcnn_triton._common import memory
from pcnn_triton.commands import check
from pcnn_triton.errors import InputError
from tests.support.folders import pcnn

psutil = pytest.importorskip("psutil")


def test_more_than_the_machine_has_is_refused():
    memory.require_memory(1e6, "a little")
    with pytest.raises(InputError, match=r"^a lot needs about 1,000,000.0 GB of memory, but only [\d,.]+ GB is free"):
        memory.require_memory(1e15, "a lot")


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("name", "measure"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_limit_on_the_process_counts(name, measure):
    process, kind = psutil.Process(), getattr(psutil, name)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), measure) + 200_000_000, before[1]))
    try:
        free = memory.free_memory()
    finally:
        process.rlimit(kind, before)
    assert free == pytest.approx(2e8, rel=0.1)


@pytest.mark.parametrize(
    ("own", "folder", "limit", "usage", "cache"),
    [
        ("0::/jobs/mine", "jobs", "memory.max", "memory.current", "inactive_file"),
        ("4:memory:/outside/mine", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file"),
    ],
)
def test_a_container_s_limit_counts(own, folder, limit, usage, cache, tmp_path, monkeypatch):
    for group, most in ((tmp_path / folder, "9000"), (tmp_path / folder / "mine", "max")):
        group.mkdir()
        for name, text in {limit: most, usage: "5000", "memory.stat": f"anon 4700\n{cache} 300"}.items():
            (group / name).write_text(f"{text}\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{own}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.free_memory() == 4300


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, bytearray])
def test_a_failed_allocation_in_a_command_is_one_line(allocate, monkeypatch, capsys):
    monkeypatch.setattr(check, "run", lambda **_: allocate(2**57))
    assert pcnn("check") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("pcnn: check ran out of memory: ")


def test_a_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(check, "run", lambda **_: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        pcnn("check")
