"""Division into huge pages."""

import torch

from pcnn_triton.ops.divide import divide_rows


def test_a_large_result_and_its_gradient_are_those_of_plain_division():
    values, divisor = torch.rand(1 << 18, 32, requires_grad=True), 1 + torch.rand(1 << 18, 1)
    out = divide_rows(values, divisor)
    out.backward(values.detach())
    assert "HugePages" in out.grad_fn.name()
    assert torch.equal(out, values / divisor) and torch.equal(values.grad, out)
