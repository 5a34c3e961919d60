"""Tile sizes, by rule. They come from register and instruction counts; `bench/sweep.py` times alternatives."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcnn_triton_kernels import runtime
from pcnn_triton_kernels.taps import Taps

_FULL_GPU = 1000  # programs: several for each of an H100's 132 multiprocessors


class Tile(NamedTuple):
    rows: int  # (point, line of taps) pairs or points that one program owns
    columns: int  # points visited in one step
    channels: int
    warps: int
    all_registers: bool = False  # see `runtime.without_spills`
    line: int = 1  # taps that are evaluated together, since they differ only along the last axis

    def channel_blocks(self, values: Tensor) -> int:
        return -(-values.shape[-1] // self.channels)


def power_of_2(least: int) -> int:
    """Triton's own function for this takes microseconds."""
    return 1 << (least - 1).bit_length()


def tap_parts(taps: int, programs: int) -> int:
    """Among how many programs the transposed sum shares its taps, where it would otherwise have these `programs`."""
    wanted = 2 if runtime.family() == "interpreter" else _FULL_GPU
    longest = max(taps * programs // wanted, 1)
    return -(-taps // longest)


def _block(values: Tensor, most: int) -> int:
    return min(max(power_of_2(values.shape[-1]), 16), most)


def _is_triple(values: Tensor) -> bool:
    return runtime.dot_precision(values.dtype) in ("tf32x3", "split")


def _line(taps: Taps) -> int:
    """Longer lines would not fit in registers."""
    return taps.grid[-1] if taps.grid and taps.grid[-1] <= 3 and not taps.has_derivatives else 1


def for_sum(taps: Taps, has_residual: bool, values: Tensor, rows_are_targets: bool) -> Tile:
    family = runtime.family()
    # Without taps each row is another point, so fewer rows keep the program's box small.
    has_taps = rows_are_targets and taps.total >= 8
    if family == "interpreter":  # it pays by the operation, whatever the size
        return Tile(1024 if has_taps else 256, 256, _block(values, 128), 4, line=_line(taps))
    if family == "amd":
        return Tile(64 if values.dtype == torch.float64 or not has_taps else 128, 16, _block(values, 64), 4)
    if values.dtype == torch.float64:
        return Tile(16, 16, 16, 2, all_registers=True)
    is_plain = not has_residual and not taps.has_derivatives
    is_whole = values.shape[-1] % 16 == 0
    if family == "hopper" and is_plain:
        return Tile(16, 16, _block(values, 32), 1, all_registers=True, line=_line(taps))
    if family == "hopper":
        return Tile(64, 16, _block(values, 64), 4)
    # With the older matrix instructions, warps that share rows each evaluate the same Gaussians.
    has_room = is_plain and ((rows_are_targets and is_whole) or not _is_triple(values))
    return Tile(32 if is_plain else 16, 16, _block(values, 64 if has_room else 32), 1, all_registers=True)


def for_forces(values: Tensor) -> Tile:
    family = runtime.family()
    if family == "interpreter":
        return Tile(1024, 256, _block(values, 128), 4)
    if family == "amd":
        return Tile(64, 16, _block(values, 32), 4)
    if values.dtype == torch.float64:
        return Tile(16, 16, 16, 4, all_registers=True)
    return Tile(64, 16, _block(values, 32), 4, all_registers=family != "hopper")


def for_narrow_sum(channels: int) -> Tile:
    """One (target, source) pair for each lane of a warp."""
    family = runtime.family()
    if family == "interpreter":
        return Tile(256, 256, 4, 1)
    return Tile(8, 8, 4, 1) if family == "amd" else Tile(4, 8, 4, 1, all_registers=channels > 1)
