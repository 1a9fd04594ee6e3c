"""Which cells of an observed output differ from a variant's by more than rounding can explain."""

import math
from collections.abc import Iterator

import numpy as np

from poolserve.kernels.dtypes import ignoring_float_errors, is_float
from poolserve.kernels.plan import Array, Norm, Reduction
from poolserve.porting.comparison.terms import SumTerms
from poolserve.porting.comparison.tolerance import (
    FLOAT32,
    NormError,
    Tolerance,
    cancelling_error,
    last_place,
    norm_error,
    sum_error,
)
from poolserve.porting.comparison.variants import NARROW, LayerVariant, rounded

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


def are_same(got: Array, wanted: Array) -> Array:
    """Mark the cells that hold exactly the same number, or NaN on both sides."""
    return ~_unequal(got, wanted) | ((got != got) & (wanted != wanted))  # type: ignore[no-any-return]


def _unequal(got: Array, wanted: Array) -> Array:
    """Return `got != wanted`, which is exact also for integers of 64 bits."""
    marks: Array = got != wanted
    if _may_hide_difference(got, wanted):
        marks |= distance(got, wanted) > 0
    return marks


def representable(values: Array, narrow: str) -> Array:
    """Mark the values that the narrow dtype holds exactly."""
    return are_same(values, rounded(values, narrow))


def _may_hide_difference(got: Array, wanted: Array) -> bool:
    """NumPy may compare a 64-bit integer with another dtype as floats, and so miss a difference."""
    return got.dtype != wanted.dtype and (_is_long_integer(got) or _is_long_integer(wanted))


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
    may_hide = _may_hide_difference(got, wanted)
    if not may_hide and not wrong.any():
        return wrong
    flat_got = got.ravel()
    flat_wanted = wanted.ravel()
    for cells in chunks(wrong.size):
        if may_hide or wrong.ravel()[cells].any():
            wrong.ravel()[cells] = _too_far(variant, flat_got[cells], flat_wanted[cells], tolerance, terms, cells)
    return wrong


def _too_far(
    variant: LayerVariant, got: Array, wanted: Array, tolerance: Tolerance, terms: SumTerms, cells: slice
) -> Array:
    """Mark the wrong cells of one chunk. Each rule that applies excuses some of those that are unequal."""
    wrong = _unequal(got, wanted)
    wrong &= (got == got) | (wanted == wanted)  # NaN on both sides agrees
    narrow = variant.narrow_result
    if not (tolerance.is_given or variant.sums or narrow):
        return wrong
    error = distance(got, wanted)
    size = np.abs(wanted, dtype=error.dtype)
    # NaN and infinities must be equal, so no tolerance may be made of them.
    size[~np.isfinite(size)] = 0

    if tolerance.is_given:
        allowed = (tolerance.atol or 0) + (tolerance.rtol or 0) * size
        wrong &= ~(np.isfinite(error) & (error <= allowed))
        if not narrow:  # a narrow variant's rounding is its mistake, so it is allowed on top
            return wrong

    if narrow:
        wrong &= _unequal(got, rounded(wanted, narrow))  # also where that overflows
        excess = _beyond_narrow_rounding(variant, narrow, got, error, size)
        if narrow == FLOAT32.name or tolerance.dtype.itemsize == 2:
            tolerance = tolerance._replace(sum_dtype=FLOAT32, step_dtype=FLOAT32)
    elif is_float(tolerance.dtype):
        excess = error - last_place(size, tolerance.dtype)
    elif is_float(got.dtype):
        excess = error
    else:
        excess = np.where(error < 0.5, error, np.inf)  # however large, an integer must be the nearest one

    # From here on, the excess must come from the arithmetic within a window.
    if variant.reduction is Reduction.AVG:
        wrong &= ~(excess <= sum_error(variant.taps, tolerance.sum_dtype) * size)
        if wrong.any():
            wrong &= ~(excess <= cancelling_error(variant.taps, tolerance.sum_dtype) * terms.magnitude(cells))
    elif variant.norm and math.isfinite(variant.norm.power):
        bound = norm_error(variant.taps, variant.norm.power, tolerance.sum_dtype, tolerance.step_dtype)
        logarithm = abs(np.log(size, out=np.zeros_like(size), where=size > 0))
        wrong &= ~(excess <= (bound.of_root + bound.drift * logarithm) * size)
        if wrong.any() and not narrow and is_float(tolerance.dtype):
            wrong &= ~_have_close_sums(variant.norm, bound, got, wanted, terms, cells)
    else:
        wrong &= ~(excess <= 0)
    return wrong


def _beyond_narrow_rounding(variant: LayerVariant, narrow: str, got: Array, error: Array, size: Array) -> Array:
    """Return the error less what rounding to `narrow` explains. It explains no value that `narrow` cannot hold."""
    places = 0.5  # one rounding to the nearest value
    if variant.narrow == (narrow, "sum"):
        places = 1  # a narrow sum may be multiplied by a rounded reciprocal, which is a second rounding
    excess: Array = error - places * last_place(size, NARROW[narrow])
    excess[_unequal(got, rounded(got, narrow))] = np.inf
    return excess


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
