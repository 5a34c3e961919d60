"""`pcnn check`. It needs no extra."""

import sys

import torch

from pcnn_triton import backends
from pcnn_triton.commands import selfcheck
from pcnn_triton.commands.console import choose_device
from pcnn_triton.errors import InputError


def run(backend: str, device: str | None, points: int) -> int:
    chosen = choose_device(device)
    try:
        backend = backends.load(backend, chosen).NAME
    except RuntimeError as error:
        raise InputError(str(error)) from error
    return _check(backend, chosen, points)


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
