"""A table that was read keeps its layout and its spellings."""

import csv

import numpy as np

from pcnn_triton import io
from tests.io.samples import grow, seeded, some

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
def test_csv_keeps_all_it_had(tmp_path, seed):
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
