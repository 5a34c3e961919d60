"""Matrix products with float32's accuracy on tensor cores, which torch leaves idle unless TF32 is allowed.

Each number is split into a high and a low part, and three products of parts stand for one. Tensor cores round their
sums towards zero, so they never hold the running total.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcnn_triton_kernels import runtime, tiles

_FEWEST_TERMS = 1 << 33
_NARROWEST = 128
_MOST_NUMBERS = 1 << 30  # offsets are int32
_TF32_STEP = tl.constexpr(1 << 13)  # TF32 lacks the lowest 13 bits of a float32
_LOW_SCALE = tl.constexpr(2048.0)  # keeps a low part as far from float16's underflow as its high part


@triton.jit
def add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """`total + left @ right`. "split" is Triton's "tf32x3" without its care for infinities, which here give NaN."""
    if PRECISION == "split":
        left_high, right_high = _high_part(left), _high_part(right)
        step = tl.dot(left - left_high, right_high, input_precision="tf32")
        step = tl.dot(left_high, right - right_high, step, input_precision="tf32")
        total += tl.dot(left_high, right_high, step, input_precision="tf32")
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=total.dtype)
    return total


@triton.jit
def _high_part(values: tl.tensor) -> tl.tensor:
    bits = values.to(tl.int32, bitcast=True)
    return ((bits + _TF32_STEP // 2) & -_TF32_STEP).to(tl.float32, bitcast=True)


def is_faster(left: Tensor, right: Tensor) -> bool:
    """Whether `multiply` beats `torch.mm`, which is launched sooner. Other cards have not been timed."""
    (rows, depth), columns = left.shape, right.shape[1]
    if rows * depth * columns < _FEWEST_TERMS or min(rows, depth, columns) < _NARROWEST:
        return False
    extents = (each.shape[axis] * each.stride(axis) for each in (left, right) for axis in (0, 1))
    fits = max(rows * columns, *extents) < _MOST_NUMBERS
    is_aligned = all(stride == 1 or stride % 16 == 0 for stride in (*left.stride(), *right.stride()))
    return fits and is_aligned and runtime.family() == "hopper" and runtime.dot_precision(left.dtype) == "split"


@runtime.launcher
def multiply(left: Tensor, right: Tensor) -> Tensor:
    """`[M,K] @ [K,N]` through float16 parts, with each row and column scaled by a power of two to fit.

    A number keeps float32's accuracy down to 1e-9 of the largest in its row or column. Where the result is small,
    programs share out K, and their parts are added in order.
    """
    (rows, depth), columns, tile = left.shape, right.shape[1], tiles.PRODUCT
    blocks = -(-rows // tile.rows) * -(-columns // tile.channels)
    steps = -(-depth // tile.columns)
    span = -(-steps // tiles.depth_parts(blocks)) * tile.columns
    parts = -(-depth // span)
    out = runtime.output((rows, columns) if parts == 1 else (parts, rows, columns), left.dtype, left.device)
    largest = torch.linalg.vector_norm(left, math.inf, 1), torch.linalg.vector_norm(right, math.inf, 0)
    product_kernel[(blocks * parts,)](
        *(left, right, *largest, out, rows, depth, columns, *left.stride(), *right.stride(), span, blocks),
        *(tile.rows, tile.columns, tile.channels),
        num_warps=tile.warps,
        num_stages=tiles.PRODUCT_STAGES,
        enable_fp_fusion=True,
    )
    return out if parts == 1 else out.sum(0)


@triton.jit(do_not_specialize=["blocks"])
def product_kernel(
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    left_largest_ptr: tl.tensor,
    right_largest_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_count: tl.tensor,
    depth: tl.tensor,
    column_count: tl.tensor,
    row_stride: tl.tensor,
    left_stride: tl.tensor,
    right_stride: tl.tensor,
    column_stride: tl.tensor,
    span: tl.tensor,
    blocks: tl.tensor,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    part, block, across = tl.program_id(0) // blocks, tl.program_id(0) % blocks, tl.cdiv(column_count, COLUMNS)
    rows = block // across * ROWS + tl.arange(0, ROWS)[:, None]
    columns = block % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    has_row, has_column = rows < row_count, columns < column_count
    left_shift = _shift_to_fit(tl.load(left_largest_ptr + rows, has_row, other=1))
    right_shift = _shift_to_fit(tl.load(right_largest_ptr + columns, has_column, other=1))
    inner = part * span + tl.arange(0, STEP)
    left = left_ptr + rows * row_stride + inner[None, :] * left_stride
    right = right_ptr + inner[:, None] * right_stride + columns * column_stride
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, span, STEP):
        exists = inner + done < depth
        left_block = tl.load(left + done * left_stride, has_row & exists[None, :], other=0)
        right_block = tl.load(right + done * right_stride, exists[:, None] & has_column, other=0)
        left_high, left_low = _halves(left_block, left_shift)
        right_high, right_low = _halves(right_block, right_shift)
        step = tl.dot(left_high, right_low, tl.dot(left_low, right_high))
        total += tl.dot(left_high, right_high, step * (1 / _LOW_SCALE))
    # In two equal steps, so that only a result beyond float32's range overflows.
    shift = -left_shift - right_shift
    total = total * _power_of_2(shift >> 1) * _power_of_2(shift - (shift >> 1))
    tl.store(out_ptr + (part * row_count + rows) * column_count + columns, total, has_row & has_column)


@triton.jit
def _shift_to_fit(largest: tl.tensor) -> tl.tensor:
    """The power of two that takes it to between 2¹⁴ and 2¹⁵."""
    exponent = ((largest.to(tl.int32, bitcast=True) >> 23) & 255) - 127
    return tl.minimum(14 - exponent, 126)


@triton.jit
def _power_of_2(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def _halves(values: tl.tensor, shift: tl.tensor) -> tl.tuple:
    scaled = values * _power_of_2(shift)
    high = scaled.to(tl.float16)
    return high, ((scaled - high.to(tl.float32)) * _LOW_SCALE).to(tl.float16)
