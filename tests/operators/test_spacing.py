"""`suggest_sigma`."""

import torch

import pcnn_triton as pcnn
from tests.support.compare import error, shapes


def test_suggested_sigma_is_near_the_papers_and_follows_the_units():
    points = shapes(4, 1024)
    sigma = pcnn.suggest_sigma(points)
    assert ((sigma > 0.7 / 32) & (sigma < 1.6 / 32)).all()
    assert error(pcnn.suggest_sigma(1000 * points.double() + 5e6), 1000 * sigma) < 1e-5
    assert torch.equal(pcnn.suggest_sigma(points[2]), sigma[2])
    order = torch.randperm(4096)
    assert torch.equal(pcnn.suggest_sigma(points.flatten(0, 1)[order], order // 1024), sigma)


def test_suggested_sigma_ignores_duplicates_and_outliers():
    points = shapes(1, 5000)[0]
    messy = torch.cat([points.repeat(10, 1), torch.zeros(20_000, 3), 1e6 * torch.randn(20, 3)])
    assert error(pcnn.suggest_sigma(messy), pcnn.suggest_sigma(points)) < 0.03


def test_a_cloud_without_a_spacing_borrows_one():
    sigma = pcnn.suggest_sigma(torch.rand(53, 2), ptr=torch.tensor([0, 1, 1, 3, 53]))
    assert (sigma > 0).all() and sigma[0] == sigma[1] == sigma[2:].mean()
