"""Find the changes of convention that reproduce an observed output.

A candidate is tried on a few cells, then on small boxes around them, and only then on everything. Each cell at
which one fails there joins those few, so that candidates like it fail early.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import TypeVar

import numpy as np

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Array, Axis, Reduction, Shape
from poolserve.porting.comparison import chance, closeness, layouts, memory
from poolserve.porting.comparison.changes import ARITHMETIC, GEOMETRY, Change, Context, changes
from poolserve.porting.comparison.terms import RoughTerms, SumTerms
from poolserve.porting.comparison.tolerance import Tolerance
from poolserve.porting.comparison.variants import NARROW, LayerVariant, cropped, evaluate, rounded

Candidate = tuple[Change, ...]
T = TypeVar("T")

_SIDES = {1: 64, 2: 10, 3: 4}  # of a box, by the number of pooled axes
MOST_CONFIRMED = 12  # trials on the whole tensor


class TrialOutcome(Enum):
    REPRODUCES = auto()
    DIFFERS = auto()
    UNTRIED = auto()  # too many were tried on the whole tensor already


class Search:
    """`x` is C-ordered and in the layer's dtype. `result` is what the layer gives, in the shape of `meant`."""

    def __init__(
        self, meant: LayerVariant, x: Array, result: Array, observed: Array, tolerance: Tolerance, keeps_axes: bool
    ) -> None:
        self._meant = meant
        self._x = x
        self._result = result
        self._values = observed
        self._tolerance = tolerance
        self._keeps_axes = keeps_axes
        self._cells: list[Shape] = []
        self._confirmations = 0
        self._verdicts: dict[object, TrialOutcome] = {}
        self._box_verdicts: dict[object, bool] = {}
        self._arranged: tuple[object, Array | None] | None = None

    @cached_property
    def _context(self) -> Context:
        some = self._values.flat[:256]
        narrow = [name for name in NARROW if closeness.representable(some, name).all()]
        has_nan = has_negative_infinity = gives_nan = False
        if is_float(self._x.dtype):
            lowest = self._x.min(initial=0)  # NaN spreads through a minimum
            has_nan = bool(np.isnan(lowest))
            has_negative_infinity = bool((self._x == -np.inf).any() if has_nan else lowest == -np.inf)
            gives_nan = self._meant.reduction is Reduction.LP and bool(np.isnan(self._result).any())
        return Context(
            observed_shape=self._values.shape,
            dtype=self._x.dtype.name,
            has_nan=has_nan,
            has_negative_infinity=has_negative_infinity,
            gives_nan=gives_nan,
            narrow_outputs=narrow,
            most_padded_cells=memory.most_padded_cells(self._x.size, math.prod(self._x.shape[self._meant.start :])),
        )

    def fits(self, variant: LayerVariant) -> Shape | None:
        return layouts.fitting(variant, self._values.shape, self._keeps_axes)

    def in_own_shape(self, variant: LayerVariant, observed: Array) -> Array | None:
        """Arrange observed values or indices as the variant's output. Return None if some cells are left over."""
        label = self.fits(variant) or ()
        if layouts.has_stray_cells(variant, observed, label):
            return None
        return layouts.arranged(variant, observed, label)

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

    def judge(self, variant: LayerVariant, most_confirmed: int = MOST_CONFIRMED) -> TrialOutcome:
        """Say whether a variant that fits the observed shape gives every observed value."""
        # Without a divisor that counts it, padding at the end shows only in the number of windows.
        counts = variant.fill or variant.reduction is Reduction.AVG
        axes = variant.axes if counts else tuple(replace(axis, pad_after=0) for axis in variant.axes)
        key = variant.changed(windows=()), axes
        if verdict := self._verdicts.get(key):
            return verdict
        verdict = TrialOutcome.DIFFERS
        got = self._observed(variant) if all(variant.output_shape) else None
        if got is not None and self._passes_boxes(variant, got):
            if self._confirmations >= most_confirmed:
                return TrialOutcome.UNTRIED
            self._confirmations += 1
            if not self.differing(variant, got).any():
                verdict = TrialOutcome.REPRODUCES
        _remember(self._verdicts, key, verdict)
        return verdict

    def may_be_luck(self, variant: LayerVariant, tried: int) -> bool:
        """Say whether a variant that reproduces the output could do so by chance, as one of `tried` like it."""
        got = self._observed(variant)
        if got is None or got.size > chance.MOST_CELLS or variant.reduction is Reduction.UNPOOL:
            return False
        is_own_result = variant.changed(written=None, narrow=None) == self._meant
        if is_own_result and (variant.narrow_result or not variant.narrow):
            return False  # it is only rounded or laid out otherwise, so no other values were tried
        own = None
        if self.fits(self._meant) is not None and variant.output_shape == self._meant.output_shape:
            own = self._result
        x = self._x.reshape(variant.input_shape)
        return tried * chance.of_fit(variant, x, got, own) > chance.MOST_LUCKY_FITS

    def _observed(self, variant: LayerVariant) -> Array | None:
        key = variant.written, variant.output_shape, variant.start
        if not self._arranged or self._arranged[0] != key:
            self._arranged = key, self.in_own_shape(variant, self._values)
        return self._arranged[1]

    def _passes_boxes(self, variant: LayerVariant, got: Array) -> bool:
        if variant.reduction is Reduction.UNPOOL:
            return True
        x, shape = self._x.reshape(variant.input_shape), variant.output_shape
        cells = ([size // 2 for size in shape], *self._cells[::-1], [0] * len(shape), [size - 1 for size in shape])
        for side, cell in itertools.product((1, _SIDES[len(variant.windows)]), cells):
            inside = tuple(min(at, size - 1) for at, size in zip(cell, shape, strict=True))
            inputs, outputs, axes = cropped(variant, inside, side)
            if not self._passes_box(variant, x[inputs], got[outputs], axes):
                return False
        return True

    def _passes_box(self, variant: LayerVariant, part: Array, got: Array, axes: tuple[Axis, ...]) -> bool:
        """Most candidates differ only at the edges, and so share their verdict on a box inside."""
        is_inside = all(
            not axis.pad_before and (axis.out - 1) * axis.stride + axis.extent == axis.size for axis in axes
        )
        edges = is_inside or (variant.divisor, variant.fill, variant.fills_overhang)
        divisor = isinstance(variant.divisor, int) and variant.divisor
        arithmetic = variant.reduction, variant.norm, variant.negates, variant.narrow
        non_finites = variant.nan, variant.nan_result, variant.clamps
        cells = part.ctypes.data, part.shape, part.strides, hash(got.tobytes())
        key = cells, axes, edges, divisor, arithmetic, non_finites
        passes = self._box_verdicts.get(key)
        if passes is None:
            part = np.ascontiguousarray(part)
            wanted = evaluate(variant, part, axes)
            wrong = closeness.differing(variant, got, wanted, self._tolerance, RoughTerms(variant, part, axes))
            passes = not wrong.any()
            _remember(self._box_verdicts, key, passes)
        return passes

    def differing(self, variant: LayerVariant, got: Array) -> Array:
        """Mark the cells that the variant does not give. `got` is the observed output in the variant's shape."""
        x = self._x.reshape(variant.input_shape)
        if variant.changed(written=None, narrow=variant.narrow if variant.sums else None) == self._meant:
            wanted = rounded(self._result, variant.narrow[0]) if variant.narrow else self._result
        else:
            wanted = evaluate(variant, x, variant.axes)
        wrong = closeness.differing(variant, got, wanted, self._tolerance, SumTerms(variant, x, variant.axes))
        if wrong.any():
            self._cells.append(tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape))))
        return wrong


def _remember(verdicts: dict[object, T], key: object, verdict: T) -> None:
    if len(verdicts) >= memory.MOST_VERDICTS:
        del verdicts[next(iter(verdicts))]
    verdicts[key] = verdict
