"""`pcnn predict`."""

import json

import numpy as np
import pytest

from pcnn_triton import io
from tests.support.compare import ROOT
from tests.support.folders import launch_two, pcnn

pytestmark = pytest.mark.usefixtures("quick_training")


def test_a_bad_file_does_not_stop_the_others(classified, capsys, tmp_path):
    run, data = classified
    assert pcnn("predict", run, tmp_path / "gone.ply", data / "cone" / "test" / "0.npy") == 2
    output = capsys.readouterr()
    assert "gone.ply" in output.err and "0.npy: " in output.out and "%" in output.out


def test_two_processes_share_the_files(classified, console, tmp_path):
    run, files, script = classified[0], sorted(classified[1].glob("*/test/*.npy"))[4:9], tmp_path / "rank.py"
    script.write_text(f"""
import os, sys, pcnn_triton_cli
from pcnn_triton import io
read = io.read
def read_and_tell(path, **options):
    with open(os.path.join({str(tmp_path)!r}, os.environ["RANK"]), "a") as log:
        print(path, file=log)
    return read(path, **options)
io.read = read_and_tell
sys.exit(pcnn_triton_cli.main())
""")
    predict = "predict", run, *files, "--device", "cpu"
    shared = json.loads(launch_two(script, *predict, "--json", "--picture", tmp_path / "all.png").stdout)
    for found, alone in zip(shared["predictions"], console.json(*predict)["predictions"], strict=True):
        assert found == alone | {"probabilities": pytest.approx(alone["probabilities"], abs=1e-5)}
    for rank in range(2):
        assert (tmp_path / str(rank)).read_text().splitlines() == list(map(str, files[rank::2]))
    assert (tmp_path / "all.png").stat().st_size > 5000


def test_a_folder_stands_for_its_files(classified, console, tmp_path):
    run, folder = classified[0], classified[1] / "cone" / "test"
    found = [entry["file"] for entry in console.json("predict", run, folder)["predictions"]]
    assert sorted(found) == sorted(map(str, folder.iterdir()))
    assert "has no files that end in" in console.refusal("predict", run, tmp_path)


def test_a_folder_s_earlier_results_are_skipped_and_named(console, tmp_path):
    stored = ROOT / "tests" / "runs" / "format2"
    category = json.loads((stored / "expected.json").read_text())["segment"].get("category")
    for name in ("a.ply", "a_normals.ply"):
        io.write(tmp_path / name, np.random.default_rng(0).random((50, 3)))
    command = "predict", stored / "segment", tmp_path, "--out", tmp_path / "out", "--overwrite"
    for _ in range(2):
        entries = console.json(*command, *(("--category", category) if category else ()))["predictions"]
        assert [entry["file"] for entry in entries] == [str(tmp_path / "a.ply")]
    assert "a_normals.ply" in console.messages and "a_parts.ply" in console.messages
