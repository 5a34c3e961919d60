"""PCD keeps what it had, by pypcd4's reading."""

import struct

import numpy as np
import pytest

from pcnn_triton import io
from tests.io.samples import CORNERS, PCD, TYPES, assert_same, draw, grow, seeded, some

lzf = pytest.importorskip("lzf")
pypcd4 = pytest.importorskip("pypcd4")
pytestmark = pytest.mark.filterwarnings("ignore:.* leaves out the")


def test_compressed_pcd_with_padding_and_a_field_of_several_values(saved):
    header = "FIELDS x y z _ h\nSIZE 4 4 4 1 2\nTYPE F F F U I\nCOUNT 1 1 1 4 2\nPOINTS 5\nDATA binary_compressed\n"
    body = CORNERS.T.astype("<f4").tobytes() + bytes(20) + np.arange(10, dtype="<i2").tobytes()
    packed = lzf.compress(body, 2 * len(body))
    file = io.read(saved("a.pcd", header.encode() + struct.pack("<II", len(packed), len(body)) + packed))
    assert file.points.tolist() == CORNERS.tolist()
    assert {name: column.tolist() for name, column in file.columns.items()} == {
        "h_0": [0, 2, 4, 6, 8],
        "h_1": [1, 3, 5, 7, 9],
    }


@pytest.mark.parametrize("spelling", ["1056816", repr(float(np.uint32(0x102030).view(np.float32)))])
def test_packed_colours_in_text_pcd(saved, spelling):
    text = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 1\nDATA ascii\nnan 2 3 {spelling}\n"
    file = io.read(saved("a.pcd", text))
    assert file.colours.tolist() == [[0x10, 0x20, 0x30]] and not file.finite[0]


def test_pcd_keeps_the_image_and_viewpoint(tmp_path, saved):
    header = PCD.format(4, "ascii").replace("WIDTH 4\nHEIGHT 1", "WIDTH 2\nHEIGHT 2\nVIEWPOINT 1 2 3 1 0 0 0")
    io.write(tmp_path / "b.pcd", io.read(saved("a.pcd", header + "0.1 0.2 0.3\n" * 3 + "nan nan nan\n")))
    written = io.read(tmp_path / "b.pcd").pcd_header
    assert (written.height, written.viewpoint[:3]) == (2, (1, 2, 3))


@pytest.mark.parametrize(
    ("scale", "offset", "size"),
    [(1, 0, 4), (300, 0, 4), ([1, 1, 0], 1.1, 4), (5000, 0, 8), (1e-3, 500, 8), ([1e-3, 1e-3, 90], [-122, 44, 0], 8)],
)
def test_pcd_is_float64_only_where_float32_would_show(tmp_path, scale, offset, size):
    io.write(tmp_path / "a.pcd", np.random.default_rng(0).random((20, 3)) * scale + offset)
    assert io.read(tmp_path / "a.pcd").pcd_header.size == (size,) * 3


@seeded
def test_pcd_keeps_all_it_had(tmp_path, seed):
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
