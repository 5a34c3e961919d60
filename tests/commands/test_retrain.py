"""`pcnn retrain`."""

import json
import runpy

import pytest

from pcnn_triton.commands import retrain
from pcnn_triton.normals import weights
from pcnn_triton.training.synthetic import surfaces
from tests.support.folders import pcnn


def test_retraining_gives_weights_like_the_shipped_ones(tmp_path, monkeypatch, capsys):
    pytest.importorskip("accelerate")
    from safetensors.torch import load_file

    monkeypatch.setattr(retrain, "POINTS", 300)
    monkeypatch.setattr(surfaces, "_SHARES", (0.5, 0, 0, 0, 0.5, 0, 0))
    before = weights.PATH.read_bytes()
    assert pcnn("retrain", tmp_path, "--shapes", 8, "--epochs", 1) == 0
    assert weights.PATH.read_bytes() == before
    assert json.loads((tmp_path / "run" / "config.json").read_text())["open_classes"] == ["landscape"]
    monkeypatch.setattr("sys.argv", ["retrain", str(tmp_path)])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_module("pcnn_triton.normals.retrain", run_name="__main__")
    assert "--overwrite" in capsys.readouterr().err
    new, shipped = load_file(tmp_path / "weights.safetensors"), load_file(weights.PATH)
    assert {name: value.shape for name, value in new.items()} == {name: value.shape for name, value in shipped.items()}
    assert all(value.isfinite().all() for value in new.values()) and weights.PATH.stat().st_size < 5e6
