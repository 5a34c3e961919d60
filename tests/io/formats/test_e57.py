"""E57's scans and poses."""

import numpy as np
import pytest

from pcnn_triton import io
from tests.io.samples import BYTES, COUNT, LOCAL

pye57 = pytest.importorskip("pye57")


def save_e57(path, *scans):
    with pye57.E57(str(path), "w") as file:
        for fields, pose in scans:
            file.write_scan_raw(
                dict(zip(("cartesianX", "cartesianY", "cartesianZ"), LOCAL.T, strict=True)) | fields, **pose
            )
    return path


def test_e57_scans_are_registered_by_their_poses(tmp_path):
    colours = dict(zip(("colorRed", "colorGreen", "colorBlue"), BYTES.T[:3].astype("u1"), strict=True))
    quarter_turn = {"rotation": np.array([1, 0, 0, 1]) / 2**0.5, "translation": np.array([5e5, 2, 3])}
    gaps = {"cartesianInvalidState": (np.arange(COUNT) == 7).astype("i1")}
    file = io.read(save_e57(tmp_path / "a.e57", (colours, {}), (gaps, quarter_turn)))
    turned = LOCAL[:, [1, 0, 2]] * [-1, 1, 1] + [5e5, 2, 3]
    turned[7] = np.nan
    assert np.allclose(file.points, np.vstack([LOCAL, turned]), 0, 1e-5, equal_nan=True)
    assert file.viewpoints.tolist() == [[0, 0, 0]] * COUNT + [[5e5, 2, 3]] * COUNT
    assert np.array_equal(file.colours[:COUNT], BYTES[:, :3]) and file.columns["scan"].sum() == COUNT
    with pytest.warns(UserWarning, match="scanner positions"):
        io.write(tmp_path / "a.ply", file)


def test_a_merged_e57_has_no_viewpoint(tmp_path):
    assert io.read(save_e57(tmp_path / "a.e57", ({}, {}))).viewpoints is None
