"""Find the changes of convention that reproduce an observed output.

A candidate is tried on a few cells, then on small boxes around them, and only then on everything. Each cell at
which one fails there joins those few, so that candidates like it fail early.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from poolserve.app.core.comparison import closeness, layouts
from poolserve.app.core.comparison.changes import ARITHMETIC, GEOMETRY, Change, Context, changes
from poolserve.app.core.comparison.variants import NARROW, LayerVariant, cropped, evaluate, rounded
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Axis, Reduction, Shape
from poolserve.schemas.comparison import Observation

Candidate = tuple[Change, ...]

_SIDES = {1: 64, 2: 10, 3: 4}  # of a box, by the number of pooled axes
MOST_CONFIRMED = 12


class Search:
    """`x` is C-ordered and in the layer's dtype. `result` is what the layer gives, in the shape of `meant`."""

    def __init__(
        self, meant: LayerVariant, x: Array, result: Array, observation: Observation, keeps_axes: bool
    ) -> None:
        self._meant, self._x, self._result, self._observation = meant, x, result, observation
        self._keeps_axes, self._cells, self._confirmations = keeps_axes, list[Shape](), 0
        self._verdicts: dict[object, bool] = {}
        self._box_verdicts: dict[object, bool] = {}
        self._arranged: tuple[object, Array] | None = None

    @cached_property
    def _context(self) -> Context:
        # NaN spreads through a minimum.
        is_finite = not is_float(self._x.dtype) or bool(np.isfinite(self._x.min(initial=0)))
        some = self._observation.values.flat[:256].astype(np.float64)
        narrow = [name for name in NARROW if np.array_equal(rounded(some, name), some, equal_nan=True)]
        return Context(self._observation.values.shape, self._x.dtype.name, is_finite, narrow)

    def fits(self, variant: LayerVariant) -> Shape | None:
        return layouts.fitting(variant, self._observation.values.shape, self._keeps_axes)

    def in_own_shape(self, variant: LayerVariant, observed: Array) -> Array:
        return layouts.arranged(variant, observed, self.fits(variant) or ())

    def single(self) -> Iterator[Candidate]:
        """Those of one change that give the observed shape."""
        for kind in (*GEOMETRY[::-1], *ARITHMETIC):
            yield from ((each,) for each in changes(kind, self._meant, self._context) if self.fits(each.variant))

    def double(self) -> Iterator[Candidate]:
        """Those with at most one change of the geometry come first."""
        kinds, context = (*GEOMETRY, *ARITHMETIC), self._context._replace(is_alone=False)
        for is_geometry in (False, True):
            for at, kind in enumerate(kinds):
                later = [each for each in kinds[at + 1 :] if (each in GEOMETRY) == is_geometry]
                for first in changes(kind, self._meant, context._replace(is_last=not is_geometry)) if later else ():
                    if is_geometry or self.fits(first.variant):
                        seconds = (each for other in later for each in changes(other, first.variant, context))
                        yield from ((first, each) for each in seconds if self.fits(each.variant))

    def reproduces(self, variant: LayerVariant) -> bool:
        # Without a divisor that counts it, padding at the end shows only in the number of windows.
        counts = variant.fill or variant.reduction is Reduction.AVG
        axes = variant.axes if counts else tuple(replace(axis, pad_after=0) for axis in variant.axes)
        if (key := (replace(variant, windows=()), axes)) not in self._verdicts:
            self._verdicts[key] = (
                all(variant.output_shape) and self._passes_boxes(variant) and self._passes_all(variant)
            )
        return self._verdicts[key]

    def _observed(self, variant: LayerVariant) -> Array:
        key = variant.written, variant.output_shape, variant.start
        if not self._arranged or self._arranged[0] != key:
            self._arranged = key, self.in_own_shape(variant, self._observation.values)
        return self._arranged[1]

    def _passes_boxes(self, variant: LayerVariant) -> bool:
        if variant.reduction is Reduction.UNPOOL:
            return True
        x, shape = self._x.reshape(variant.input_shape), variant.output_shape
        cells = ([size // 2 for size in shape], *self._cells[::-1], [0] * len(shape), [size - 1 for size in shape])
        for side, cell in itertools.product((1, _SIDES[len(variant.windows)]), cells):
            inside = tuple(min(at, size - 1) for at, size in zip(cell, shape, strict=True))
            inputs, outputs, axes = cropped(variant, inside, side)
            if not self._passes_box(variant, x[inputs], self._observed(variant)[outputs], axes):
                return False
        return True

    def _passes_box(self, variant: LayerVariant, part: Array, got: Array, axes: tuple[Axis, ...]) -> bool:
        """Most candidates differ only at the edges, and so share their verdict on a box inside."""
        is_inside = all(
            not axis.pad_before and (axis.out - 1) * axis.stride + axis.extent == axis.size for axis in axes
        )
        edges = is_inside or (variant.divisor, variant.fill, variant.fills_overhang)
        divisor = isinstance(variant.divisor, int) and variant.divisor
        arithmetic = variant.reduction, variant.norm, variant.negates, variant.narrow, variant.nan, variant.clamps
        key = part.ctypes.data, part.shape, part.strides, got.tobytes(), axes, edges, divisor, arithmetic
        if key not in self._box_verdicts:
            wanted = evaluate(variant, np.ascontiguousarray(part), axes)
            magnitude = closeness.largest_magnitude(variant, part)
            wrong = closeness.differing(variant, got, wanted, self._observation, part.dtype, magnitude)
            self._box_verdicts[key] = not wrong.any()
        return self._box_verdicts[key]

    def _passes_all(self, variant: LayerVariant) -> bool:
        self._confirmations += 1
        return self._confirmations <= MOST_CONFIRMED and not self.differing(variant).any()

    def differing(self, variant: LayerVariant) -> Array:
        x = self._x.reshape(variant.input_shape)
        if replace(variant, written=None, narrow=variant.narrow if variant.sums else None) == self._meant:
            wanted = rounded(self._result, variant.narrow[0]) if variant.narrow else self._result
        else:
            wanted = evaluate(variant, x, variant.axes)
        magnitude = closeness.magnitude_of(variant, x, variant.axes)
        wrong = closeness.differing(variant, self._observed(variant), wanted, self._observation, x.dtype, magnitude)
        if wrong.any():
            self._cells.append(tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape))))
        return wrong
