"""A file appears whole or not at all."""

import os

import pytest

from pcnn_triton import io


def test_atomic_replaces_only_on_success(tmp_path, saved):
    path = saved("a.txt", "old")
    with pytest.raises(KeyboardInterrupt), io.atomic(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["a.txt"]
    with io.atomic(tmp_path / "b.txt") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "b.txt").read_text() == "new" and (tmp_path / "b.txt").stat().st_mode == path.stat().st_mode
