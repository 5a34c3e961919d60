"""Extend the same values from an unevenly sampled curve with each of the three weightings."""

import argparse
import math

import torch
from matplotlib.figure import Figure

import pcnn_triton as pcnn


def curve(t):
    return (1 + 0.2 * torch.cos(3 * t))[:, None] * torch.stack([t.cos(), t.sin()], 1)


def signal(t):
    return 1 + 0.5 * torch.sin(2 * t)[:, None]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="weightings.png")
    out = parser.parse_args().out

    even = torch.arange(140) * (2 * math.pi / 140)
    t = even + 0.7 * torch.sin(even)  # nearly six times denser on the left than on the right
    cloud = pcnn.Cloud(curve(t), sigma=0.09)
    along, axis = torch.linspace(0, 2 * math.pi, 500), torch.linspace(-1.55, 1.55, 240)
    plane = torch.cartesian_prod(axis, axis)

    figure = Figure(figsize=(10.5, 5.6), layout="constrained")
    panels = figure.subplots(2, 3, height_ratios=[2, 1], sharey="row")
    for (above, below), extension in zip(panels.T, ["uniform", "density", "interpolate"], strict=True):
        field = pcnn.extend(signal(t), cloud, extension)
        values, image = pcnn.restrict(field, curve(along)), pcnn.restrict(field, plane).view(240, 240)
        title = extension
        if extension == "uniform":  # it has no natural scale
            scale = signal(along).mean() / values.mean()
            values, image, title = values * scale, image * scale, "uniform, rescaled"
        error = (values - signal(along)).norm() / signal(along).norm()
        print(f"{extension:12} error {error:.4f}")

        shown = above.imshow(image.T, origin="lower", extent=(-1.55, 1.55, -1.55, 1.55), vmin=0, vmax=2.5, cmap="Blues")
        above.scatter(*cloud.points.T, s=3, color="black")
        above.set(title=f"{title}: {error:.1%} off", xticks=[], yticks=[])
        below.plot(along, signal(along), "k--", linewidth=1, label="sampled function")
        below.plot(along, values, label="extension")
        below.set(xlabel="angle along the curve")
    panels[1, 2].legend(frameon=False)
    figure.colorbar(shown, ax=panels[0], shrink=0.8)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
