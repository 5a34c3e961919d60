"""From the arrays or tensors that a caller gives to float64 arrays, and back."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcnn_triton._common import checks


def real_array(name: str, values: ArrayLike | Tensor) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        example = ", such as io.read(path).points" if name == "points" else ""
        is_array = isinstance(values, np.ndarray | Tensor | list | tuple)
        found = checks.describe(values) + (f" of {array.dtype}" if is_array else "")
        raise TypeError(f"{name} must be an array or tensor of real numbers{example}, but got {found}")
    return array.astype(np.float64, copy=False)


def like(given: object, values: np.ndarray) -> Tensor | np.ndarray:
    """A tensor for a tensor and otherwise an array, with the device and floating-point type of what was given."""
    if isinstance(given, Tensor):
        return torch.from_numpy(values).to(given.device, given.dtype if given.is_floating_point() else None)
    return values.astype(given.dtype if isinstance(given, np.ndarray) and given.dtype.kind == "f" else float)
