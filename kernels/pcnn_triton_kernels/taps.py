"""What a Gaussian sum weighs its pairs with, on every backend."""

from typing import NamedTuple

from torch import Tensor


class Taps(NamedTuple):
    """The functions that weigh a pair: `Φ[q,tap,i] = ∂^α exp(-|v|²/2)` at `v = ((y_q - x_i)/σ - t)/width`.

    There is one tap for each offset t and derivative order α, with α varying fastest.
    """

    sigma: Tensor  # [B]; this and the next two have the dtype that sums accumulate in
    offsets: Tensor  # [L,D], in units of σ
    width: Tensor  # [], in units of σ
    grid: tuple[int, ...]  # the offsets' shape if they form a row-major grid, otherwise empty
    orders: tuple[tuple[int, ...], ...]
    tolerance: float

    @property
    def total(self) -> int:
        return self.offsets.shape[0] * len(self.orders)

    @property
    def has_derivatives(self) -> bool:
        return any(map(any, self.orders))

    @property
    def pair_tolerance(self) -> float:
        """For backends that test each pair. Those that test boxes keep more pairs, and this matches their error.

        Among several offsets most lie well inside the reach, and from 1e-6 down, rounding hides the difference.
        """
        if self.offsets.shape[0] == 1:
            return self.tolerance / 20
        return max(self.tolerance / 3, min(self.tolerance, 1e-6))
