"""`mean_curvature` on surfaces where it is known."""

import math

import pytest
import torch

import pcnn_triton as pcnn
from tests.support.compare import sphere


@pytest.mark.parametrize("radius", [0.5, 1.0, 3.0])
def test_curvature_of_spheres(radius):
    normals = sphere(20_000)
    cloud = pcnn.Cloud(radius * normals, 0.07 * radius)
    assert (pcnn.mean_curvature(cloud, normals) * radius - 1).abs().max() < 2e-3
    assert (pcnn.mean_curvature(cloud) * radius - 1).abs().max() < 2e-3
    assert (pcnn.mean_curvature(cloud, -normals) < 0).all()


def test_curvature_of_a_cylinder():
    angle, height = torch.cartesian_prod(torch.arange(120) * (2 * math.pi / 120), torch.linspace(-1, 1, 80)).T
    normals = torch.stack([angle.cos(), angle.sin(), 0 * angle], 1)
    points = 0.5 * normals + height[:, None] * torch.tensor([0.0, 0, 1])
    curvature = pcnn.mean_curvature(pcnn.Cloud(points, 0.04), normals)
    assert (curvature[height.abs() < 0.7] - 1).abs().max() < 5e-3


def test_curvature_of_a_torus():
    around, tube = (torch.cartesian_prod(torch.arange(400) / 400, torch.arange(120) / 120) * 2 * math.pi).T
    centre = torch.stack([around.cos(), around.sin(), 0 * around], 1)
    normals = centre * tube.cos()[:, None] + tube.sin()[:, None] * torch.tensor([0.0, 0, 1])
    exact = (1 / 0.4 + tube.cos() / (1 + 0.4 * tube.cos())) / 2
    assert (pcnn.mean_curvature(pcnn.Cloud(centre + 0.4 * normals, 0.03), normals) - exact).abs().max() < 0.01
