"""Where mixed precision pays."""

import torch

from pcnn_triton.operators.restriction import CPU_HAS_BFLOAT16


def is_bfloat16_faster(device: torch.device) -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else CPU_HAS_BFLOAT16
