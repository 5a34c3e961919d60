"""What a format cannot hold is named."""

import os

import numpy as np
import pytest

from pcnn_triton import io
from tests.io.samples import CORNERS, refusal

pytestmark = pytest.mark.filterwarnings("ignore:.* leaves out the")


def test_what_a_format_cannot_hold_is_never_lost_silently(tmp_path):
    file = io.PointFile(CORNERS)
    with pytest.warns(UserWarning, match="leaves out the text column kind"):
        io.write(tmp_path / "a.ply", file.with_columns(kind=list("abcde"), **{"x": np.ones(5), "höhe (m)": np.ones(5)}))
    assert len(io.read(tmp_path / "a.ply").columns) == 2
    assert "64-bit" in refusal(io.write, tmp_path / "b.ply", file.with_columns(time=np.arange(5) + 2**60))
    assert "not finite" in refusal(io.check_writable, tmp_path / "b.las", io.PointFile(CORNERS * np.nan))
    assert os.listdir(tmp_path) == ["a.ply"]


TRIANGLE = "0 0 0\n1 0 0\n0 1 0\n"
THREE_POINTS = (
    "ply\nformat ascii 1.0\n{}element vertex 3\nproperty float x\nproperty float y\nproperty float z\n{}end_header\n"
)
LOSSES = {
    "comments": ("a.ply", THREE_POINTS.format("comment EPSG:25832\n", "") + TRIANGLE, ".pcd"),
    "element camera": (
        "a.ply",
        THREE_POINTS.format("", "element camera 1\nproperty float f\n") + TRIANGLE + "9\n",
        ".npz",
    ),
    "faces": ("a.off", "OFF\n3 1 0\n" + TRIANGLE + "3 0 1 2\n", ".las"),
    "face colours": ("a.off", "OFF\n3 1 0\n" + TRIANGLE + "3 0 1 2 9 9 9\n", ".ply"),
    "polygons": ("a.off", "OFF\n3 1 0\n" + TRIANGLE + "4 0 1 2 0\n", ".ply"),
    "texture coordinates": ("a.obj", "v 0 0 0\nvt 0 0\n", ".ply"),
    "coordinate system": ("a.csv", "lon,lat,alt\n1,2,3\n", ".ply"),
    "units": ("a.csv", "x (m),y (m),z (ft)\n1,2,3\n", ".npz"),
    "coordinates' digits": ("a.xyz", "0.123456789 0 0\n1 1 1\n", ".pcd"),
    "colours' depth": ("a.csv", "x,y,z,r,g,b\n1,2,3,40000,9,9\n", ".ply"),
}


@pytest.mark.parametrize("lost", LOSSES)
def test_writing_warns_of_what_another_format_cannot_hold(tmp_path, lost):
    name, content, suffix = LOSSES[lost]
    (tmp_path / name).write_text(content)
    with pytest.warns(UserWarning, match=f"b{suffix} leaves out the {lost}"):
        io.write(tmp_path / f"b{suffix}", io.read(tmp_path / name))
