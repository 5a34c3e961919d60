"""`pcnn predict`."""

import pytest

from tests.support.folders import pcnn

pytestmark = pytest.mark.usefixtures("quick_training")


def test_a_bad_file_does_not_stop_the_others(classified, capsys, tmp_path):
    run, data = classified
    assert pcnn("predict", run, tmp_path / "gone.ply", data / "cone" / "test" / "0.npy") == 2
    output = capsys.readouterr()
    assert "gone.ply" in output.err and "0.npy: " in output.out and "%" in output.out
