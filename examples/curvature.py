"""Mean curvature of a torus from its points, beside the exact value."""

import argparse
import math

import torch
from matplotlib.figure import Figure

import pcnn_triton as pcnn

TUBE = 0.6  # over half the ring's radius, so that the curvature changes sign on the inside


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="curvature.png")
    out = parser.parse_args().out

    around, across = (2 * math.pi * torch.cartesian_prod(torch.arange(400) / 400, torch.arange(180) / 180)).T
    ring = torch.stack([around.cos(), around.sin(), torch.zeros_like(around)], 1)
    normals = ring * across.cos()[:, None] + across.sin()[:, None] * torch.tensor([0.0, 0.0, 1.0])
    points = ring + TUBE * normals

    curvature = pcnn.mean_curvature(pcnn.Cloud(points, sigma=0.04), normals)
    exact = (1 / TUBE + across.cos() / (1 + TUBE * across.cos())) / 2
    print(f"H from {exact.min():.2f} to {exact.max():.2f}; largest error {(curvature - exact).abs().max():.4f}")

    figure = Figure(figsize=(10, 4), layout="constrained")
    surface, profile = figure.add_subplot(1, 2, 1, projection="3d"), figure.add_subplot(1, 2, 2)
    shown = surface.scatter(*points.T, c=curvature, s=2, cmap="coolwarm", vmin=-1.2, vmax=1.2, depthshade=False)
    surface.set_box_aspect((1 + TUBE, 1 + TUBE, TUBE), zoom=1.35)
    surface.view_init(elev=50)
    surface.set_axis_off()
    figure.colorbar(shown, ax=surface, shrink=0.7, label="mean curvature")
    profile.plot(across[:180], exact[:180], "k-", linewidth=1, label="exact")
    profile.plot(across[:180:4], curvature[:180:4], "o", markersize=4, label="from the points")
    profile.set(xlabel="angle around the tube")
    profile.legend(frameon=False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
