"""Judge whether a variant gives the observed values, at as little cost as possible.

A variant is tried on a few single cells, then on small boxes around them, and only then on the whole tensor. If it
fails there, say at the cell (0, 2, 7, 0), that cell joins the few, so that variants like it fail early.
"""

import itertools
from collections.abc import Hashable
from dataclasses import replace
from enum import Enum, auto
from typing import TypeVar

import numpy as np

from poolserve.kernels.plan import Array, Reduction, Shape
from poolserve.porting.comparison import memory
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.closeness.differing import differing
from poolserve.porting.comparison.closeness.terms import RoughTerms, SumTerms
from poolserve.porting.comparison.search.boxes import Box, box_around
from poolserve.porting.comparison.variants.evaluation import evaluate, rounded
from poolserve.porting.comparison.variants.variant import OutputLayout, Variant

MOST_WHOLE_TRIALS = 12  # on the whole tensor
_BOX_SIDES = {1: 64, 2: 10, 3: 4}  # by the number of pooled axes

_Verdict = TypeVar("_Verdict")


class Outcome(Enum):
    REPRODUCES = auto()
    DIFFERS = auto()
    UNTRIED = auto()  # too many variants were tried on the whole tensor already


class Trials:
    """Judges the variants of one case, and remembers what it has learnt."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._telling_cells: list[Shape] = []  # at which a variant failed on the whole tensor
        self._whole_trials = 0
        self._outcomes: dict[Hashable, Outcome] = {}
        self._box_passes: dict[Hashable, bool] = {}
        self._last_layout: Hashable = None
        self._last_arranged: Array | None = None

    def judge(self, variant: Variant, most_whole_trials: int = MOST_WHOLE_TRIALS) -> Outcome:
        """Say whether a variant that gives the observed shape also gives every observed value."""
        key = _output_key(variant)
        if outcome := self._outcomes.get(key):
            return outcome
        outcome = self._try(variant, most_whole_trials)
        if outcome is not Outcome.UNTRIED:
            _remember(self._outcomes, key, outcome)
        return outcome

    def observed_for(self, variant: Variant) -> Array | None:
        """Return the observed values in a variant's output shape. That can be a copy, so the last one is kept."""
        layout = (variant.output_layout, variant.output_shape, variant.first_pooled)
        if layout != self._last_layout:
            self._last_layout = layout
            self._last_arranged = self._case.arranged_for(variant, self._case.observed)
        return self._last_arranged

    def wrong_cells(self, variant: Variant, observed: Array) -> Array:
        """Mark the cells of the whole output that a variant does not give. `observed` is in its output shape."""
        terms = SumTerms(variant, self._case.input_for(variant), variant.axes)
        wrong = differing(variant, observed, self._whole_output(variant), self._case.tolerance, terms)
        if wrong.any():
            first_wrong = np.unravel_index(wrong.argmax(), wrong.shape)
            self._telling_cells.append(tuple(map(int, first_wrong)))
        return wrong

    def _try(self, variant: Variant, most_whole_trials: int) -> Outcome:
        if 0 in variant.output_shape:
            return Outcome.DIFFERS
        observed = self.observed_for(variant)
        if observed is None or not self._passes_boxes(variant, observed):
            return Outcome.DIFFERS
        if self._whole_trials >= most_whole_trials:
            return Outcome.UNTRIED
        self._whole_trials += 1
        if self.wrong_cells(variant, observed).any():
            return Outcome.DIFFERS
        return Outcome.REPRODUCES

    def _whole_output(self, variant: Variant) -> Array:
        """Return a variant's output, and use the layer's own where that saves pooling again."""
        case = self._case
        in_own_layout = variant._replace(output_layout=OutputLayout.SAME)
        if in_own_layout == case.meant:
            return case.expected
        if variant.narrowing and not variant.sums and in_own_layout._replace(narrowing=None) == case.meant:
            return rounded(case.expected, variant.narrowing.dtype)  # rounding keeps the order, and so the maximum
        return evaluate(variant, case.input_for(variant), variant.axes)

    def _passes_boxes(self, variant: Variant, observed: Array) -> bool:
        if variant.reduction is Reduction.UNPOOL:
            return True  # any input cell may land in a box
        x = self._case.input_for(variant)
        shape = variant.output_shape
        middle = tuple(size // 2 for size in shape)
        first = (0,) * len(shape)
        last = tuple(size - 1 for size in shape)
        cells = (middle, *reversed(self._telling_cells), first, last)
        for side, cell in itertools.product((1, _BOX_SIDES[len(variant.windows)]), cells):
            # A telling cell may come from a variant with a larger output.
            box = box_around(tuple(map(min, cell, last)), side, variant)
            if not self._passes_box(variant, box, x[box.inputs], observed[box.outputs]):
                return False
        return True

    def _passes_box(self, variant: Variant, box: Box, x: Array, observed: Array) -> bool:
        """Say whether a variant gives one box. `x` and `observed` are the box's parts of them."""
        same_cells = (x.ctypes.data, x.shape, x.strides, hash(observed.tobytes()))
        key = (same_cells, box.axes, _arithmetic_key(variant, box))
        passes = self._box_passes.get(key)
        if passes is None:
            x = np.ascontiguousarray(x)
            expected = evaluate(variant, x, box.axes)
            terms = RoughTerms(variant, x, box.axes)
            passes = not differing(variant, observed, expected, self._case.tolerance, terms).any()
            _remember(self._box_passes, key, passes)
        return passes


def _output_key(variant: Variant) -> Hashable:
    """Return a key that variants share if they are bound to give the same output."""
    axes = variant.axes
    if not variant.fill and variant.reduction is not Reduction.AVG:
        # With no fill and no divisor, the padding at the end shows only in the number of windows.
        axes = tuple(replace(axis, pad_after=0) for axis in axes)
    return variant._replace(windows=()), axes


def _arithmetic_key(variant: Variant, box: Box) -> Hashable:
    """Return a key that variants share if they compute the same from a box's cells.

    It blanks the fields that do not matter, so that a new field of `Variant` counts without being named here.
    """
    divisor = variant.divisor
    fill = variant.fill
    fills_overhang = variant.fills_overhang
    if box.is_inside:
        # Most candidates differ only at the edges, and so share one trial of a box inside.
        fill = None
        fills_overhang = False
        if not isinstance(divisor, int):
            divisor = None
    return variant._replace(
        windows=(),
        input_shape=(),
        first_pooled=0,
        output_layout=OutputLayout.SAME,
        divisor=divisor,
        fill=fill,
        fills_overhang=fills_overhang,
    )


def _remember(verdicts: dict[Hashable, _Verdict], key: Hashable, verdict: _Verdict) -> None:
    """Store a verdict, and drop the oldest if the table is full."""
    if len(verdicts) >= memory.MOST_VERDICTS:
        del verdicts[next(iter(verdicts))]
    verdicts[key] = verdict
