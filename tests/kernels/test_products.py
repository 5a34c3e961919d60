"""Weight products on tensor cores."""

import pytest
import torch

from tests.support.compare import assert_matches_reference, convolution, error, layer_inputs

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (130, 70, 150), (40, 700, 24)])
@pytest.mark.parametrize("transposed", ["neither", "left", "right"])
def test_any_shape_and_layout_has_float32s_accuracy(triton_backend, rows, depth, columns, transposed):
    from pcnn_triton_kernels import products

    left = torch.randn(depth, rows).T if transposed == "left" else torch.randn(rows, depth)
    right = torch.randn(columns, depth).T if transposed == "right" else torch.randn(depth, columns)
    assert error(products.multiply(left, right), left.double() @ right.double()) < 1e-6


def test_rows_columns_and_terms_of_any_magnitude(triton_backend):
    from pcnn_triton_kernels import products

    rows, terms, columns = torch.logspace(-25, 25, 20)[:, None], torch.logspace(-4, 4, 50), torch.logspace(-8, 8, 9)
    left, right = torch.rand(20, 50) * terms * rows, torch.rand(50, 9) / terms[:, None] * columns
    left[3], left[5, 7], left[6, 7] = 0, torch.nan, torch.inf
    found, exact = products.multiply(left, right).double(), left.double() @ right.double()
    assert torch.equal(found.isfinite(), exact.isfinite())
    assert ((found - exact).abs() <= 1e-6 * exact)[exact.isfinite()].all()


@pytest.mark.gpu
def test_a_long_sum_of_positive_terms_does_not_drift(triton_backend):
    from pcnn_triton_kernels import products

    left, right = torch.rand(2048, 20_000), torch.rand(20_000, 2048)
    assert error(products.multiply(left, right), left.double() @ right.double()) < 2e-6


@pytest.mark.parametrize(("c_in", "c_out"), [(5, 9), (9, 5)])
def test_a_layer_with_these_products(triton_backend, monkeypatch, c_in, c_out):
    monkeypatch.setattr("pcnn_triton_kernels.products.is_faster", lambda left, _: left.dtype == torch.float32)
    assert_matches_reference(convolution(), layer_inputs(torch.rand(40, 2), c_in, c_out), triton_backend)
