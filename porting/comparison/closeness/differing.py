"""Mark the cells of an observed output that differ from a variant's by more than rounding can explain."""

import math

import numpy as np

from poolserve.kernels.dtypes import DType, ignoring_float_errors, is_float
from poolserve.kernels.plan import Array, Norm, Reduction
from poolserve.porting.comparison.closeness.exact import are_unequal, chunks, distance, may_hide_difference
from poolserve.porting.comparison.closeness.terms import SumTerms
from poolserve.porting.comparison.closeness.tolerance import (
    FLOAT32,
    NormError,
    Tolerance,
    cancelling_error,
    last_place,
    norm_error,
    sum_error,
)
from poolserve.porting.comparison.variants.evaluation import rounded
from poolserve.porting.comparison.variants.variant import Variant


@ignoring_float_errors()
def differing(variant: Variant, observed: Array, expected: Array, tolerance: Tolerance, terms: SumTerms) -> Array:
    """Mark the cells of `observed` that are too far from `expected`, which the variant gives."""
    wrong: Array = np.not_equal(observed, expected, order="C")
    must_check_all = may_hide_difference(observed, expected)
    if not must_check_all and not wrong.any():
        return wrong
    flat_wrong = wrong.ravel()  # a view
    flat_observed = observed.ravel()
    flat_expected = expected.ravel()
    for cells in chunks(wrong.size):
        if must_check_all or flat_wrong[cells].any():
            chunk = _Chunk(variant, flat_observed[cells], flat_expected[cells], tolerance, terms, cells)
            flat_wrong[cells] = chunk.wrong_cells()
    return wrong


class _Chunk:
    """Some cells of an output. All that are unequal start as wrong, and each rule that applies excuses some."""

    def __init__(
        self, variant: Variant, observed: Array, expected: Array, tolerance: Tolerance, terms: SumTerms, cells: slice
    ) -> None:
        self._variant = variant
        self._observed = observed
        self._expected = expected
        self._tolerance = tolerance
        self._terms = terms
        self._cells = cells
        self._wrong = are_unequal(observed, expected)
        self._wrong &= (observed == observed) | (expected == expected)  # NaN on both sides agrees

    def wrong_cells(self) -> Array:
        variant = self._variant
        tolerance = self._tolerance
        narrow = variant.narrow_result
        if not tolerance.is_given and not variant.sums and narrow is None:
            return self._wrong  # a maximum must be equal
        error = distance(self._observed, self._expected)
        size = np.abs(self._expected, dtype=error.dtype)
        size[~np.isfinite(size)] = 0  # NaN and infinities must be equal, so no allowance may be made of them

        if tolerance.is_given:
            self._excuse(np.isfinite(error) & (error <= tolerance.given_allowance(size)))
            if narrow is None:  # a narrow variant's rounding is its mistake, so that is allowed on top
                return self._wrong

        # The last rounding of the result explains a part of the error.
        if narrow is None:
            excess = self._beyond_own_rounding(error, size)
        else:
            self._wrong &= are_unequal(self._observed, rounded(self._expected, narrow))  # also where that overflows
            excess = self._beyond_narrow_rounding(error, size, narrow)
            if narrow == FLOAT32 or tolerance.dtype.itemsize == 2:
                tolerance = tolerance._replace(sum_dtype=FLOAT32, step_dtype=FLOAT32)

        # The excess must come from the arithmetic within a window.
        if variant.reduction is Reduction.AVG:
            self._excuse_sums(excess, size, tolerance)
        elif variant.norm and math.isfinite(variant.norm.power):
            self._excuse_norms(excess, size, tolerance, variant.norm)
        else:
            self._excuse(excess <= 0)
        return self._wrong

    def _excuse(self, marks: Array) -> None:
        self._wrong &= ~marks

    def _beyond_own_rounding(self, error: Array, size: Array) -> Array:
        """Return the error less what rounding to the layer's dtype explains."""
        if is_float(self._tolerance.dtype):
            excess: Array = error - last_place(size, self._tolerance.dtype)
            return excess
        if is_float(self._observed.dtype):
            return error
        return np.where(error < 0.5, error, np.inf)  # however large, an integer must be the nearest one

    def _beyond_narrow_rounding(self, error: Array, size: Array, narrow: DType) -> Array:
        """Return the error less what rounding to `narrow` explains. It explains no value that `narrow` cannot hold."""
        places = 0.5  # one rounding to the nearest value
        if self._variant.sums_narrowly:
            places = 1  # a narrow sum may be multiplied by a rounded reciprocal, which is a second rounding
        excess: Array = error - places * last_place(size, narrow)
        excess[are_unequal(self._observed, rounded(self._observed, narrow))] = np.inf
        return excess

    def _excuse_sums(self, excess: Array, size: Array, tolerance: Tolerance) -> None:
        term_count = self._variant.most_terms
        self._excuse(excess <= sum_error(term_count, tolerance.sum_dtype) * size)
        if self._wrong.any():  # the terms' magnitude costs another pooling
            magnitude = self._terms.magnitude(self._cells)
            self._excuse(excess <= cancelling_error(term_count, tolerance.sum_dtype) * magnitude)

    def _excuse_norms(self, excess: Array, size: Array, tolerance: Tolerance, norm: Norm) -> None:
        bound = norm_error(self._variant.most_terms, norm.power, tolerance.sum_dtype, tolerance.step_dtype)
        logarithm = abs(np.log(size, out=np.zeros_like(size), where=size > 0))
        self._excuse(excess <= (bound.of_root + bound.drift * logarithm) * size)
        if not self._wrong.any() or self._variant.narrow_result is not None or not is_float(tolerance.dtype):
            return
        # A root magnifies the error of a sum that cancels or underflows, so compare such norms by their sums of powers.
        if not norm.absolute and norm.power % 2 == 1:
            self._excuse_cancelling_powers(norm.power, bound)
        else:
            self._excuse_underflowing_powers(norm.power, bound)

    def _excuse_underflowing_powers(self, power: float, bound: NormError) -> None:
        """Excuse norms whose powers are lost below the dtype's range. In float16, 0.0001 squared is 0."""
        scale = self._expected.astype(np.float64)
        has_tiny_powers = scale < bound.near_underflow if power > 0 else scale > bound.near_underflow
        if has_tiny_powers.any():
            observed_sum, expected_sum, allowed = self._sums_of_powers(_usable(scale), power, bound)
            self._excuse((abs(observed_sum - expected_sum) <= allowed) & np.isfinite(self._observed))

    def _excuse_cancelling_powers(self, power: float, bound: NormError) -> None:
        """Excuse odd norms whose powers cancel. The cubes of [1, -1] may sum to 1e-7, whose root is 0.005."""
        observed = self._observed
        scale = _usable(self._terms.magnitude(self._cells).astype(np.float64))
        observed_sum, expected_sum, allowed = self._sums_of_powers(scale, power, bound)
        if abs(power) == 1:
            self._excuse((abs(observed_sum - expected_sum) <= allowed) & np.isfinite(observed))
            return

        # The root of a negative sum is NaN, and rounding can decide the sign.
        is_negative = np.isnan(self._expected) & ~np.isnan(observed)
        if is_negative.any():
            negated_sum = _signed_power(self._terms.negated[self._cells] / scale, power)
            expected_sum[is_negative] = -negated_sum[is_negative]
        self._excuse((abs(observed_sum - expected_sum) <= allowed) & np.isfinite(observed) & (observed >= 0))
        may_be_negative = (expected_sum < allowed) & (abs(self._expected) < scale)
        self._excuse(np.isnan(observed) & may_be_negative)

    def _sums_of_powers(self, scale: Array, power: float, bound: NormError) -> tuple[Array, Array, Array]:
        """Undo the root of both outputs, in units of `scale`. Return both sums, and how far they may be apart."""
        observed_sum = _signed_power(self._observed / scale, power)
        expected_sum = _signed_power(self._expected / scale, power)
        allowed = bound.of_sum + _signed_power(bound.underflow / scale, power)
        return observed_sum, expected_sum, allowed


def _usable(scale: Array) -> Array:
    """Put NaN, which excuses nothing, in place of a scale that cannot be divided by."""
    return np.where(np.isfinite(scale) & (scale != 0), scale, np.nan)


def _signed_power(values: Array, power: float) -> Array:
    if power == 3:  # the usual odd power, for which products are far quicker
        cubes: Array = values * values * values
        return cubes
    return np.copysign(abs(values) ** power, values)
