"""Tile sizes, by rule. `bench/sweep.py` times the alternatives."""

from dataclasses import dataclass

import torch
import triton

from pcnn_triton_kernels import runtime


@dataclass(frozen=True)
class Tile:
    rows: int  # (point, tap) pairs or points that one program owns
    columns: int  # points visited in one step
    channels: int
    warps: int


def _channel_block(channels: int, most: int) -> int:
    return min(max(triton.next_power_of_2(channels), 16), most)


def for_sum(channels: int, dtype: torch.dtype, row_taps: int) -> Tile:
    if dtype == torch.float64:
        return Tile(32, 16, _channel_block(channels, 32), 4)
    # Without taps each row is another point, so fewer rows keep the box small.
    return Tile(128 if row_taps >= 8 else 64, 32, _channel_block(channels, 64), 4)


def for_forces(channels: int, dtype: torch.dtype) -> Tile:
    if dtype == torch.float64:
        return Tile(32, 16, 16, 4)
    return Tile(64, 16, _channel_block(channels, 32), 4)


def for_narrow_sum() -> Tile:
    """One (target, source) pair for each lane of a warp."""
    return Tile(8, 8 if runtime.is_amd() else 4, 4, 1)
