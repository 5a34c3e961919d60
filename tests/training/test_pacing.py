"""Runs of a time or of a number of steps, on a clock that only steps, validations and saves move."""

import csv
import signal
from types import SimpleNamespace

import pytest
import torch

import pcnn_triton
from pcnn_triton.training.run_folder import RunFolder
from pcnn_triton.training.shapes.training_set import ShapeSet
from tests.support.folders import pcnn, results, write_classes

loop = pytest.importorskip("pcnn_triton.training.loop", exc_type=ModuleNotFoundError)
pytestmark = pytest.mark.usefixtures("quick_training")


@pytest.fixture
def machine(monkeypatch):
    """`slowness(now)` multiplies what everything costs. `rates` has the time and the learning rate of each step."""
    machine = SimpleNamespace(now=0.0, slowness=lambda now: 1, validation=0.5, stop_at=None, rates=[])
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: machine.now))

    def charge(owner, name, cost):
        original = getattr(owner, name)

        def charged(self, *arguments):
            result = original(self, *arguments)
            machine.now += cost(self) * machine.slowness(machine.now)
            return result

        monkeypatch.setattr(owner, name, charged)

    def step(trainer):
        machine.rates.append((machine.now, trainer._optimiser.rate))
        if trainer.step == machine.stop_at:
            signal.raise_signal(signal.SIGINT)
        return 0.5

    charge(loop.Trainer, "train_step", step)
    charge(ShapeSet, "validate", lambda _: machine.validation)
    charge(RunFolder, "write_checkpoint", lambda _: 0.1)
    return machine


@pytest.fixture
def train(tmp_path):
    data = write_classes(tmp_path / "data", (("train", 6),))
    return lambda out="run": ("train", "classify", data, "--out", tmp_path / out, "--batch-size", 2, "--cpu")


@pytest.mark.parametrize(
    ("slowness", "validation"),
    [
        (lambda now: 1, 0.5),
        (lambda now: 1, 8),
        (lambda now: 0.5 if now < 25 else 2, 3),
        (lambda now: 3 if now < 30 else 0.5, 1),
        (lambda now: 30 if now == 0 else 1, 0.5),
    ],
    ids=["even", "long validations", "slowing", "quickening", "compiling first"],
)
def test_a_timed_run_ends_on_time_with_its_rate_near_zero(machine, train, console, tmp_path, slowness, validation):
    machine.slowness, machine.validation = slowness, validation
    console(*train(), "--minutes", 1)
    assert 58 < machine.now < 60.01
    rates = [rate for _, rate in machine.rates]
    assert max(rates) > 0.012 and max(rates[:2]) < 0.01 and 0 < rates[-1] < 0.002
    rows = list(csv.DictReader((tmp_path / "run" / "metrics.csv").read_text().splitlines()))
    assert int(rows[-1]["step"]) == len(rates) and 2 <= len(rows) <= 2 + 3 / validation
    pcnn_triton.Predictor(tmp_path / "run")


def test_a_timed_run_resumes_with_the_time_that_is_left(machine, train, console, tmp_path):
    machine.stop_at = 60
    assert pcnn(*train(), "--minutes", 1) == 130
    with pytest.warns(UserWarning, match=r"only 5\d\.\d% of its training"):
        pcnn_triton.Predictor(tmp_path / "run")
    assert "no epochs" in console.refusal(*train(), "--resume", "--epochs", 3)
    assert "not allowed with" in console.refusal(*train(), "--minutes", 1, "--epochs", 3)
    machine.now += 1000
    console(*train(), "--resume")
    assert "Resuming at step 61, after 0.5 of 1 minutes" in console.messages and 1058 < machine.now < 1060.2
    rates = [rate for _, rate in machine.rates[50:]]
    assert rates == sorted(rates, reverse=True)
    console(*train(), "--resume")
    assert len(machine.rates) == 50 + len(rates)


def test_steps_repeat_bit_for_bit_at_any_speed(machine, train, console, tmp_path):
    console(*train("epochs"), "--epochs", 2)
    machine.slowness = lambda now: 1 + now
    console(*train("steps"), "--steps", 10)
    torch.testing.assert_close(results(tmp_path / "steps")[0], results(tmp_path / "epochs")[0], rtol=0, atol=0)
    console(*train("fewer"), "--steps", 7)
    assert [row["step"] for row in results(tmp_path / "fewer")[1]] == [5, 7]
