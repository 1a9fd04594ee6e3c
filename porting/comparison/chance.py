"""Whether a variant fits a small output by luck. Among hundreds of variants, one often comes close to a few cells."""

import math

import numpy as np

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Reduction
from poolserve.porting.comparison.closeness import are_same, distance
from poolserve.porting.comparison.variants import LayerVariant, evaluate

MOST_CELLS = 256  # a larger output is taken as evidence enough
MOST_LUCKY_FITS = 0.01  # that may be expected among the candidates that were tried


def of_fit(variant: LayerVariant, x: Array, got: Array, own: Array | None) -> float:
    """Return the chance that an unrelated variant comes as close to `got` as this one, which reproduces it.

    For one cell, that is the variant's miss as a share of the range over which other variants spread.
    `own` is the output of the layer that was meant, if it has the same shape.
    """
    misses = _misses(variant, x, got)
    spreads = _spreads(variant, x, got, own)
    shares = np.where(misses == 0, 0, np.fmin(misses / spreads, 1))
    if own is not None:
        # A cell that the layer gives too says nothing for the variant.
        shares[are_same(got, own)] = 1
    # Nor does a value that is repeated, as in a batch of copies.
    least: dict[object, float] = {}
    for value, share in zip(got.ravel().tolist(), shares.ravel().tolist(), strict=True):
        least[value] = min(share, least.get(value, 1))
    return math.prod(least.values())


def _misses(variant: LayerVariant, x: Array, got: Array) -> Array:
    """Return how far each cell is from the variant's result, before that is rounded to 16 bits."""
    if variant.sums and is_float(x.dtype):
        x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    wanted = evaluate(variant, x, variant.axes)
    misses = distance(got, wanted)
    if variant.sums:  # even an equal sum is known only to its last place
        misses = np.fmax(misses, np.finfo(wanted.dtype).eps * abs(wanted))
    return np.where(np.isfinite(misses), misses, 0)


def _spreads(variant: LayerVariant, x: Array, got: Array, own: Array | None) -> Array:
    """Estimate how far from each cell the results of other variants lie."""
    sizes = abs(got.astype(np.float64))
    if own is not None:
        errors = distance(got, own)
        return np.where(np.isfinite(errors), errors, sizes)
    if variant.reduction is Reduction.AVG and x.size:
        # The averages of long windows all lie close together.
        spread = (float(x.max()) - float(x.min())) / math.sqrt(max(variant.taps, 1))
        if 0 < spread < math.inf:
            return np.full(got.shape, spread)
    return sizes
