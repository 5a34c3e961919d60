"""Train on PyTorch Geometric batches as they come: `data.x`, `data.pos` and `data.batch`."""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_max_pool

import pcnn_triton as pcnn
from pcnn_triton.shapes import NAMES, random_shapes


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pcnn.nn.PCNNConv(1, 16), pcnn.nn.PCNNConv(16, 64)
        self.pool = pcnn.nn.VoronoiPool(ratio=0.25)
        self.head = torch.nn.Linear(64, len(NAMES))

    def forward(self, data):
        cloud = pcnn.Cloud(data.pos, sigma=0.1, batch=data.batch)
        features, cloud = self.pool(self.first(data.x, cloud).relu(), cloud)
        return self.head(global_max_pool(self.second(features, cloud).relu(), cloud.batch))


def main():
    torch.manual_seed(0)
    shapes, labels = random_shapes(256, 300)
    sizes = torch.randint(150, 300, (256,))
    items = [Data(x=torch.ones(n, 1), pos=shape[:n], y=y) for shape, y, n in zip(shapes, labels, sizes, strict=True)]
    network = Network()
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for epoch in range(4):
        losses = []
        for data in DataLoader(items, batch_size=16, shuffle=True):
            loss = torch.nn.functional.cross_entropy(network(data), data.y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}")


if __name__ == "__main__":
    main()
