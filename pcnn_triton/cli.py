"""The `pcnn` command."""

import argparse
import sys
from collections.abc import Sequence

import torch

from pcnn_triton import backends, selfcheck


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pcnn", description="PCNN point-cloud convolution.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "Compare this machine's backend with float64, forward and backward. Exits with 1 on a mismatch."
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument("--backend", choices=("auto", "triton", "torch"), default="auto")
    check.add_argument("--device", type=_device, help="default: the GPU if there is one")
    check.add_argument("--points", type=_points, default=600, help="in each of two clouds (default: %(default)s)")
    options = parser.parse_args(arguments)

    device = options.device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        backend = backends.load(options.backend, device).NAME
    except RuntimeError as error:
        parser.exit(2, f"pcnn: {error}\n")
    return _check(backend, device, options.points)


def _check(backend: str, device: torch.device, points: int) -> int:
    print(f"{backend} backend on {_describe(backend, device)}; torch {torch.__version__}")
    print(f"Relative errors of float32 against float64. The limit is {selfcheck.LIMIT:.0e}, or 1e-04 for scalars.\n")
    print(f"{'':30}{'output':>9}{'worst gradient':>24}{'forward+backward':>19}")
    failures = 0
    for result in selfcheck.run_checks(backend, device, points):
        output, *gradients = result.errors
        worst = max(gradients, key=result.errors.__getitem__)
        verdict = f"MISMATCH in {', '.join(result.failures)}" if result.failures else "ok"
        errors = f"{result.errors[output]:9.1e}{worst:>15}{result.errors[worst]:9.1e}"
        print(f"{result.case:30}{errors}{result.seconds * 1e3:16.1f} ms  {verdict}", flush=True)
        failures += bool(result.failures)
    print(f"\nMismatches: {failures}." if failures else "\nEverything matches.")
    return int(failures > 0)


def _describe(backend: str, device: torch.device) -> str:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    if backend != "triton":
        return hardware
    interpreted = ", interpreted" if sys.modules["pcnn_triton_kernels.runtime"].INTERPRETED else ""
    return f"{hardware}; triton {sys.modules['triton'].__version__}{interpreted}"


def _device(text: str) -> torch.device:
    try:
        return torch.zeros(1, device=text).cpu().to(text).device
    except (RuntimeError, AssertionError) as error:  # a CPU build asserts when asked for CUDA
        raise argparse.ArgumentTypeError(f"cannot use {text!r}: {error}") from error


def _points(text: str) -> int:
    if not text.isdecimal() or not 16 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"must be from 16 to 1024, as the reference is dense, but got {text!r}")
    return int(text)
