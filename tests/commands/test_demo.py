"""`pcnn demo`."""

import pytest

from pcnn_triton.training import pictures
from pcnn_triton.training.pictures import draw_curves
from tests.support.folders import pcnn

pytestmark = pytest.mark.usefixtures("quick_training")


def test_the_demo_trains_evaluates_and_draws(tmp_path, capsys, console, monkeypatch):
    monkeypatch.setattr(pictures, "draw_curves", draw_curves)
    assert pcnn("demo", "--out", tmp_path, "--shapes", 40, "--epochs", 1) == 0
    assert "10 shapes (test)" in capsys.readouterr().out and (tmp_path / "predictions.png").exists()
    assert (tmp_path / "run" / "curves.png").stat().st_size > 5000
    assert "not an empty folder" in console.refusal("demo", "--out", tmp_path)
