"""The changes and the pairs of changes that give the observed shape, in the order in which they are tried."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Reduction
from poolserve.porting.comparison import memory
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.causes import CAUSES
from poolserve.porting.comparison.causes.cause import Aspect, Candidate, Cause, Change, Clues
from poolserve.porting.comparison.closeness.exact import are_same
from poolserve.porting.comparison.variants.evaluation import rounded
from poolserve.porting.comparison.variants.variant import NARROW_DTYPES, Variant
from poolserve.schemas.operator.geometry import Sliding

_GEOMETRY = [cause for cause in CAUSES if cause.aspect is Aspect.GEOMETRY]
_ARITHMETIC = [cause for cause in CAUSES if cause.aspect is Aspect.ARITHMETIC]
_SAMPLED_CELLS = 256  # enough to rule out that the observed values were rounded to a narrow dtype

_Fields = TypeVar("_Fields", Variant, Sliding)


def gather_clues(case: Case) -> Clues:
    """Look at the tensors once, so that no cause proposes a change that cannot show in them."""
    has_nan = False
    has_negative_infinity = False
    if is_float(case.x.dtype):
        lowest = case.x.min(initial=0)  # one pass usually answers both
        has_nan = bool(np.isnan(lowest))
        has_negative_infinity = bool(lowest == -np.inf)
    if has_nan:  # it spreads through a minimum, and so hides any -inf
        has_negative_infinity = bool((case.x == -np.inf).any())
    sample = case.observed.flat[:_SAMPLED_CELLS]
    plane_cells = math.prod(case.x.shape[case.meant.first_pooled :])
    return Clues(
        observed_shape=case.observed.shape,
        input_dtype=case.x.dtype,
        input_has_nan=has_nan,
        input_has_negative_infinity=has_negative_infinity,
        norm_gives_nan=case.meant.reduction is Reduction.LP and bool(np.isnan(case.expected).any()),
        dtypes_holding_observed=[dtype for dtype in NARROW_DTYPES if are_same(sample, rounded(sample, dtype)).all()],
        most_filled_cells=memory.most_filled_cells(case.x.size, plane_cells),
    )


def singles(case: Case, clues: Clues) -> Iterator[Candidate]:
    """Yield the candidates of one change.

    The geometry's causes go in reverse, from the rounding to the layout, so the smallest change is reported first.
    """
    for cause in (*reversed(_GEOMETRY), *_ARITHMETIC):
        for change in _distinct_changes(cause, case.meant, clues):
            if case.fits_shape(change.variant):
                yield (change,)


def pairs(case: Case, clues: Clues) -> Iterator[Candidate]:
    """Yield the candidates of two changes, such as a size that is rounded up and then an output in float16."""
    clues = clues._replace(is_alone=False)

    # These are few: the arithmetic cannot mend a shape, so the first change must already give the observed one.
    for cause in (*_GEOMETRY, *_ARITHMETIC):
        later_causes = _following(cause, _ARITHMETIC)
        for first in _distinct_changes(cause, case.meant, clues):
            if later_causes and case.fits_shape(first.variant):
                yield from _completed(first, later_causes, case, clues)

    # Of two changes of the geometry, the first may give any shape.
    for cause in _GEOMETRY:
        later_causes = _following(cause, _GEOMETRY)
        for first in _distinct_changes(cause, case.meant, clues._replace(settles_shape=False)):
            yield from _completed(first, later_causes, case, clues)


def halves(candidate: Candidate, case: Case) -> list[Change]:
    """Return each change of a pair that, made alone, also gives the observed shape."""
    if len(candidate) != 2:
        return []
    first, second = candidate
    changes = (first, _without_first(first, second, case.meant))
    return [change for change in changes if change and case.fits_shape(change.variant)]


def _distinct_changes(cause: Cause, variant: Variant, clues: Clues) -> Iterator[Change]:
    if variant.reduction is Reduction.UNPOOL and not cause.applies_to_unpooling:
        return
    seen = {variant}
    for change in cause.changes(variant, clues):
        if change.variant not in seen:
            seen.add(change.variant)
            yield change


def _following(cause: Cause, causes: list[Cause]) -> list[Cause]:
    """Return those of `causes` that come after a cause, so that each two are paired in one order only."""
    return [later for later in causes if CAUSES.index(later) > CAUSES.index(cause)]


def _completed(first: Change, causes: Sequence[Cause], case: Case, clues: Clues) -> Iterator[Candidate]:
    """Yield the pairs that start with one change and give the observed shape."""
    for cause in causes:
        for second in _distinct_changes(cause, first.variant, clues):
            if case.fits_shape(second.variant):
                yield first, second


def _without_first(first: Change, second: Change, meant: Variant) -> Change | None:
    """Return the second change of a pair as if it were the only one, or None if it needs the first to make sense.

    If the kernel went from 3 to 5 and then the stride from 1 to 2, the result has the kernel 3 and the stride 2.
    """
    if first.cause.is_refined_by_next:
        return None
    before = first.variant
    after = second.variant
    alone = _same_change(before, after, meant)
    if after.windows != before.windows and not second.cause.replaces_windows:
        if not meant.sliding_windows:
            return None
        windows = map(_same_change, before.sliding_windows, after.sliding_windows, meant.sliding_windows)
        alone = alone._replace(windows=tuple(windows))
    return second._replace(variant=alone)


def _same_change(before: _Fields, after: _Fields, base: _Fields) -> _Fields:
    """Return `base` with those fields of `after` that differ from `before`."""
    values = []
    for old, new, own in zip(before, after, base, strict=True):
        values.append(own if new == old else new)
    return type(base)._make(values)
