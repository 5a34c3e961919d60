"""Mean curvature of a torus by the paper's formula, which needs even points and a wide σ, and by `mean_curvature`."""

import argparse
import math

import torch
from matplotlib.figure import Figure

import pcnn_triton as pcnn

TUBE = 0.6  # over half the ring's radius, so that the curvature changes sign on the inside


def torus(around, across):
    """Points, normals and the exact mean curvature."""
    ring = torch.stack([around.cos(), around.sin(), torch.zeros_like(around)], 1)
    normals = ring * across.cos()[:, None] + across.sin()[:, None] * torch.tensor([0.0, 0.0, 1.0])
    return ring + TUBE * normals, normals, (1 / TUBE + across.cos() / (1 + TUBE * across.cos())) / 2


def papers_formula(cloud, normals):
    """On a surface, the gradient of the extended constant tends to `-H·n`."""
    slope = pcnn.restrict(pcnn.extend(torch.ones(len(normals), 1), cloud).gradient())[:, 0]
    return -(slope * normals).sum(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="curvature.png")
    out = parser.parse_args().out

    torch.manual_seed(0)
    grid = 2 * math.pi * torch.cartesian_prod(torch.arange(400) / 400, torch.arange(180) / 180)
    cases = {
        "a grid, σ = 0.04": (grid, 0.04),
        "random points, suggested σ": (2 * math.pi * torch.rand_like(grid), None),
    }
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for index, (title, (angles, sigma)) in enumerate(cases.items()):
        points, normals, exact = torus(*angles.T)
        cloud = pcnn.Cloud(points, sigma or pcnn.suggest_sigma(points))
        found = {
            "the paper's formula": papers_formula(cloud, normals),
            "mean_curvature": pcnn.mean_curvature(cloud, normals),
        }
        profile = figure.add_subplot(1, 3, index + 2, title=title, xlabel="angle around the tube", ylim=(-0.7, 1.5))
        for (name, curvature), size in zip(found.items(), (22, 4), strict=True):
            print(f"{title}, {name}: largest error {(curvature - exact).abs().max():.4f}")
            profile.scatter(angles[::181, 1], curvature[::181], size, label=name)
        across = torch.linspace(0, 2 * math.pi, 200)
        profile.plot(across, torus(across, across)[2], "k-", linewidth=0.6, label="exact")
        profile.legend(frameon=False, loc="upper center", fontsize=9)

    surface = figure.add_subplot(1, 3, 1, projection="3d")
    colours = {"c": found["mean_curvature"], "cmap": "coolwarm", "vmin": -1.2, "vmax": 1.2}
    shown = surface.scatter(*points.T, s=5, depthshade=False, **colours)
    surface.set_box_aspect((1 + TUBE, 1 + TUBE, TUBE), zoom=1.25)
    surface.view_init(elev=50)
    surface.set_axis_off()
    figure.colorbar(shown, ax=surface, shrink=0.7, label="mean curvature")
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
