"""Train a small classifier on generated shapes for a minute, on the GPU if there is one."""

import argparse
import itertools
import time

import torch

import pcnn_triton as pcnn
from pcnn_triton.shapes import NAMES, random_shapes

POINTS = 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--steps", type=int, help="stop after this many steps instead")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = pcnn.models.Classifier(len(NAMES), levels=(64, 16), widths=(16, 32, 64), head_widths=(64,), dropout=0)
    optimiser = torch.optim.Adam(model.to(device).parameters())
    held_out, answers = (tensor.to(device) for tensor in random_shapes(500, POINTS, seed=0))

    def report(step):
        with torch.inference_mode():
            accuracy = (model.eval()(held_out).argmax(1) == answers).float().mean()
        print(f"step {step:5d}   held-out accuracy {accuracy:6.1%}", flush=True)
        model.train()

    print(f"Telling apart stretched and turned shapes ({', '.join(NAMES)}) from {POINTS} points, on {device}")
    report(0)
    began, progress, reports = time.perf_counter(), 0, 0
    for step in itertools.count(1):
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - progress)
        points, labels = (tensor.to(device) for tensor in random_shapes(32, POINTS, seed=step))
        torch.nn.functional.cross_entropy(model(points), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
        progress = step / options.steps if options.steps else (time.perf_counter() - began) / options.seconds
        if int(6 * progress) > reports:
            reports = int(6 * progress)
            report(step)
        if progress >= 1:
            return


if __name__ == "__main__":
    main()
