"""How large the terms of a variant's sums are.

Where terms cancel, rounding follows them and not the result. The average of [1000, -1000] is 0, but it may be off by as
much as that of [1000, 1000].
"""

import math

import numpy as np

from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Array, Axis, Divisor, Reduction
from poolserve.porting.comparison.closeness.tolerance import USUAL_TERMS
from poolserve.porting.comparison.variants.evaluation import evaluate
from poolserve.porting.comparison.variants.variant import Variant
from poolserve.schemas.operator.geometry import Rounding, Sliding

_PATCHES = 8  # along each axis of a large window


class SumTerms:
    """The terms of the windows that `axes` lay over `x`. Each result is flat, and is pooled only when first needed."""

    def __init__(self, variant: Variant, x: Array, axes: tuple[Axis, ...]) -> None:
        self._variant = variant
        self._x = x
        self._axes = axes
        self._float_dtype = np.promote_types(x.dtype, np.float32)

    def magnitude(self, cells: slice) -> Array:
        """Return what these cells of the output would be if no terms cancelled."""
        return self._magnitude[cells]

    @cached_property
    def negated(self) -> Array:
        """Return the output for the negated input. An odd root of a negative sum is NaN, and this shows its size."""
        return self._pool(np.negative(self._x, dtype=self._float_dtype))

    @cached_property
    def _magnitude(self) -> Array:
        magnitude = self._pool(np.abs(self._x, dtype=self._float_dtype))
        np.abs(magnitude, out=magnitude)  # a divisor may be negative
        magnitude[~np.isfinite(magnitude)] = 0
        term_count = self._variant.most_terms
        if term_count <= USUAL_TERMS or self._variant.reduction is not Reduction.AVG:
            return magnitude
        # A long sum drifts only as far as its partial sums grow. In noise they stay small, and the bound for any
        # input would pass an output of zeros. So terms that cancel their neighbours count as in a usual window.
        of_patches = abs(self._pool(self._absolute_patch_means()))
        of_usual_window = magnitude * (USUAL_TERMS / term_count)
        reduced: Array = np.fmax(np.fmin(of_patches, magnitude), of_usual_window)
        return reduced

    def _pool(self, x: Array) -> Array:
        return evaluate(self._variant._replace(narrowing=None, nan_result=None), x, self._axes).ravel()

    def _absolute_patch_means(self) -> Array:
        """Return the absolute mean of a patch around each cell. It is near 0 in noise, and large in a flat region."""
        windows = []
        for axis in self._variant.axes:
            kernel = math.ceil(axis.most_taps / _PATCHES)
            windows.append(Sliding(kernel, stride=1, dilation=axis.dilation, rounding=Rounding.SAME_UPPER))
        smoothing = Variant(tuple(windows), self._x.shape, self._variant.first_pooled, Reduction.AVG, Divisor.REAL)
        means = evaluate(smoothing, self._x.astype(self._float_dtype, copy=False), smoothing.axes)
        return np.abs(means, out=means)


class RoughTerms(SumTerms):
    """The terms for a first trial on a few cells. One bound for all windows costs less than pooling again."""

    def magnitude(self, cells: slice) -> Array:
        variant = self._variant
        if variant.norm and variant.norm.power < 1:
            return super().magnitude(cells)
        sizes = np.abs(self._x, dtype=self._float_dtype)
        bound: Array = sizes.max(initial=0, where=np.isfinite(sizes))
        if variant.norm:
            bound = bound * variant.most_terms ** (1 / variant.norm.power)
        elif isinstance(variant.divisor, int):
            bound = bound * variant.most_terms
        return bound
