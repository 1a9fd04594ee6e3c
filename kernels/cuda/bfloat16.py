"""bfloat16 is computed as float32, between these two kernels. Both see the cells as unsigned integers."""

import numpy as np
from numba import cuda

from poolserve.kernels.plan import Array


def widen(halves: Array, singles: Array, cells: int) -> None:
    at = cuda.grid(1)
    while at < cells:
        singles[at] = np.int64(halves[at]) << 16
        at += cuda.gridsize(1)


def narrow(singles: Array, halves: Array, cells: int) -> None:
    """Round float32 to bfloat16, with ties to even. A GPU's own NaN has every low bit set, and must not carry."""
    at = cuda.grid(1)
    while at < cells:
        bits = np.int64(singles[at])
        is_nan = bits & 0x7FFFFFFF > 0x7F800000
        halves[at] = bits >> 16 | 0x40 if is_nan else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        at += cuda.gridsize(1)
