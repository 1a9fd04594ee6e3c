"""Measure how far two outputs of one shape differ."""

import numpy as np

from poolserve.kernels.dtypes import ignoring_float_errors, is_float
from poolserve.kernels.plan import Array
from poolserve.porting.comparison.closeness.exact import chunks, distance
from poolserve.schemas.messages.comparison import Errors

_LARGEST_FLOAT = float(np.finfo(float).max)  # JSON has no infinity


@ignoring_float_errors()
def measure_errors(observed: Array, expected: Array, wrong_values: Array, index_cells: int) -> Errors:
    """Measure the differences.

    `wrong_values` marks the cells whose values differ. `index_cells` more have the right value and another index.
    """
    totals = _Totals()
    flat_observed = observed.ravel()
    flat_expected = expected.ravel()
    flat_wrong = wrong_values.ravel()
    for cells in chunks(observed.size):
        totals.add(flat_observed[cells], flat_expected[cells], flat_wrong[cells])
    return Errors(
        max_absolute=totals.max_absolute,
        max_relative=min(totals.max_relative, _LARGEST_FLOAT),
        cosine=totals.cosine(),
        cells=np.count_nonzero(wrong_values) + index_cells,
        nan_cells=totals.nan_cells,
        infinite_cells=totals.infinite_cells,
        index_cells=index_cells,
    )


class _Totals:
    """What the chunks so far add up to."""

    def __init__(self) -> None:
        self.max_absolute = 0.0
        self.max_relative = 0.0
        self.nan_cells = 0
        self.infinite_cells = 0
        self._dot_product = 0.0
        self._observed_squares = 0.0
        self._expected_squares = 0.0

    def add(self, raw_observed: Array, raw_expected: Array, wrong: Array) -> None:
        observed = raw_observed.astype(np.float64)
        expected = raw_expected.astype(np.float64)
        error = abs(observed - expected) if is_float(raw_expected.dtype) else distance(raw_observed, raw_expected)
        is_finite = np.isfinite(error)
        if not is_finite.all():
            self._count_non_finite(observed, expected, wrong)
            observed = observed[is_finite]
            expected = expected[is_finite]
            error = error[is_finite]
        self.max_absolute = max(self.max_absolute, error.max(initial=0))
        self.max_relative = max(self.max_relative, np.max(error / abs(expected), initial=0, where=expected != 0))
        self._dot_product += float(observed @ expected)
        self._observed_squares += float(observed @ observed)
        self._expected_squares += float(expected @ expected)

    def cosine(self) -> float | None:
        """Return the cosine of the angle between the outputs, or None if one is all zeros or too large."""
        cosine = float(self._dot_product / np.sqrt(self._expected_squares) / np.sqrt(self._observed_squares))
        if not np.isfinite(cosine):
            return None
        return min(max(cosine, -1), 1)

    def _count_non_finite(self, observed: Array, expected: Array, wrong: Array) -> None:
        has_nan = np.isnan(observed) | np.isnan(expected)
        has_infinity = np.isinf(observed) | np.isinf(expected)
        self.nan_cells += int(np.count_nonzero(wrong & has_nan))
        self.infinite_cells += int(np.count_nonzero(wrong & has_infinity & ~has_nan))
