"""The networks."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.models import Classifier, NormalEstimator, Segmenter
from tests.support.compare import error, shapes
from tests.support.networks import MODELS, RESIDUAL_MODELS, small_model

each_model = pytest.mark.parametrize("name", [*MODELS, *RESIDUAL_MODELS, "pointnet classifier"])


def test_default_networks_have_the_papers_sizes():
    sizes = [sum(p.numel() for p in model.parameters()) / 1e6 for model in (Classifier(40), Segmenter(50))]
    assert [round(size, 1) for size in sizes] == [8.2, 5.4]


@pytest.mark.parametrize("name", [*MODELS, *RESIDUAL_MODELS])
def test_sparse_networks_match_the_reference_forward_and_backward(backend, name):
    def run(backend, dtype):
        torch.manual_seed(0)
        model = small_model(name, backend=backend, extra_features=2).to(dtype).eval()
        out = model(shapes(1, 70)[0].to(dtype), torch.arange(70) % 2, features=torch.rand(70, 2).to(dtype))
        gradients = torch.autograd.grad(out, list(model.parameters()), torch.randn(out.shape).to(dtype))
        return out, torch.cat([gradient.flatten() for gradient in gradients])

    assert max(map(error, run(backend, torch.float32), run("reference", torch.float64))) < 1e-4


@each_model
def test_eval_results_depend_on_neither_order_nor_batch(name):
    model = small_model(name).eval()
    clouds = [(shapes(1, count, count)[0] * 20).round() / 20 for count in (150, 3, 1, 77)]  # rounded, so full of ties
    alone = [model(points) for points in clouds]
    batch, order = torch.repeat_interleave(torch.tensor([150, 3, 1, 77])), torch.randperm(231)
    expected = torch.stack(alone) if "classifier" in name else torch.cat(alone)[order]
    assert error(model(torch.cat(clouds)[order], batch[order]), expected) < 1e-5
    assert error(model(torch.stack([clouds[0], shapes(1, 150)[0]]))[0], alone[0]) < 1e-5


@each_model
def test_units_and_position_do_not_matter(name):
    model, points = small_model(name).eval(), shapes(2, 100)
    assert error(model(points.double() * 1000 + torch.tensor([5e5, 4.5e6, 0])), model(points)) < 1e-4


@pytest.mark.parametrize("wrong", [lambda x: 1000 * x, lambda x: x / 1000, lambda x: x + 50])
def test_without_normalising_the_wrong_units_are_an_error(wrong):
    with pytest.raises(ValueError, match="must roughly fill the unit sphere"):
        small_model("classifier", normalize=False)(wrong(shapes(2, 100)))


@each_model
@pytest.mark.parametrize("ptr", [[0], [0, 0], [0, 1], [0, 2, 2, 40]])
def test_training_on_tiny_and_empty_batches(name, ptr):
    model = small_model(name)
    model(torch.rand(ptr[-1], 3), ptr=torch.tensor(ptr)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert all(buffer.isfinite().all() for buffer in model.buffers())


def test_normals_are_unit_vectors_in_two_and_three_dimensions():
    for dim in (2, 3):
        normals = NormalEstimator(dim=dim, levels=(0.25, 4), widths=(8, 8))(torch.rand(2, 60, dim))
        assert normals.shape == (2, 60, dim) and error(normals.norm(dim=2), torch.ones(2, 60)) < 1e-6


@pytest.mark.parametrize("name", ["segmenter", "residual segmenter"])
def test_the_category_reaches_the_result(name):
    model, points = small_model(name).eval(), shapes(1, 60)
    assert error(*(model(points, category=torch.tensor([label])) for label in (0, 1))) > 1e-3


@pytest.mark.parametrize(("levels", "least_sigma"), [((0.25,), 0), ((64,), 1024**-0.5)])
def test_the_first_sigma_follows_the_points_if_the_levels_do(levels, least_sigma):
    model, sigmas = pcnn.models.ResidualSegmenter(3, levels=levels, widths=(8,), depths=(0,)), []
    model.stem.conv.register_forward_pre_hook(lambda _, arguments: sigmas.append(float(arguments[1].sigma)))
    model(shapes(1, 6400)[0])
    assert sigmas == [pytest.approx(max(1 / 80, least_sigma))]
