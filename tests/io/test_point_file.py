"""Samples, colours and copies of a file."""

import dataclasses

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError
from tests.io.samples import CORNERS, LOCAL


def test_meshes_are_sampled_by_area():
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1], [np.nan] * 3]) + 5e6
    mesh = io.PointFile(points, faces=np.array([[0, 1, 2], [0, 0, 1], [3, 4, 5], [0, 1, 6]]))
    cloud = mesh.cloud(8000) - 5e6
    upper = cloud[cloud[:, 2] == 1]
    assert len(cloud) == 8000 and len(upper) / 8000 == pytest.approx(0.75, abs=0.02)
    assert upper.mean(0) == pytest.approx([1, 1 / 3, 1], abs=0.03) and (upper[:, 0] / 3 + upper[:, 1] < 1.001).all()
    assert np.array_equal(mesh.cloud(9), mesh.cloud(9)) and not np.array_equal(mesh.cloud(9), mesh.cloud(9, seed=1))
    with pytest.raises(InputError, match="no faces with an area"):
        dataclasses.replace(mesh, faces=mesh.faces[1::2]).cloud(9)


def test_clouds_give_a_subset_of_their_finite_points():
    file = io.PointFile(np.vstack([CORNERS, [[0, np.inf, 0]]]))
    assert sorted(file.cloud(99).tolist()) == sorted(CORNERS.tolist()) and len(np.unique(file.cloud(4), axis=0)) == 4


def test_copies_replace_columns_under_any_name():
    file = io.PointFile(CORNERS, dict.fromkeys(("normal_x", "normal_y", "normal_z", "rgb"), np.ones(5, np.float32)))
    changed = file.with_normals(CORNERS).with_colours(np.full((5, 3), 9))
    assert list(changed.columns) == ["nx", "ny", "nz", "red", "green", "blue"] and len(file.columns) == 4
    with pytest.raises(InputError, match=r"shape \[4\], not \[5\]"):
        file.with_columns(part=np.arange(4))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([0.2, 0.6, 1.02], "f4", [51, 153, 255]),
        ([0.2, 0.6, 7.5], "f4", [51, 153, 255]),
        ([51, 153.5, 255], "f4", [51, 153, 255]),
        ([51, 153, 255], "u2", [51, 153, 255]),
        ([820, 2450, 4095], "u2", [51, 153, 255]),
        ([13107, 39321, 65535], "u2", [51, 153, 255]),
        ([257, 514, 2570], "u2", [1, 2, 10]),
    ],
)
def test_colours_of_any_depth(values, kind, expected):
    file = io.PointFile(LOCAL[:3], dict.fromkeys(("red", "green", "blue"), np.array(values, kind)))
    assert file.colours[:, 0].tolist() == expected


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".laz", ".csv", ".npz"])
def test_filling_replaces_a_column_in_any_letter_case_or_adds_it(tmp_path, suffix):
    io.write(tmp_path / f"0{suffix}", io.PointFile(CORNERS, {"LABEL": np.full(5, 900, np.int16)}))
    first = io.read(tmp_path / f"0{suffix}")
    for turn in (1, 2):
        codes, confidence = np.arange(5, dtype=np.uint8) * turn, np.full(5, 0.9 / turn, np.float32)
        file = io.read(tmp_path / f"{turn - 1}{suffix}").with_filled(label=codes, confidence=confidence)
        io.write(tmp_path / f"{turn}{suffix}", file)
        after = io.read(tmp_path / f"{turn}{suffix}").columns
        assert list(after) == [*first.columns, "confidence"] and after["LABEL"].dtype == first.columns["LABEL"].dtype
        assert np.array_equal(after["LABEL"], codes) and np.array_equal(after["confidence"].astype("f4"), confidence)


def test_filling_widens_a_column_that_cannot_hold_the_codes():
    file = io.PointFile(CORNERS, {"label": np.zeros(5, np.uint8)})
    assert file.with_filled(label=300).columns["label"].tolist() == [300] * 5 and not file.columns["label"].any()
