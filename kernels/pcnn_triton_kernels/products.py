"""Device functions: a matrix product on tensor cores, which can keep float32's accuracy."""

import triton
import triton.language as tl

_TF32_STEP = tl.constexpr(1 << 13)  # TF32 lacks the lowest 13 bits of a float32


@triton.jit
def add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """`total + left @ right`. "split" is Triton's "tf32x3" without its care for infinities, which here give NaN."""
    if PRECISION == "split":
        left_high, right_high = _high_part(left), _high_part(right)
        # Tensor cores round their sums towards zero, so they must not hold the running total.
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
