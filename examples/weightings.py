"""Reconstruct the same values on an unevenly sampled curve with the three extensions, and with a quadratic fit."""

import argparse
import math

import torch
from matplotlib.figure import Figure

import pcnn_triton as pcnn


def curve(t):
    return (1 + 0.2 * torch.cos(3 * t))[:, None] * torch.stack([t.cos(), t.sin()], 1)


def signal(t):
    return 1 + 0.5 * torch.sin(2 * t)[:, None]


def read(method, values, cloud, query):
    if method == "resample":
        return pcnn.resample(values, cloud, query)
    return pcnn.restrict(pcnn.extend(values, cloud, method), query)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="weightings.png")
    out = parser.parse_args().out

    even = torch.arange(140) * (2 * math.pi / 140)
    t = even + 0.7 * torch.sin(even)  # nearly six times denser on the left than on the right
    cloud = pcnn.Cloud(curve(t), sigma=0.09)
    along, axis = torch.linspace(0, 2 * math.pi, 500), torch.linspace(-1.55, 1.55, 240)
    plane = torch.cartesian_prod(axis, axis)
    chosen = [12, 70, 110]
    spikes = torch.eye(140)[:, chosen]

    figure = Figure(figsize=(12, 6.2), layout="constrained")
    panels = figure.subplots(3, 4, height_ratios=[2.2, 1, 1], sharey="row")
    for (above, middle, below), method in zip(panels.T, ["uniform", "density", "interpolate", "resample"], strict=True):
        values, image = read(method, signal(t), cloud, curve(along)), read(method, signal(t), cloud, plane)
        basis, title = read(method, spikes, cloud, curve(along)), method
        if method == "uniform":  # it has no natural scale
            scale = signal(along).mean() / values.mean()
            values, image, basis, title = values * scale, image * scale, basis * scale, "uniform, rescaled"
        error = (values - signal(along)).norm() / signal(along).norm()
        print(f"{method:12} error {error:.5f}")

        extent = (-1.55, 1.55, -1.55, 1.55)
        shown = above.imshow(image.view(240, 240).T, origin="lower", extent=extent, vmin=0, vmax=2.5, cmap="Blues")
        above.scatter(*cloud.points.T, s=3, color="black")
        above.set(title=f"{title}: {100 * error:.2g}% off", xticks=[], yticks=[])
        middle.plot(along, signal(along), "k--", linewidth=1, label="sampled function")
        middle.plot(along, values, label="reconstruction")
        below.plot(along, basis, linewidth=1)
        below.set(xlabel="angle along the curve")
    panels[1, 3].legend(frameon=False, fontsize=8)
    panels[2, 0].set(ylabel="three samples'\nbasis functions")
    figure.colorbar(shown, ax=panels[0], shrink=0.8)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
