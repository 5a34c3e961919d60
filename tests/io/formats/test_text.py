"""Text tables as people save them."""

import csv

import numpy as np
import pytest

from pcnn_triton import io
from pcnn_triton.errors import InputError

pytest.importorskip("pyarrow")

POINTS = [[289814.15, 4320978.61, -170.5], [1.0, -0.25, 3e-5], [7.0, 8.5, 9.0]]
ROWS = "289814.15,4320978.61,-170.5\n1,-0.25,3e-5\n+7,8.5,9.\n"
SPACED = ROWS.replace(",", " ")


def each(template):
    return "".join(template.format(*line.split(",")) + "\n" for line in ROWS.splitlines())


SAME = {
    "bare": ROWS,
    "header": "X,Y,Z\n" + ROWS,
    "any order": "id,Z,x,Y\n" + each("p,{2},{0},{1}"),
    "survey names": "Point,Northing (m),Easting (m),Elevation (m)\n" + each("1,{1},{0},{2}"),
    "spaced units": "y [m] x [m] z [m]\n" + each("{1} {0} {2}"),
    "units row": "x,y,z\nm,m,m\n" + ROWS,
    "index without a name": ",x,y,z\n" + each("0,{},{},{}"),
    "CloudCompare": "//Y X Z\n3\n" + each("{1} {0} {2}"),
    "commented header": "# columns: z y x i\n" + each("{2} {1} {0} 5"),
    "ParaView": '"id","Points:0","Points:1","Points:2"\n' + each("1,{},{},{}"),
    "title": "Scan 2 of 5, 12 May 2024, 10 x 20 x 30\n\n" + ROWS,
    "title of three words": "My first scan\n" + SPACED,
    "padded title": "Site A,,\n,,\nx,y,z\n" + ROWS + ",,\n",
    "count": "3\n" + SPACED,
    "blocks": "1\n" + SPACED.replace("\n", "\n2\n", 1),
    "semicolons": "sep=;\nx;y;z\n" + ROWS.replace(",", ";"),
    "tabs": ROWS.replace(",", "\t"),
    "tabs that align": each("{}\t{}\t{}").replace("\t", "\t\t", 1),
    "tabs that move": each("{}\t{}\t\t{}").replace("\t", "\t\t", 1).replace("\t\t-170", "\t-170"),
    "tabs and spaces": each("{} {}\t{}"),
    "a tab at one end": each("{}\t{}\t{}")[:-1] + "\t\n",
    "decimal commas": ROWS.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": SPACED.replace(".", ","),
    "quoted decimal commas": each('"{}","{}","{}"').replace(".", ","),
    "aligned": each("{:>12} {:>12} {:>12}  "),
    "space at the very end": SPACED[:-1] + " ",
    "padded commas": each("{}, {} , {}"),
    "trailing commas": "x,y,z\n" + each("{},{},{},"),
    "blank rows and comments": "\n" + ROWS.replace("\n", "\n\n  \n# a, b, c\n"),
    "Windows": "\ufeffx,y,z\r\n" + ROWS.replace("\n", "\r\n"),
    "UTF-16": ("x\ty\tz\r\n" + ROWS.replace(",", "\t")).encode("utf-16"),
    "Windows-1252": ("x,y,z,Intensität\n" + each("{},{},{},1")).encode("cp1252"),
    "doubled carriage returns": ("x,y,z\n" + ROWS).replace("\n", "\r\r\n"),
    "a count called n": "n,lat,lon,alt\n" + each("1,{1},{0},{2}"),
    "old Mac": ROWS.replace("\n", "\r"),
}
REFUSED = {
    "line 3 has 2 values": ROWS[:-4],
    "line 5 has 'Total'": "x,y,z\n" + ROWS + "Total,1,2\n",
    "line 1 is neither": "about 5,1,2\n" + ROWS,
    "line 2 has 'about 5'": "x,y,z\nabout 5,1,2\n" + ROWS,
    "promises 4 points, but it holds 3": "4\n" + SPACED,
    "thousands separators": 'x,y,z\n"1,234.5",2,3\n',
    "names 3 columns, but the rows have 6": "x,y,z\n1,5,2,5,3,5\n",
    "commas as decimal marks": "1,05,2,5,3,5\n",
    "no columns named x, y and z": "a,b,c,d\n1,2,3,4\n",
    "only id, x, y": "id,x,y\n1,2,3\n",
    "same axis": "X,X,y,z\n1,2,3,4\n",
    "column numbers": "0,1,2\n0.5,0.5,0.5\n",
    "may be an id": "".join(f"{index},0.5,1.5,2.5\n" for index in range(9)),
    "three plain numbers: '1 2'": "1 2\n3 4\n",
    "a total": "id,x,y,z\n" + each("a,{},{},{}") + "Total,1,2,3\n",
    "be a total": "1,2,3\n" * 5 + "5,10,15\n",
    "a row or a comment": "name,x,y,z\nA,1,2,3\n#7,4,5,6\n",
    "no points": "x,y,z\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="cloud.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return io.read(tmp_path / name)

    return read


@pytest.mark.parametrize("style", SAME)
def test_reads_like_the_clean_file(read, style):
    assert read(SAME[style]).points.tolist() == POINTS


@pytest.mark.parametrize("cause", REFUSED)
def test_doubt_is_an_error_that_names_the_cause(read, cause):
    with pytest.raises(InputError, match=rf"cloud\.txt: .*{cause}"):
        read(REFUSED[cause])


@pytest.mark.parametrize("header", ["", "x,y,z\n"])
@pytest.mark.parametrize("missing", ["nan", "-inf", "-nan(ind)", "NA", "#N/A", "#DIV/0!"])
def test_missing_coordinates_keep_their_rows(read, header, missing):
    assert read(f"{header}{missing},1,2\n1,2,3\n{missing},1,2\n4,,6\n").finite.tolist() == [False, True, False, False]


def test_what_only_late_rows_show(read):
    assert read("1;2;3\n" * 5000 + "1,5;2;3\n").points[-1, 0] == 1.5
    assert read("x,y,z,note\n" + "1,2,3,0.5\n" * 5000 + "1,2,3,late\n").columns["note"][-1] == "late"
    assert len(read("# a long preamble\n" * 2000 + ROWS).points) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["°C", "€", "ÉÉ", "Höhe–µ", "±½"])
def test_a_few_letters_among_numbers_are_decoded(read, name, encoding):
    assert list(read(f"x;y;z;{name}\n1;2;3;4\n".encode(encoding)).columns) == [name]


def test_columns_keep_their_names_and_kinds(read):
    columns = read("x,y,z,time,day,kind,kind\n1,2,3,9007199254740993,2024-05-01, low wall,true\n").columns
    expected = {"time": 2**53 + 1, "day": "2024-05-01", "kind": "low wall", "kind_2": "true"}
    assert {name: column.item() for name, column in columns.items()} == expected


@pytest.mark.parametrize(
    ("name", "extras", "names"),
    [
        ("a.txt", "0.6 0 0.8 47.0", "nx ny nz column_7"),
        ("a.txt", "9 8 7 0 0.6 -0.8", "red green blue nx ny nz"),
        ("a.txt", "9 8 7 255", "column_4 column_5 column_6 column_7"),
        ("a.pts", "9 8 7 255", "intensity red green blue"),
    ],
)
def test_unnamed_columns_are_named_only_where_there_is_no_doubt(read, name, extras, names):
    assert list(read("3\n" + each("{} {} {} " + extras), name).columns) == names.split()


@pytest.mark.parametrize("suffix", [".csv", ".xyz", ".npz"])
def test_text_stays_text(tmp_path, suffix):
    cells = ["=1+1", 'a "b", c', "'@é"]
    io.write(tmp_path / f"a{suffix}", io.PointFile(np.array(POINTS), {"=SUM(A1)": np.array(cells)}))
    assert io.read(tmp_path / f"a{suffix}").columns["=SUM(A1)"].tolist() == cells
    if suffix == ".csv":
        rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
        assert [row[3] for row in rows[:2]] == ["'=SUM(A1)", "'=1+1"] and rows[1][2] == "-170.5"


def test_xyz_has_no_header_when_none_is_needed(tmp_path):
    io.write(tmp_path / "a.xyz", io.PointFile(np.ones((1, 3))).with_normals([[0.6, 0, -0.8]]))
    assert (tmp_path / "a.xyz").read_text() == "1 1 1 0.6 0 -0.8\n"
