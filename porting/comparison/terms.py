"""How large the terms of a variant's sums are. Where they cancel, rounding follows them and not the result."""

import math

import numpy as np

from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Array, Axis, Divisor, Reduction
from poolserve.porting.comparison.tolerance import USUAL_TAPS
from poolserve.porting.comparison.variants import LayerVariant, evaluate
from poolserve.schemas.operator.geometry import Rounding, Sliding

_PATCHES = 8  # along each axis of a large window


class SumTerms:
    """Those of the windows that `axes` lay over `x`. Nothing is pooled until it is asked for, and all is flat."""

    def __init__(self, variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> None:
        self._variant = variant
        self._x = x
        self._axes = axes

    def magnitude(self, cells: slice) -> Array:
        """Return what these cells of the output would be if no terms cancelled."""
        return self._magnitude[cells]

    @cached_property
    def negated(self) -> Array:
        """The output for the negated input. An odd root of a negative sum is NaN, and this shows its size."""
        return self._pooled(np.negative(self._x, dtype=self._float_dtype))

    @cached_property
    def _magnitude(self) -> Array:
        magnitude = self._pooled(np.abs(self._x, dtype=self._float_dtype))
        np.abs(magnitude, out=magnitude)  # a divisor may be negative
        magnitude[~np.isfinite(magnitude)] = 0
        taps = self._variant.taps
        if taps <= USUAL_TAPS or self._variant.reduction is not Reduction.AVG:
            return magnitude
        # A long sum drifts only as far as its partial sums grow. In noise they stay small, and the bound for any
        # input would pass an output of zeros. So terms that cancel their neighbours count as in a usual window.
        coherent = abs(self._pooled(self._patch_sizes()))
        return np.fmax(np.fmin(coherent, magnitude), magnitude * (USUAL_TAPS / taps))  # type: ignore[no-any-return]

    @property
    def _float_dtype(self) -> np.dtype[np.floating]:
        return np.promote_types(self._x.dtype, np.float32)

    def _pooled(self, x: Array) -> Array:
        return evaluate(self._variant.changed(narrow=None, nan_result=None), x, self._axes).ravel()

    def _patch_sizes(self) -> Array:
        """Return the absolute mean of a patch around each cell."""
        windows = tuple(
            Sliding(math.ceil(axis.most_taps / _PATCHES), 1, axis.dilation, rounding=Rounding.SAME_UPPER)
            for axis in self._variant.axes
        )
        smoothing = LayerVariant(windows, self._x.shape, self._variant.start, Reduction.AVG, Divisor.REAL)
        means = evaluate(smoothing, self._x.astype(self._float_dtype, copy=False), smoothing.axes)
        return np.abs(means, out=means)


class RoughTerms(SumTerms):
    """For a first trial on a few cells. One bound for all windows costs less than pooling again."""

    def magnitude(self, cells: slice) -> Array:
        variant = self._variant
        if variant.norm and variant.norm.power < 1:
            return super().magnitude(cells)
        sizes = np.abs(self._x, dtype=self._float_dtype)
        largest: Array = sizes.max(initial=0, where=np.isfinite(sizes))
        if variant.norm:
            return largest * variant.taps ** (1 / variant.norm.power)  # type: ignore[no-any-return]
        if isinstance(variant.divisor, int):
            return largest * variant.taps
        return largest
