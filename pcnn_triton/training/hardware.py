"""The device and the precision that a run gets unless it is told otherwise."""

import torch

from pcnn_triton.operators.restriction import CPU_HAS_BFLOAT16


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def is_bfloat16_faster(device: torch.device) -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else CPU_HAS_BFLOAT16
