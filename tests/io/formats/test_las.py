"""LAS and LAZ keep what they had, by laspy's reading."""

import dataclasses
import itertools
import struct
import warnings

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError
from tests.io.samples import CORNERS, HUGE, TYPES, assert_same, draw, grow, refusal, seeded, some, survey

laspy = pytest.importorskip("laspy")
laz, reading, writing = (
    pytest.importorskip(f"pcnn_triton.io.formats.las.{name}") for name in ("laz", "reading", "writing")
)
pytestmark = pytest.mark.filterwarnings("ignore:.* leaves out the")


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_las_header_that_promises_too_much(tmp_path, saved, suffix):
    io.write(tmp_path / f"a{suffix}", survey().points)
    data = bytearray((tmp_path / f"a{suffix}").read_bytes())
    struct.pack_into("<Q", data, 247, HUGE)
    assert "truncated" in refusal(io.read, saved(f"b{suffix}", bytes(data)))


def test_a_damaged_laz_table_does_not_end_the_process(tmp_path, saved):
    io.write(tmp_path / "a.laz", survey().points)
    data = bytearray((tmp_path / "a.laz").read_bytes())
    (table,) = struct.unpack_from("<q", data, struct.unpack_from("<I", data, 96)[0])
    struct.pack_into("<I", data, table + 4, 2**32 - 1)
    assert "damaged" in refusal(io.read, saved("b.laz", bytes(data)))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("version", "point_format"), [("1.1", 1), ("1.4", 6)])
def test_las_keeps_its_grid_coordinate_system_and_extra_dimensions(tmp_path, suffix, version, point_format):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.array([0.00025, 0.5, 0.01]), np.array([515_000.0, 4_918_000, 7])
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["here"]'))
    scaled = laspy.ExtraBytesParams("height", "i2", scales=np.array([0.1]), offsets=np.array([3.0]))
    header.add_extra_dims([scaled, laspy.ExtraBytesParams("beam", "3f4"), laspy.ExtraBytesParams("part", "u1")])
    before = laspy.LasData(header)
    before.x, before.y, before.z = survey(5).points.T
    before.height, before.beam, before.classification = 3 + np.arange(5) / 10, CORNERS, np.arange(5)
    if version == "1.4":
        before.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("notes", 1, record_data=b"kept")])
    before.write(tmp_path / "a.las")

    file = io.read(tmp_path / "a.las")
    io.write(tmp_path / f"b{suffix}", file.with_colours(np.full((5, 3), 255)).with_columns(part=np.arange(5) * 100))
    after = laspy.read(tmp_path / f"b{suffix}")
    assert all(np.array_equal(after[name], before[name]) for name in ("X", "Y", "height", "beam", "classification"))
    assert np.array_equal(after.xyz, before.xyz) and after.part[4] == 400 and after.red[0] == 65535
    assert after.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["here"]'
    assert version != "1.4" or after.evlrs[0].record_data == b"kept"
    assert file.las_header.point_format == before.point_format


def test_an_old_las_file_with_accents_in_its_header(tmp_path, saved):
    before = laspy.create(point_format=1, file_version="1.1")
    before.x, before.y, before.z = CORNERS.T
    before.write(tmp_path / "a.las")
    data = bytearray((tmp_path / "a.las").read_bytes())
    data[25:30] = b"\0Caf\xe9"
    io.write(tmp_path / "c.las", io.read(saved("b.las", bytes(data))))
    assert io.read(tmp_path / "c.las").points.tolist() == CORNERS.tolist()


@pytest.mark.parametrize("size", [1e-6, 1, 1e7])
def test_a_new_las_grid_suits_the_units(tmp_path, size):
    points = size * (np.random.default_rng(0).random((50, 3)) + 20) * [1, 1, 0] + [0, 0, size / 3]
    io.write(tmp_path / "a.las", io.PointFile(points).with_columns(intensity=np.full(50, 0.25)))
    file = io.read(tmp_path / "a.las")
    assert abs(file.points - points).max() < 3e-9 * size and file.columns["intensity_2"][0] == 0.25


@seeded
def test_las_keeps_all_it_had(tmp_path, seed):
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


def test_rounding_to_the_steps_of_las_is_named(tmp_path):
    points = np.random.default_rng(0).random((50, 3)) * 100
    with pytest.warns(UserWarning, match="digits beyond steps of 1e-07"):
        io.write(tmp_path / "full.las", points)
    assert abs(io.read(tmp_path / "full.las").points - points).max() < 5.1e-8
    with warnings.catch_warnings(action="error"):
        io.write(tmp_path / "measured.las", points.round(4))


def drawn_las(path, point_format, count):
    """Every bit of every record is drawn, except that the flags are zero in the first half."""
    rng, header = np.random.default_rng(point_format), laspy.LasHeader(point_format=point_format)
    header.vlrs.append(laspy.VLR("vendor", 7, "notes", b"kept"))
    data = laspy.LasData(header, laspy.PackedPointRecord.zeros(count, header.point_format))
    for name, (kind, _) in data.points.array.dtype.fields.items():
        data.points.array[name] = draw(rng, kind, count)
    data.withheld[: count // 2] = 0
    data.write(path)
    return data


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [0, 3, 6, 8])
def test_filling_the_classes_changes_nothing_else(tmp_path, monkeypatch, suffix, point_format):
    for module in (reading, writing):
        monkeypatch.setattr(module, "BLOCK", 64)
    for module in (laz, writing):
        monkeypatch.setattr(module, "BATCH", 200)
    before, codes = drawn_las(tmp_path / f"0{suffix}", point_format, 500), np.arange(500) % 32
    for turn in (1, 2):  # the second fills a file that has been filled before
        confidence = np.linspace(0, 1 / turn, 500, dtype=np.float32)
        file = io.read(tmp_path / f"{turn - 1}{suffix}")
        io.write(tmp_path / f"{turn}{suffix}", file.with_filled(Classification=codes // turn, confidence=confidence))
        after = laspy.read(tmp_path / f"{turn}{suffix}")
        assert (after.header.version, after.point_format.id) == (before.header.version, point_format)
        assert list(after.point_format.extra_dimension_names) == ["confidence"] and after.vlrs.get_by_id("vendor")
        assert np.array_equal(after.classification, codes // turn) and np.array_equal(after.xyz, before.xyz)
        assert np.array_equal(after.header.maxs, before.xyz.max(0))
        assert_same(after.confidence, confidence)
        for name in set(before.point_format.dimension_names) - {"classification"}:
            assert np.array_equal(after[name], before[name]), name


@pytest.mark.parametrize(("point_format", "most"), [(1, 31), (6, 255)])
def test_a_code_that_the_point_format_cannot_hold_is_refused_early(tmp_path, point_format, most):
    drawn_las(tmp_path / "a.las", point_format, 9)
    file = io.read(tmp_path / "a.las")
    io.check_writable(tmp_path / "b.laz", file.with_filled(classification=most))
    io.check_writable(tmp_path / "b.ply", file.with_filled(classification=most + 1))
    for write, code in itertools.product((io.check_writable, io.write), (most + 1, -1)):
        assert f"0 to {most}, not {code}" in refusal(write, tmp_path / "b.laz", file.with_filled(classification=code))
    assert not (tmp_path / "b.laz").exists()


def test_a_confidence_of_another_type_is_replaced(tmp_path):
    source = las_with_extra_bytes(tmp_path / "a.las", np.ones((3, 1), "u1"), descriptor(b"Confidence", 1))
    io.write(tmp_path / "b.las", io.read(source).with_filled(confidence=np.full(3, 0.25, np.float32)))
    after = laspy.read(tmp_path / "b.las")
    assert list(after.point_format.extra_dimension_names) == ["Confidence"] and after["Confidence"][0] == 0.25
