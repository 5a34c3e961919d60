"""Drawn files of every format gain a column, and the format's own library finds all that they had."""

import csv
import dataclasses
import itertools
import struct
import warnings

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError

laspy, plyfile, pypcd4, pyproj = (pytest.importorskip(name) for name in ("laspy", "plyfile", "pypcd4", "pyproj"))

PLY_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
TYPES = [*PLY_TYPES, "i8", "u8"]
seeded = pytest.mark.parametrize("seed", range(25))


def draw(rng, kind, *shape):
    if np.dtype(kind).kind == "f":
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 3)).astype(kind)
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def some(rng, items):
    return [item for item in items if rng.random() < 0.6]


def grow(source, suffix=None):
    """The path of the file with one more column, which holds the row numbers."""
    file, target = io.read(source), source.with_name(f"grown{suffix or source.suffix}")
    with warnings.catch_warnings(action="error"):
        io.write(target, file.with_columns(added=np.arange(len(file.points), dtype=np.int32)))
    assert np.array_equal(io.read(target).points, file.points)
    return target


def assert_same(after, before):
    assert after.dtype == before.dtype
    np.testing.assert_array_equal(after, before, strict=True)


def ply_element(name, columns):
    kinds = [(key, column.dtype) for key, column in columns.items()]
    lists = {key: column[0].dtype.str[1:] for key, column in columns.items() if column.dtype == object}
    return plyfile.PlyElement.describe(np.rec.fromarrays(list(columns.values()), kinds), name, val_types=lists)


def ragged(rows):
    return np.fromiter(rows, object)


@seeded
def test_ply(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, depth, precision = rng.integers(5, 30), rng.choice(["u1", "u2", "f4"]), rng.choice(["f4", "f8", "i2"])
    vertices = {axis: draw(rng, precision, count) for axis in "xyz"}
    vertices |= {name: draw(rng, depth, count) for name in ("red", "green", "blue")}
    vertices |= {name: draw(rng, rng.choice(PLY_TYPES), count) for name in some(rng, ["s", "t", "scalar_a-b", "alpha"])}
    vertices |= {
        name: ragged(draw(rng, "u2", size) for size in rng.integers(1, 4, count)) for name in some(rng, ["seen"])
    }
    sizes = rng.integers(3, 6, 7) if seed % 2 else [4] * 7
    faces = {"vertex_indices": ragged(rng.integers(count, size=size, dtype="u4") for size in sizes)}
    faces |= {"texcoord": ragged(draw(rng, "f4", 2 * size) for size in sizes), "red": draw(rng, "u1", 7)}
    elements = [ply_element("vertex", {name: vertices[name] for name in rng.permutation(list(vertices)).tolist()})]
    elements += some(rng, [ply_element("face", faces), ply_element("camera", {"focal": draw(rng, "f8", 1)})])
    # plyfile writes the scalars beside a list in the machine's byte order, whatever the header says.
    has_lists = "seen" in vertices or any(element.name == "face" for element in elements)
    layout = {"text": seed % 3 == 0, "byte_order": "<" if has_lists else ">"}
    notes = {"comments": ["TextureFile a b.png", "crs EPSG:25832"], "obj_info": ["scanned"]}
    plyfile.PlyData(elements[:: rng.choice([1, -1])], **layout, **notes).write(tmp_path / "a.ply")

    before, after = plyfile.PlyData.read(tmp_path / "a.ply"), plyfile.PlyData.read(grow(tmp_path / "a.ply"))
    assert after.header.replace("property int added\n", "") == before.header
    assert after["vertex"]["added"].tolist() == list(range(count))
    for element in before:
        for name in element.data.dtype.names:
            assert all(map(np.array_equal, after[element.name][name], element[name]))


@seeded
def test_pcd(tmp_path, seed):
    rng = np.random.default_rng(seed)
    fields = [(axis, ["f4", "f8"][seed % 2], 1) for axis in "xyz"]
    fields += [(name, rng.choice(TYPES), rng.choice([1, 1, 3])) for name in some(rng, ["h", "h_0", "time", "Ring"])]
    fields += [(name, "f8", 1) for name in ("nx", "ny", "nz")] * (seed % 3 == 0)
    names, kinds, counts = zip(*(fields[index] for index in rng.permutation(len(fields))), strict=True)
    sizes, letters = [int(kind[1]) for kind in kinds], [kind[0].upper() for kind in kinds]
    image = {"points": 12, "width": 4, "height": 3, "viewpoint": (1, 2, 3, 0, 1, 0, 0)}
    header = pypcd4.MetaData(fields=names, size=sizes, type=letters, count=counts, **image)
    dtype = header.build_dtype()
    rows = np.rec.fromarrays([draw(rng, dtype[name], 12) for name in dtype.names], dtype)
    if seed % 5 < 2:
        text = "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist())
        (tmp_path / "a.pcd").write_text(header.compose_header(pypcd4.Encoding.ASCII) + text)
    else:
        pypcd4.PointCloud(header, rows).save(tmp_path / "a.pcd", pypcd4.Encoding.BINARY)

    after = pypcd4.PointCloud.from_path(grow(tmp_path / "a.pcd"))
    assert (after.metadata.fields, after.metadata.count) == ((*names, "added"), (*counts, 1))
    assert all(getattr(after.metadata, name) == value for name, value in image.items())
    for name in dtype.names:
        assert_same(after.pc_data[name], rows[name])


def test_text_pcd_keeps_survey_digits_under_their_declared_type(tmp_path):
    header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nPOINTS 1\nDATA ascii\n"
    (tmp_path / "a.pcd").write_text(header + "612345.364 5234568.729 411.5 4294901760\n")
    text = grow(tmp_path / "a.pcd").read_text()
    assert "SIZE 4 4 4 4 4\n" in text and text.endswith("612345.364 5234568.729 411.5 4294901760 0\n")


def test_pcd_with_padding_of_no_bytes(tmp_path):
    header = b"FIELDS x y z _ ring _\nSIZE 4 4 4 1 2 1\nTYPE F F F U U U\nCOUNT 1 1 1 0 1 2\nPOINTS 2\nDATA binary\n"
    (tmp_path / "a.pcd").write_bytes(header + struct.pack("<3fH2x", 1, 2, 3, 9) * 2)
    assert pypcd4.PointCloud.from_path(grow(tmp_path / "a.pcd")).pc_data.tolist() == [(1, 2, 3, 9, 0), (1, 2, 3, 9, 1)]


@seeded
def test_npz(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, kind = rng.integers(4, 9), rng.choice(["f4", "f8", "i4"])
    clouds = [
        {"xyz": draw(rng, kind, count, 3)},
        {"pos": draw(rng, kind, 1, count, 3).astype(f">{kind}")},
        {"points": np.hstack([draw(rng, "f4", count, 3), np.ones((count, 1), "f4")])},
        {axis: draw(rng, kind, count) for axis in "xyz"},
        {"vertices": np.rec.fromarrays(draw(rng, kind, 4, count), names="t,x,y,z")},
    ]
    others = {"pose": np.eye(4), "scale": np.array(2.5), "frames": draw(rng, "f4", count, 3, 3), "name": np.array("a")}
    others |= {"colors": rng.random((count, 3)), "label": draw(rng, "u8", count, 1), "seen": rng.random(count) < 0.5}
    others |= {"faces": rng.integers(count, size=(5, 3 + seed % 2), dtype="u2"), "kind": np.array(["wall"] * count)}
    arrays = clouds[seed % 5] | dict(some(rng, others.items()))
    np.savez(tmp_path / "a.npz", **arrays)
    with np.load(grow(tmp_path / "a.npz")) as after:
        assert after.files == [*arrays, "added"]
        for name, array in arrays.items():
            assert_same(after[name], np.asarray(array))


CELLS = [
    ["0001", "0020"],
    ["1.10", "2.500", "1e3"],
    ["0x13", "7"],
    ["1700000000123456789", "", "1700000000123457790"],
    ["18446744073709551615", "3"],
    ["2024-05-01T10:00:00", "2024-05-01 11:00"],
    ["NA", "true", "-x", "=1+1", " padded "],
    ['a "b", c; d', "two\n# lines", "Höhe €"],
]


@seeded
def test_csv(tmp_path, seed):
    rng = np.random.default_rng(seed)
    delimiter, decimal = [",.", ";.", ";,", "\t.", "|."][seed % 5]
    encoding, newline = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), rng.choice(["\n", "\r\n"])
    names = ["Easting (ft)", "Northing (ft)", "Elevation (ft)"]
    columns = {name: [f"{value:.3f}".replace(".", decimal) for value in rng.normal(size=20) * 99] for name in names}
    columns |= {f"Maß {index}": rng.choice(cells, 20).tolist() for index, cells in some(rng, enumerate(CELLS))}
    rows = [list(row) for row in zip(*([name, *columns[name]] for name in rng.permutation(list(columns))), strict=True)]
    with open(tmp_path / "a.csv", "w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=delimiter, lineterminator=newline).writerows([["Site A"], *rows])
    with open(grow(tmp_path / "a.csv"), encoding=encoding, newline="") as stream:
        title, *after = csv.reader(stream, delimiter=delimiter)
    assert title == ["Site A"] and after == [
        [*row, str(index - 1 if index else "added")] for index, row in enumerate(rows)
    ]


def test_a_table_keeps_its_comments_and_takes_changes_made_in_place(tmp_path):
    (tmp_path / "a.txt").write_text("% a\n//X Y Z Nx Ny Nz id\n1.50 2 3 0 0 1 01\n\n# b\n4.50 5 6 0 0 1 02\n# c\n")
    file = io.read(tmp_path / "a.txt")
    file.points[1, 2] = 7.5
    io.write(tmp_path / "b.txt", file.with_normals([[0, 1, 0]] * 2).with_columns(part=[8, 9]))
    expected = "% a\n//X Y Z Nx Ny Nz id part\n1.50 2 3 0 1 0 01 8\n# b\n4.50 5 7.5 0 1 0 02 9\n# c\n"
    assert (tmp_path / "b.txt").read_text() == expected


def test_a_row_of_units_grows_with_its_table(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\nm,m,ft\n1,2,3\n")
    assert grow(tmp_path / "a.csv").read_text() == "x,y,z,added\nm,m,ft,\n1,2,3,0\n"


def test_another_kind_of_table_keeps_names_and_spellings(tmp_path):
    (tmp_path / "a.tsv").write_text("id\tlat\tlon\talt\n007\t47.10\t11.20\t600\n")
    assert grow(tmp_path / "a.tsv", ".csv").read_text() == "lon,lat,alt,id,added\n11.20,47.10,600,007,0\n"


def test_long_integers_with_a_gap_are_not_rounded(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,t,code\n1,2,3,1700000000123456789,0x13\n4,5,6,,0x14\n")
    columns = io.read(tmp_path / "a.csv").columns
    assert columns["t"].tolist() == ["1700000000123456789", ""] and columns["code"].tolist() == ["0x13", "0x14"]


@seeded
def test_las(tmp_path, seed):
    rng = np.random.default_rng(seed)
    header = laspy.LasHeader(point_format=seed % 11)
    header.scales, header.offsets = rng.choice([1e-2, 2.5e-4, 1e-7], 3), rng.random(3) * 5e6
    header.vlrs.append(laspy.VLR("vendor", 7, "notes", b"kept"))
    for name in some(rng, ["Pulse width", "Höhe", "confidence"]):
        size = rng.integers(1, 4)
        scaling = {"scales": [0.01] * size, "offsets": [5.0] * size} if rng.random() < 0.3 else {}
        kind = rng.choice(["i2", "u4", "f4"] if scaling else TYPES)
        header.add_extra_dim(laspy.ExtraBytesParams(name, f"{size}{kind}", "about it", **scaling))
    header.add_extra_dims([laspy.ExtraBytesParams(name, "f8") for name in ["nx", "ny", "nz", *"RGB"][: seed % 3 * 3]])
    records = laspy.PackedPointRecord.zeros(20, header.point_format)
    for name in records.array.dtype.names:
        records.array[name] = draw(rng, records.array.dtype[name].base, *records.array[name].shape)
    laspy.LasData(header, records).write(tmp_path / "a.las")

    before, after = (
        laspy.read(tmp_path / "a.las"),
        laspy.read(grow(tmp_path / "a.las", ".laz" if seed % 2 and seed % 11 < 9 else ".las")),
    )
    assert (after.header.version, after.point_format.id) == (header.version, seed % 11)
    assert list(after.point_format.dimensions)[:-1] == list(before.point_format.dimensions)
    assert np.array_equal(after.xyz, before.xyz) and after.added.tolist() == list(range(20))
    assert after.vlrs.get_by_id("vendor")[0].record_data == b"kept"
    for name in records.array.dtype.names:
        assert_same(after.points.array[name], records.array[name])


def descriptor(name, code, options=0, no_data=0, low=0, high=0):
    return struct.pack("<2xBB32s4xQ16xQ16xQ16x48x32s", code, options, name, no_data, low, high, name)


def las_with_extra_bytes(path, extra, *records):
    """Three points of format 1 that end in these bytes, which laspy itself could not have written."""
    data = laspy.create(point_format=1, file_version="1.2")
    data.x, data.y, data.z = np.eye(3)
    data.write(path)
    start = bytearray(path.read_bytes()[:227])
    body = b"".join(struct.pack("<2x16sHH32x", b"LASF_Spec", 4, len(record)) + record for record in records)
    struct.pack_into("<IIBH", start, 96, 227 + len(body), len(records), 1, 28 + extra.nbytes // 3)
    path.write_bytes(
        start + body + np.hstack([data.points.array.view("u1").reshape(3, -1), extra.view("u1")]).tobytes()
    )
    return path


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("is_described", [False, True])
@pytest.mark.parametrize("size", [1, 3, 7, 8, 16, 31, 33])
def test_las_bytes_without_a_type_stay_where_they_were(tmp_path, size, is_described, suffix):
    extra = draw(np.random.default_rng(size), "u1", 3, size)
    source = las_with_extra_bytes(tmp_path / "a.las", extra, *[descriptor(b"raw", 0, size)] * is_described)
    after = laspy.read(grow(source, suffix))
    assert np.array_equal(after.points.array.view("u1").reshape(3, -1)[:, 28:-4], extra) and after.added[2] == 2


@pytest.mark.parametrize("is_repeated", [False, True])
def test_las_names_in_two_records_and_in_latin_1(tmp_path, is_repeated):
    first, extra = descriptor(b"Deviation", 3), np.arange(6, dtype="<u2").reshape(3, 2)
    second = first * is_repeated + descriptor("Höhe".encode("latin-1"), 3)
    after = laspy.read(grow(las_with_extra_bytes(tmp_path / "a.las", extra, first, second)))
    assert (after["Deviation"].tolist(), after["Höhe"].tolist()) == ([0, 2, 4], [1, 3, 5])


def test_las_keeps_no_data_and_declares_true_ranges(tmp_path):
    record = descriptor(b"Deviation", 3, 0b111, no_data=65535, low=9, high=9)
    source = las_with_extra_bytes(tmp_path / "a.las", np.array([[9], [65535], [4]], "<u2"), record)
    old, new = laspy.read(grow(source)).vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
    assert (old.no_data, old.min, old.max) == (65535, 4, 9) and new.min is new.max is None


def test_laz_is_refused_where_compression_would_change_wave_packets(tmp_path):
    data = laspy.create(point_format=9)
    data.x, data.scanner_channel = np.arange(3.0), np.array([0, 1, 0])
    data.write(tmp_path / "a.las")
    with pytest.raises(InputError, match=r"write \.las"):
        grow(tmp_path / "a.las", ".laz")


def test_las_keeps_its_waveforms(tmp_path):
    data = laspy.create(point_format=4, file_version="1.3")
    data.x, data.y, data.z = np.eye(3)
    data.write(tmp_path / "a.las")
    content, record = bytearray((tmp_path / "a.las").read_bytes()), struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 4)
    struct.pack_into("<Q", content, 227, len(content))
    (tmp_path / "a.las").write_bytes(content + record + b"echo")
    start = laspy.read(target := grow(tmp_path / "a.las")).header.start_of_waveform_data_packet_record
    assert target.read_bytes()[start:] == record + b"echo"


@pytest.mark.parametrize("places", [3, 12])
@pytest.mark.parametrize("stray", [[612_345, 5_234_567, -3.4e38], [0, 0, 0]])
def test_a_stray_row_that_would_move_the_others_in_las_is_named(tmp_path, stray, places):
    points = (np.random.default_rng(0).random((50, 3)) * 90 + [612_345, 5_234_567, 400]).round(places)
    points[6] = stray
    for write in (io.write, io.check_writable):
        with pytest.raises(InputError, match="row 7 "):
            write(tmp_path / "a.las", io.PointFile(points))


def test_las_uses_all_32_bits_and_follows_points_that_left_its_grid(tmp_path):
    points = np.array([[0, 0, 0], [612_345.001, 4_234_567.002, 400.003], [612_346.5, 4_234_568.5, 401]])
    io.write(tmp_path / "a.las", points)
    file = io.read(tmp_path / "a.las")
    io.write(tmp_path / "b.las", dataclasses.replace(file, points=points + np.array([1e7, 0, 0.0004])))
    assert abs(file.points - points).max() < 1e-8
    assert np.allclose(laspy.read(tmp_path / "b.las").xyz - points, [1e7, 0, 0.0004], 0, 1e-8)


def test_degrees_from_a_table_are_named_in_las(tmp_path):
    (tmp_path / "a.csv").write_text("lon,lat,alt\n11.12345678,47.5,600\n11.2,47.6,601\n")
    io.write(tmp_path / "a.las", io.read(tmp_path / "a.csv"))
    assert laspy.read(tmp_path / "a.las").header.parse_crs().to_epsg() == 4326


TRIANGLE = "0 0 0\n1 0 0\n0 1 0\n"
PLY = "ply\nformat ascii 1.0\n{}element vertex 3\nproperty float x\nproperty float y\nproperty float z\n{}end_header\n"
LOSSES = {
    "comments": ("a.ply", PLY.format("comment EPSG:25832\n", "") + TRIANGLE, ".pcd"),
    "element camera": ("a.ply", PLY.format("", "element camera 1\nproperty float f\n") + TRIANGLE + "9\n", ".npz"),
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


@pytest.mark.parametrize(("suffix", "rows"), list(itertools.product(io.WRITABLE, [[2, 1, 0], [1, 2]])))
def test_rows_that_were_picked_after_reading_stay_together(tmp_path, suffix, rows):
    io.write(tmp_path / f"a{suffix}", io.PointFile(np.eye(3) / 2, {"part": np.arange(3)}))
    file = io.read(tmp_path / f"a{suffix}")
    columns = {name: column[rows] for name, column in file.columns.items()}
    io.write(tmp_path / f"b{suffix}", dataclasses.replace(file, points=file.points[rows], columns=columns))
    after = io.read(tmp_path / f"b{suffix}")
    assert after.columns["part"].tolist() == after.points.argmax(1).tolist() == rows


def test_rounding_to_the_steps_of_las_is_named(tmp_path):
    points = np.random.default_rng(0).random((50, 3)) * 100
    with pytest.warns(UserWarning, match="digits beyond steps of 1e-07"):
        io.write(tmp_path / "full.las", points)
    assert abs(io.read(tmp_path / "full.las").points - points).max() < 5.1e-8
    with warnings.catch_warnings(action="error"):
        io.write(tmp_path / "measured.las", points.round(4))
