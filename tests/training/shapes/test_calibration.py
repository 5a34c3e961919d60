"""A classifier's probabilities, and its limit of the familiar."""

import numpy as np
import pytest
import torch

from pcnn_triton.training.shapes.calibration import Calibration, Verdict


def around(axis, count):
    return torch.randn(count, 32) + 6 * torch.eye(32)[axis]


def judged(shares, labels):
    return [(Verdict(row, around(0, 1)), label) for row, label in zip(shares, labels, strict=True)]


def learnt(count):
    """Shapes that a network with smoothed labels has right."""
    labels = np.arange(count) % 2
    return judged(np.eye(2)[labels] * 0.8 + 0.1, labels)


@pytest.mark.parametrize("power", [0.4, 3])
def test_timid_and_bold_networks_both_become_as_sure_as_they_are_right(power):
    random = np.random.default_rng(0)
    true = random.dirichlet([0.3] * 5, 3000)
    labels = random.multinomial(1, true).argmax(1)
    shares = true**power / (true**power).sum(1, keepdims=True)
    calibration = Calibration.fit(judged(shares[:50], shares[:50].argmax(1)), judged(shares[:1000], labels[:1000]))
    found = calibration.probabilities(Verdict(shares[1000:], around(0, 1)))
    accuracy = np.mean(found.argmax(1) == labels[1000:])
    assert abs(found.max(1).mean() - accuracy) < 0.03 < abs(shares.max(1).mean() - accuracy)
    assert np.array_equal(found.argmax(1), shares[1000:].argmax(1))


@pytest.mark.parametrize("held_out", [0, 2, 8])
def test_a_few_right_answers_do_not_make_it_certain(held_out):
    calibration = Calibration.fit(learnt(20), learnt(held_out))
    assert 0.97 < calibration.probabilities(Verdict(np.array([0.9, 0.1]), around(0, 1)))[0] < 0.995
    assert calibration.probabilities(Verdict(np.float32([1, 0]), around(0, 1)))[1] > 0


@pytest.mark.parametrize(("held_out", "copies"), [(0, 1), (0, 2), (200, 1), (200, 5)])
def test_few_familiar_shapes_are_flagged_and_nearly_all_others(held_out, copies):
    calibration = Calibration.fit(learnt(500) * copies, learnt(held_out))
    familiar, other = (
        np.mean([calibration.is_unfamiliar(Verdict(np.ones(2), row[None])) for row in around(axis, 400)])
        for axis in (0, 1)
    )
    fewest = 0.03 if held_out else 0  # the training shapes alone give a wider limit
    assert fewest < familiar < 0.12 and other > 0.95
