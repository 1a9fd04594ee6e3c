"""One spelling for calls that compute the same at every size, so that they can be compared with `==`.

For example, a kernel of 3 with stride 2 under ceil is the same as under floor with one more cell of padding at the end.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from poolserve.kernels.plan import Axis, Divisor, Plan, Reduction
from poolserve.schemas.operator.geometry import SAME, Adaptive, Rounding, Sliding, Windows
from poolserve.schemas.operator.inputs import Input

IDENTITY = Sliding()  # each cell is a window of its own


class CountedPadding(NamedTuple):
    """The cells of padding that an average counts along with a window's real cells."""

    before: int = 0
    after: int = 0


# One axis's factor of an average's divisor: a number if all windows have the same, and otherwise which cells count.
Weight = int | CountedPadding


class Division(NamedTuple):
    """What becomes of a window's sum."""

    divisor: Divisor | None  # the taps by whose count it is divided, if any
    factor: Fraction = Fraction(1)  # what it is then multiplied by


class Meaning(NamedTuple):
    """What a call computes at every size, apart from its reduction."""

    windows: tuple[Windows, ...]
    weights: tuple[Weight, ...]  # empty unless sums are divided by a count
    factor: Fraction
    channels_last: bool
    has_indices: bool


def meaning_of(x: Input, plan: Plan) -> Meaning:
    """Return a value that is equal for two calls of one reduction if they compute the same at every size."""
    divisor, factor = division_of(x, plan)
    weights = []
    if divisor:
        for window, axis in zip(x.windows, x.axes, strict=True):
            canonical = canonical_windows(window)
            weights.append(weight_of(canonical, declared_after(window, axis), divisor))
    windows = tuple(map(canonical_windows, x.windows))
    return Meaning(windows, tuple(weights), factor, plan.channels_last, plan.indexing is not None)


def division_of(x: Input, plan: Plan) -> Division:
    """Return what a call does with each sum. With `divisor_override=5`, that is no count and a factor of 1/5."""
    if plan.norm and plan.norm.rescale:
        taps = math.prod(axis.kernel for axis in x.axes)
        return Division(Divisor.REAL, Fraction(taps))
    if plan.reduction is not Reduction.AVG:
        return Division(None)
    if isinstance(x.windows[0], Adaptive):
        return Division(Divisor.REAL)
    if isinstance(plan.divisor, Divisor):
        return Division(plan.divisor)
    return Division(None, Fraction(1, plan.divisor))


def canonical_windows(window: Windows) -> Windows:
    """Return windows that are the same at every size, and that slide and round down wherever such will do."""
    if isinstance(window, Sliding):
        return _rounded_down(window)
    if window == Adaptive(None):
        return IDENTITY
    return window


def _rounded_down(window: Sliding) -> Sliding:
    """Spell rounding as padding. SAME stays as it is if its padding at the start depends on the size.

    With a kernel of 3, SAME is a pad of (1, 1) at stride 1. At stride 2 it starts with 0 or 1, and so stays.
    """
    kernel, stride, dilation, before, after, rounding = window
    if kernel == 1:
        dilation = 1
    most_padding = window.extent - 1
    if rounding in SAME:
        least_padding = max(window.extent - stride, 0)
        before = _share_before(most_padding, rounding)
        if before != _share_before(least_padding, rounding):
            return Sliding(kernel, stride, dilation, rounding=rounding)
        after = most_padding - before
    elif rounding is Rounding.CEIL:
        # Rounding up is like `stride - 1` more cells of padding: for kernel 3 and stride 2, a pad of 0 becomes 1.
        rounded_up = after + stride - 1
        # But a last window that starts past the input is dropped: for kernel 1 and stride 2, it stays 0.
        starting_on_input = min(rounded_up, most_padding)
        after = max(starting_on_input, after - 1)  # never more than one window is dropped
    elif rounding is Rounding.CEIL_KEEP:
        after += stride - 1
    return Sliding(kernel, stride, dilation, before, after)


def _share_before(padding: int, rounding: Rounding) -> int:
    """Return how much of SAME's padding goes at the start."""
    if rounding is Rounding.SAME_LOWER:
        return (padding + 1) // 2
    return padding // 2


def declared_after(window: Windows, axis: Axis) -> int:
    """Return how far past the input the call's own padding can reach. What ceil adds beyond that is never counted."""
    if isinstance(window, Sliding) and window.rounding in SAME:
        return window.extent - 1
    return axis.pad_after


def weight_of(canonical: Windows, most_after: int, divisor: Divisor) -> Weight:
    """Return an axis's factor of an average's divisor. Padding counts up to `most_after` cells past the input.

    A kernel of 3 with a pad of (1, 1) has the weight 3 if padding counts. If not, its windows count 2 or 3 cells.
    """
    if not isinstance(canonical, Sliding):
        return CountedPadding()
    if canonical.rounding in SAME:
        return canonical.kernel if divisor is Divisor.PADDED else CountedPadding()
    counted = CountedPadding()
    if divisor is Divisor.PADDED:
        counted = CountedPadding(canonical.before, min(most_after, canonical.after))
    if counted == (canonical.before, canonical.after):
        return canonical.kernel
    return counted
