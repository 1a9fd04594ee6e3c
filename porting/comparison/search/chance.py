"""Say whether a variant may fit a small output by luck. Among hundreds, one often comes close to a few cells.

Say that the only cell is 1.5015 where the layer gives 1.5, and that a variant gives 1.5014. Its miss is 1/15 of the
layer's. An unrelated variant comes as close once in 15 tries, so this one is not believed.
"""

import math

import numpy as np

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Reduction
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.closeness.exact import are_same, distance
from poolserve.porting.comparison.variants.evaluation import evaluate
from poolserve.porting.comparison.variants.variant import OutputLayout, Variant

_MOST_CELLS = 256  # a larger output is evidence enough
_MOST_LUCKY_FITS = 0.01  # that may be expected among the candidates that were tried


def may_be_luck(variant: Variant, observed: Array, case: Case, rivals: int) -> bool:
    """Say whether a variant that reproduces `observed` could do so by chance, as one of `rivals` that were tried."""
    if observed.size > _MOST_CELLS or variant.reduction is Reduction.UNPOOL:
        return False
    if _is_only_rounded_or_rearranged(variant, case.meant):
        return False  # no other values were tried
    expected = None
    if case.shapes_agree and variant.output_shape == case.meant.output_shape:
        expected = case.expected
    return rivals * _chance_of_fit(variant, case.input_for(variant), observed, expected) > _MOST_LUCKY_FITS


def _is_only_rounded_or_rearranged(variant: Variant, meant: Variant) -> bool:
    rounds_only_input = variant.narrowing is not None and variant.narrow_result is None
    return not rounds_only_input and variant._replace(output_layout=OutputLayout.SAME, narrowing=None) == meant


def _chance_of_fit(variant: Variant, x: Array, observed: Array, expected: Array | None) -> float:
    """Return the chance that an unrelated variant comes as close to `observed` as this one.

    For one cell, that is the variant's miss as a share of the range over which other variants spread.
    `expected` is the output of the layer that was meant, if it has the same shape.
    """
    misses = _misses(variant, x, observed)
    spreads = _spreads(variant, x, observed, expected)
    chances = np.where(misses == 0, 0, np.fmin(misses / spreads, 1))
    if expected is not None:
        # A cell that the layer gives too says nothing for the variant.
        chances[are_same(observed, expected)] = 1
    # Nor does a value that is repeated, as in a batch of copies.
    chance_by_value: dict[float, float] = {}
    for value, chance in zip(observed.ravel().tolist(), chances.ravel().tolist(), strict=True):
        chance_by_value[value] = min(chance, chance_by_value.get(value, 1))
    return math.prod(chance_by_value.values())


def _misses(variant: Variant, x: Array, observed: Array) -> Array:
    """Return how far each cell is from the variant's result, before that is rounded to 16 bits."""
    if variant.sums and is_float(x.dtype):
        x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    result = evaluate(variant, x, variant.axes)
    misses = distance(observed, result)
    if variant.sums:  # even an equal sum is known only to its last place
        misses = np.fmax(misses, np.finfo(result.dtype).eps * abs(result))
    return np.where(np.isfinite(misses), misses, 0)


def _spreads(variant: Variant, x: Array, observed: Array, expected: Array | None) -> Array:
    """Estimate how far from each cell the results of other variants lie."""
    sizes = abs(observed.astype(np.float64))
    if expected is not None:
        errors = distance(observed, expected)
        return np.where(np.isfinite(errors), errors, sizes)
    if variant.reduction is Reduction.AVG and x.size:
        # The averages of long windows all lie close together.
        spread = (float(x.max()) - float(x.min())) / math.sqrt(max(variant.most_terms, 1))
        if 0 < spread < math.inf:
            return np.full(observed.shape, spread)
    return sizes
