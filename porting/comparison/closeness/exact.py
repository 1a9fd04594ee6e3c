"""Compare arrays of any two dtypes exactly. NumPy alone takes the integer 2**53 + 1 for the float 2.0**53."""

from collections.abc import Iterator

import numpy as np

from poolserve.kernels.plan import Array

CHUNK_CELLS = 1 << 16  # so few that their temporary arrays stay in the cache
_LOW_BITS = (1 << 11) - 1  # without them, a 64-bit integer fits a float64


def chunks(size: int) -> Iterator[slice]:
    """Yield slices that cover a flat array."""
    for start in range(0, size, CHUNK_CELLS):
        yield slice(start, start + CHUNK_CELLS)


def distance(first: Array, second: Array) -> Array:
    """Return `abs(first - second)` as floats. Integers of 64 bits that differ never give 0."""
    difference: Array
    if _is_long_integer(first) or _is_long_integer(second):
        first_high, first_low = _split(first)
        second_high, second_low = _split(second)
        difference = (first_high - second_high) + (first_low - second_low)
    else:
        common = np.promote_types(np.promote_types(first.dtype, np.float32), np.promote_types(second.dtype, np.float32))
        difference = first.astype(common, copy=False) - second
    size: Array = abs(difference)
    return size


def are_same(first: Array, second: Array) -> Array:
    """Mark the cells that hold exactly the same number, or NaN on both sides."""
    both_nan: Array = (first != first) & (second != second)
    return ~are_unequal(first, second) | both_nan


def are_unequal(first: Array, second: Array) -> Array:
    """Return `first != second`, exactly also for integers of 64 bits."""
    marks: Array = first != second
    if may_hide_difference(first, second):
        marks |= distance(first, second) > 0
    return marks


def may_hide_difference(first: Array, second: Array) -> bool:
    """Return whether NumPy would compare a 64-bit integer as a float, and so could miss a difference."""
    return first.dtype != second.dtype and (_is_long_integer(first) or _is_long_integer(second))


def _is_long_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.dtype.itemsize == 8


def _split(values: Array) -> tuple[Array, Array | float]:
    """Return two float64 parts whose sum is each value exactly."""
    if not _is_long_integer(values):
        return values.astype(np.float64), 0.0
    low = values & values.dtype.type(_LOW_BITS)
    return (values - low).astype(np.float64), low.astype(np.float64)
