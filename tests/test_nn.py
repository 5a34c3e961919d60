"""`PCNNConv`."""

import torch

import pcnn_triton as pcnn
from tests.support.compare import error, shapes


def test_the_layer_is_conv_plus_a_bias():
    layer = pcnn.nn.PCNNConv(3, 4, pcnn.Grid(2, 1.0), dim=2, kernel_scale=0.5, extension="uniform")
    torch.nn.init.normal_(layer.bias)
    cloud, features, query = pcnn.Cloud(torch.rand(30, 2), 0.1), torch.rand(30, 3), torch.rand(7, 2)
    out = pcnn.conv(
        features, cloud, layer.weight, pcnn.Grid(2, 1.0), kernel_scale=0.5, query=query, extension="uniform"
    )
    assert torch.equal(layer(features, cloud, query), out + layer.bias)
    assert list(pcnn.nn.PCNNConv(3, 4, bias=False).state_dict()) == ["weight"]


def test_offsets_and_width_can_be_learned():
    cloud, features = pcnn.Cloud(torch.rand(300, 2), 0.05), torch.randn(300, 1)
    goal = pcnn.conv(features, cloud, torch.ones(1, 1, 1), torch.tensor([[1.0, -0.5]]), kernel_scale=1.5)
    layer = pcnn.nn.PCNNConv(1, 1, pcnn.Grid(1), dim=2, bias=False, learn_offsets=True, learn_kernel_scale=True)
    torch.nn.init.ones_(layer.weight)
    optimiser = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        (layer(features, cloud) - goal).square().mean().backward()
        optimiser.step()
    assert error(layer.offsets, torch.tensor([[1.0, -0.5]])) < 0.02 and abs(layer.kernel_scale - 1.5) < 0.02
    layer.reset_parameters()
    assert not layer.offsets.any() and layer.kernel_scale == 1


def test_initial_outputs_are_near_unit_scale():
    cloud = pcnn.Cloud(shapes(4, 512), 512**-0.5)
    smooth = torch.sin(cloud.points @ (3 * torch.randn(3, 64))) * 2**0.5
    assert 0.5 < pcnn.nn.PCNNConv(64, 64)(smooth, cloud).std() < 2
