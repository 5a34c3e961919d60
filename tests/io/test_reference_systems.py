"""What a file says of its units and its coordinate system."""

import numpy as np
import pytest

from pcnn_triton import io

laspy = pytest.importorskip("laspy")
pyproj = pytest.importorskip("pyproj")


@pytest.mark.parametrize(
    ("header", "crs", "units"),
    [
        ("x,y,z", None, (None, None)),
        ("Easting (m),Northing (m),Elevation_ft", None, (1, 0.3048)),
        ("x,y,z\nm,m,mm", None, (1, 0.001)),
        ("Longitude,Latitude,Height [ft]", "EPSG:4326", (None, 0.3048)),
    ],
)
def test_what_a_header_says_of_units(tmp_path, header, crs, units):
    (tmp_path / "a.csv").write_text(f"{header}\n11.5,47.25,600\n")
    file = io.read(tmp_path / "a.csv")
    assert (file.crs, file.units) == (crs, units)


@pytest.mark.parametrize(
    ("point_format", "system", "x", "code", "units"),
    [
        (1, "EPSG:4326", 11, 4326, (None, None)),
        (1, "EPSG:4326", 612_345, None, (None, None)),
        (1, "EPSG:25832", 612_345, 25832, (1, None)),
        (6, "EPSG:26910+8228", 612_345, 26910, (1, 0.3048)),
    ],
)
def test_the_coordinate_system_of_a_las_file(tmp_path, point_format, system, x, code, units):
    data = laspy.create(point_format=point_format)
    data.header.add_crs(pyproj.CRS(system))
    data.x, data.y, data.z = np.array([[x], [47], [600]], float)
    data.write(tmp_path / "a.las")
    file = io.read(tmp_path / "a.las")
    assert (file.crs and pyproj.CRS(file.crs).to_2d().to_epsg(), file.units) == (code, units)
