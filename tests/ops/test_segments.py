"""Means over labelled rows."""

import torch

from pcnn_triton.ops.segments import segment_mean


def test_the_mean_and_its_gradient_with_an_empty_segment():
    values, labels = torch.tensor([[1.0], [5], [3]], requires_grad=True), torch.tensor([0, 2, 0])
    means = segment_mean(values, labels, 3)
    means.sum().backward()
    assert means.tolist() == [[2], [0], [5]] and values.grad.tolist() == [[0.5], [1], [0.5]]


def test_half_precision_is_summed_in_float32():
    values, labels = torch.full((6000, 1), 100, dtype=torch.float16), torch.arange(6000) % 2
    means = segment_mean(values, labels, 2)
    assert means.dtype == torch.float16 and means.tolist() == [[100], [100]]
