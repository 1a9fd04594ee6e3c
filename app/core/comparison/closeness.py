"""Which cells of an observed output differ from a variant's by more than rounding can explain."""

import math
from collections.abc import Iterator

import numpy as np

from poolserve.app.core.comparison.terms import SumTerms
from poolserve.app.core.comparison.tolerance import (
    FLOAT32,
    NormError,
    Tolerance,
    cancelling_error,
    last_place,
    norm_error,
    sum_error,
)
from poolserve.app.core.comparison.variants import NARROW, LayerVariant, rounded
from poolserve.kernels.dtypes import ignoring_float_errors, is_float
from poolserve.kernels.plan import Array, Norm, Reduction

CHUNK = 1 << 16  # cells, whose temporary arrays stay in the cache
_LOW_BITS = 1 << 11  # without them, a 64-bit integer fits a float64


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def distance(got: Array, wanted: Array) -> Array:
    """Return `abs(got - wanted)` as floats. Integers of 64 bits that differ never give 0."""
    if _is_long_integer(got) or _is_long_integer(wanted):
        got_high, got_low = _split(got)
        wanted_high, wanted_low = _split(wanted)
        return abs((got_high - wanted_high) + (got_low - wanted_low))  # type: ignore[no-any-return]
    common = np.promote_types(np.promote_types(got.dtype, FLOAT32), np.promote_types(wanted.dtype, FLOAT32))
    return abs(got.astype(common, copy=False) - wanted)  # type: ignore[no-any-return]


def _is_long_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.dtype.itemsize == 8


def _split(values: Array) -> tuple[Array, Array | float]:
    """Return two float64 parts whose sum is each value exactly."""
    if not _is_long_integer(values):
        return values.astype(np.float64), 0.0
    low = values & values.dtype.type(_LOW_BITS - 1)
    return (values - low).astype(np.float64), low.astype(np.float64)


@ignoring_float_errors()
def differing(variant: LayerVariant, got: Array, wanted: Array, tolerance: Tolerance, terms: SumTerms) -> Array:
    """Mark the cells of `got` that are too far from `wanted`, which the variant gives."""
    wrong: Array = np.not_equal(got, wanted, order="C")
    # NumPy may compare a 64-bit integer with another dtype as floats, and so miss a difference.
    may_hide = got.dtype != wanted.dtype and (_is_long_integer(got) or _is_long_integer(wanted))
    if not may_hide and not wrong.any():
        return wrong
    flat_got = got.ravel()
    flat_wanted = wanted.ravel()
    for cells in chunks(wrong.size):
        marks = wrong.ravel()[cells]
        if may_hide:
            marks |= distance(flat_got[cells], flat_wanted[cells]) > 0
        if marks.any():
            _excuse(marks, variant, flat_got[cells], flat_wanted[cells], tolerance, terms, cells)
    return wrong


def _excuse(
    wrong: Array, variant: LayerVariant, got: Array, wanted: Array, tolerance: Tolerance, terms: SumTerms, cells: slice
) -> None:
    """Clear the marks of the unequal cells that are close enough."""
    wrong &= (got == got) | (wanted == wanted)
    narrow = variant.narrow_result
    if not (tolerance.is_given or variant.sums or narrow):
        return
    error = distance(got, wanted)
    size = np.abs(wanted, dtype=error.dtype)
    # NaN and infinities must be equal, so no tolerance may be made of them.
    size[~np.isfinite(size)] = 0
    if tolerance.is_given:
        wrong &= ~(np.isfinite(error) & (error <= (tolerance.atol or 0) + (tolerance.rtol or 0) * size))
        if not narrow:
            return
    if narrow:
        wrong &= got != rounded(wanted, narrow)  # which may overflow
        places = 1 if variant.narrow == (narrow, "sum") else 0.5
        error -= places * last_place(size, NARROW[narrow])
        error[rounded(got, narrow) != got] = np.inf
        if narrow == FLOAT32.name or tolerance.dtype.itemsize == 2:
            tolerance = tolerance._replace(sum_dtype=FLOAT32, step_dtype=FLOAT32)
    elif is_float(tolerance.dtype):
        error -= last_place(size, tolerance.dtype)

    if variant.reduction is Reduction.AVG:
        wrong &= ~(error <= sum_error(variant.taps, tolerance.sum_dtype) * size)
        if wrong.any():
            wrong &= ~(error <= cancelling_error(variant.taps, tolerance.sum_dtype) * terms.magnitude(cells))
    elif variant.norm and math.isfinite(variant.norm.power):
        bound = norm_error(variant.taps, variant.norm.power, tolerance.sum_dtype, tolerance.step_dtype)
        logarithm = abs(np.log(size, out=np.zeros_like(size), where=size > 0))
        wrong &= ~(error <= (bound.of_root + bound.drift * logarithm) * size)
        if wrong.any() and not narrow:
            wrong &= ~_have_close_sums(variant.norm, bound, got, wanted, terms, cells)
    else:
        wrong &= ~(error <= 0)


def _have_close_sums(norm: Norm, bound: NormError, got: Array, wanted: Array, terms: SumTerms, cells: slice) -> Array:
    """Compare norms by their sums of powers, since a root magnifies the error of a sum that cancels or underflows."""
    may_cancel = not norm.absolute and norm.power % 2 == 1
    if may_cancel:
        scale = terms.magnitude(cells).astype(np.float64)
    else:
        scale = wanted.astype(np.float64)
        is_tiny = scale < bound.near_underflow if norm.power > 0 else scale > bound.near_underflow
        if not is_tiny.any():
            return is_tiny
    scale = np.where(np.isfinite(scale) & (scale != 0), scale, np.nan)
    theirs = _signed_power(got / scale, norm.power)
    ours = _signed_power(wanted / scale, norm.power)
    allowed = bound.of_sum + _signed_power(bound.underflow / scale, norm.power)
    if not may_cancel or abs(norm.power) == 1:
        return (abs(theirs - ours) <= allowed) & np.isfinite(got)

    # The root of a negative sum is NaN, and rounding can decide the sign.
    is_negative = np.isnan(wanted) & ~np.isnan(got)
    if is_negative.any():
        ours[is_negative] = -_signed_power(terms.negated[cells] / scale, norm.power)[is_negative]
    is_close = (abs(theirs - ours) <= allowed) & np.isfinite(got) & (got >= 0)
    may_be_negative = (ours < allowed) & (abs(wanted) < scale)
    return is_close | (np.isnan(got) & may_be_negative)


def _signed_power(values: Array, power: float) -> Array:
    if power == 3:  # the usual odd power, for which products are far quicker
        return values * values * values  # type: ignore[no-any-return]
    return np.copysign(abs(values) ** power, values)
