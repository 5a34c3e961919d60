"""What is particular to `SceneSegmenter`: it works in the points' own units, anywhere."""

import pytest
import torch

import pcnn_triton as pcnn
from pcnn_triton.models import SceneSegmenter
from tests.support.compare import error


def small(voxel_size=0.5, **options):
    torch.manual_seed(0)
    return SceneSegmenter(3, voxel_size, 2, widths=(8, 8, 16), depths=(1, 1, 1), up_depths=(1, 0), **options).eval()


def tile(count=300):
    return torch.rand(count, 3, dtype=torch.float64) * torch.tensor([8, 8, 2]), torch.randn(count, 2)


@pytest.mark.slow_interpreted
def test_every_backend_matches_the_reference(backend):
    points, features = tile(60)
    actual, expected = (
        small(backend=name, tolerance=1e-6)(points, features=features) for name in (backend, "reference")
    )
    assert error(actual, expected) < 1e-5


def test_survey_coordinates_units_order_and_distant_points_change_nothing():
    points, features = tile()
    expected, order = small()(points, features=features), torch.randperm(len(points))
    assert error(small()(points + torch.tensor([6e5, 5e6, 800]), features=features), expected) < 1e-5
    assert error(small(500.0)(points * 1000, features=features), expected) < 1e-5
    assert error(small()(points[order], features=features[order]), expected[order]) < 1e-5
    both = small()(torch.cat([points, points + 100]), features=features.repeat(2, 1))
    assert error(both[: len(points)], expected) < 1e-5


def test_working_in_pieces_changes_nothing(monkeypatch):
    points, features = tile()
    expected = small()(points, features=features)
    monkeypatch.setattr("pcnn_triton.models.scene._CACHED_ROWS", 50)
    assert error(small()(points, features=features), expected) < 1e-6


def test_points_that_share_a_voxel_can_differ():
    out = small()(torch.tensor([[0.1, 0.1, 0.05], [0.1, 0.1, 0.45]]), features=torch.zeros(2, 2))
    assert not torch.allclose(out[0], out[1])


@pytest.mark.parametrize("options", [{"depthwise": True}, {"offsets": pcnn.Grid(2), "kernel_scale": 0.6}, {"dim": 2}])
def test_every_parameter_learns(options):
    points, features = tile()
    model = small(**options).train()
    model(points[:, : model.dim], features=features).sin().sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_bad_inputs():
    points, features = tile(5)
    with pytest.raises(ValueError, match=r"features must have shape \[5, 2\]"):
        small()(points)
    with pytest.raises(ValueError, match="points must be finite"):
        small()(points / 0, features=features)
    with pytest.warns(UserWarning, match="Keep them in float64"):
        small()(points.float() + 5e6, features=features)
    with pytest.raises(ValueError, match="up_depths one shorter"):
        SceneSegmenter(3, 0.5, widths=(8, 8))
