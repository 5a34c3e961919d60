"""Lidar sweeps as bare floats."""

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError
from tests.io.samples import BYTES, COUNT, CUBE, LABELS, LOCAL, UNIT, refusal
from tests.support.compare import shared_data


def test_lidar_sweeps(saved):
    sweep = np.hstack([np.random.default_rng(0).normal(size=(40, 3)), np.full((40, 2), [0.5, 3])]).astype("<f4")
    assert np.array_equal(io.read(saved("a.bin", sweep[:, :4].tobytes())).points, sweep[:, :3])
    assert np.array_equal(io.read(saved("a.pcd.bin", sweep.tobytes())).points, sweep[:, :3])
    assert "--columns" in refusal(io.read, saved("b.bin", sweep.tobytes()))


@pytest.mark.parametrize("kind", ["<f4", "<f8"])
@pytest.mark.parametrize("width", [3, 4, 5, 6, 7, 8])
@pytest.mark.parametrize("points", [LOCAL, LOCAL.astype("f4"), CUBE], ids=["scene", "single", "cube"])
def test_a_sweep_is_kitti_or_needs_its_columns_named(tmp_path, points, width, kind):
    extras = np.column_stack([np.random.default_rng(1).beta(1, 5, COUNT), UNIT, LABELS]).astype(points.dtype)
    rows = np.column_stack([points, extras])[:, :width].astype(kind)
    rows.tofile(tmp_path / "a.bin")
    if (width, kind) == (4, "<f4"):
        assert np.array_equal(io.read(tmp_path / "a.bin").points, rows[:, :3])
    else:
        with pytest.raises(InputError, match="--columns"):
            io.read(tmp_path / "a.bin")
    assert np.array_equal(io.read(tmp_path / "a.bin", columns=list("xyzabcde")[:width]).points, rows[:, :3])


def test_three_names_do_not_cut_a_kitti_sweep_into_threes(tmp_path):
    np.column_stack([LOCAL, np.random.default_rng(1).random(COUNT)]).astype("<f4").tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="four values a row"):
        io.read(tmp_path / "a.bin", columns=list("xyz"))


def test_sweeps_of_five_values_are_never_taken_for_four(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(60):
        table = np.c_[rng.normal(size=(1200, 3)) * [10, 10, 1], rng.random((1200, 2))].astype("<f4")
        table.tofile(tmp_path / "five.bin")
        with pytest.raises(InputError, match="--columns"):
            io.read(tmp_path / "five.bin")


def test_a_sweep_takes_the_low_half_of_its_labels(tmp_path, monkeypatch):
    for folder in ("velodyne", "labels"):
        (tmp_path / folder).mkdir()
    np.column_stack([LOCAL, CUBE[:, 0]]).astype("<f4").tofile(tmp_path / "velodyne" / "7.bin")
    monkeypatch.chdir(tmp_path / "velodyne")
    assert list(io.read("7.bin").columns) == ["intensity"]
    (BYTES[:, 0] << 16 | 256 + LABELS).astype("<u4").tofile(tmp_path / "labels" / "7.label")
    assert np.array_equal(io.read("7.bin").columns["label"], 256 + LABELS)
    (tmp_path / "labels" / "7.label").write_bytes(bytes(8))
    assert "7.label has 8 bytes" in refusal(io.read, tmp_path / "velodyne" / "7.bin")


def test_a_real_sweep_has_its_labels():
    file = io.read(shared_data("raw_layouts/semantickitti/sequences/08/velodyne/000000.bin"))
    is_road = file.columns["label"] == 40
    assert is_road.mean() > 0.1 and np.median(file.points[is_road, 2]) == pytest.approx(-1.73, abs=0.2)
