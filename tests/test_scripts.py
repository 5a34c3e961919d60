"""The command, the examples and the wheel."""

import re
import zipfile

import pytest
import torch

import pcnn_triton
import pcnn_triton_cli as cli
from pcnn_triton.backends import torch_backend
from tests.support.geometric import import_geometric
from tests.support.subprocesses import run_python


def test_check_passes_and_prints_errors_and_timings(backend, capsys):
    device = str(torch.get_default_device())
    torch.set_default_device(None)
    assert cli.main(["check", "--backend", backend, "--device", device, "--points", "24"]) == 0
    assert len(re.findall(r"\de[-+]\d\d .* ms  ok", capsys.readouterr().out)) == 8


def test_check_fails_on_a_wrong_backend(monkeypatch, capsys):
    monkeypatch.setattr(torch_backend, "derivative_factor", lambda *_: 1.0001)
    assert cli.main(["check", "--backend", "torch", "--points", "40"]) == 1
    assert "MISMATCH in output" in capsys.readouterr().out


@pytest.mark.kernels
def test_check_says_why_a_backend_cannot_run():
    result = run_python("-m", "pcnn_triton", "check", "--backend", "triton", "--device", "cpu", check=False)
    assert result.returncode == 2 and "TRITON_INTERPRET=1" in result.stderr


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


def picture_example(name, tmp_path, *options):
    pytest.importorskip("matplotlib")
    output = run_python(f"examples/{name}.py", "--out", tmp_path / "picture.png", *options).stdout
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    return output


def test_weightings_example(tmp_path):
    uniform, density, interpolate, resample = numbers(r"error (\S+)", picture_example("weightings", tmp_path))
    assert resample < interpolate < density < uniform / 3


def test_curvature_example(tmp_path):
    *on_a_grid, papers, ours = numbers(r"largest error (\S+)", picture_example("curvature", tmp_path))
    assert max(on_a_grid) < 0.02 and ours < 0.05 < 0.5 < papers


@pytest.mark.exhaustive
def test_digits_example(tmp_path):
    pytest.importorskip("sklearn")
    assert numbers(r"test accuracy (\S+)%", picture_example("digits", tmp_path, "--epochs", 3))[0] > 70


def test_scene_example():
    assert min(numbers(r"IoU (\S+)", run_python("examples/scene_unet.py", "--steps", 60).stdout)) > 0.6


def test_pytorch_geometric_example():
    import_geometric()
    output = run_python("-m", "tests.support.geometric", "examples/pytorch_geometric.py").stdout
    first, *_, last = numbers(r"loss (\S+)", output)
    assert last < first


def test_the_wheel_holds_the_packages_and_nothing_else(tmp_path):
    pytest.importorskip("hatchling")
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    folders = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert folders == {"pcnn_triton", "pcnn_triton_cli", "pcnn_triton_kernels"}


def test_completion_finds_the_names_that_load_on_first_use():
    assert {*pcnn_triton.__all__, "io", "datasets"} <= set(dir(pcnn_triton))
