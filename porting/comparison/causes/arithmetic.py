"""Mistakes in what is computed from the cells of a window."""

import math
from collections.abc import Iterator
from dataclasses import replace

from poolserve.kernels.dtypes import DType, name_of
from poolserve.kernels.plan import Divisor, Norm, Reduction
from poolserve.porting.comparison.causes.cause import Aspect, Cause, Change, Clues, register
from poolserve.porting.comparison.closeness.tolerance import FLOAT32, FLOAT64
from poolserve.porting.comparison.variants.variant import (
    NARROW_DTYPES,
    NanInput,
    Narrowing,
    Stage,
    Variant,
    kernel_cells,
)
from poolserve.schemas.messages.comparison import CauseKind

_MOST_NARROWLY_SUMMED = 4096  # cells of a window, as each takes a call of NumPy


@register
class WrongReduction(Cause):
    """The maximum of [3, 4] is 4, but the other side gave the minimum 3, the average 3.5 or the 2-norm 5."""

    kind = CauseKind.REDUCTION
    aspect = Aspect.ARITHMETIC
    reports_every_fit = True
    is_refined_by_next = True  # such as by the divisor of the average that it takes

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        maximum = variant._replace(reduction=Reduction.MAX, norm=None, takes_minimum=False)
        yield Change(self, "it takes the maximum", maximum)
        yield Change(self, "it takes the minimum", maximum._replace(takes_minimum=True))

        if variant.reduction is not Reduction.AVG:
            for divisor in (Divisor.PADDED, Divisor.REAL):
                yield Change(self, "it takes the average", maximum._replace(reduction=Reduction.AVG, divisor=divisor))

        if variant.norm:
            yield from self._other_norms(variant, variant.norm)
        else:
            for power in (1.0, 2.0):
                yield self._with_norm(variant, Norm(power, absolute=True, rescale=False))

    def advice(self, meant: Variant, dtype: DType) -> str:
        nouns = {
            Reduction.MAX: "maximum",
            Reduction.AVG: "average",
            Reduction.LP: "norm",
            Reduction.UNPOOL: "unpooling",
        }
        return f"take the {nouns[meant.reduction]}"

    def _other_norms(self, variant: Variant, norm: Norm) -> Iterator[Change]:
        message = "the norm takes no absolute values" if norm.absolute else "the norm takes the absolute values"
        yield Change(self, message, variant._replace(norm=replace(norm, absolute=not norm.absolute)))
        for power in (1.0, 2.0, 3.0):
            yield self._with_norm(variant, replace(norm, power=power))

    def _with_norm(self, variant: Variant, norm: Norm) -> Change:
        return Change(self, f"it takes the {norm.power:g}-norm", variant._replace(reduction=Reduction.LP, norm=norm))


@register
class WrongDivisor(Cause):
    """The average of [padding, 3, 6] is 3 if the padding counts, and 4.5 if it does not."""

    kind = CauseKind.DIVISOR
    aspect = Aspect.ARITHMETIC
    is_parameter = True
    reports_every_fit = True

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        if variant.reduction is Reduction.AVG:
            yield Change(self, "padding is left out of the divisor", variant._replace(divisor=Divisor.REAL))
            yield Change(self, "padding counts in the divisor", variant._replace(divisor=Divisor.PADDED))
            if not variant.has_uneven_windows:
                message = "every sum is divided by the whole kernel, even where a window hangs over the edge"
                yield Change(self, message, variant._replace(divisor=None))
            yield Change(self, "the sums are not divided", variant._replace(divisor=1))
        elif variant.norm and math.isfinite(variant.norm.power) and variant.sliding_windows:
            norm = replace(variant.norm, rescale=not variant.norm.rescale)
            verb = "is" if norm.rescale else "is not"
            yield Change(self, f"a clipped window {verb} scaled up to a whole one", variant._replace(norm=norm))

    def advice(self, meant: Variant, dtype: DType) -> str:
        if meant.divisor is Divisor.REAL:
            return "divide by the number of input cells in each window"
        if meant.divisor is Divisor.PADDED:
            return "divide by the cells and the padding"
        return f"divide by {meant.divisor}"


@register
class WrongNonFinite(Cause):
    """NaN or -inf is lost. The maximum of [NaN, -2] is NaN, but the other side gave -2 or 0."""

    kind = CauseKind.NAN
    aspect = Aspect.ARITHMETIC

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        if variant.reduction is Reduction.MAX:
            yield from self._of_maximum(variant, clues)
        if clues.input_has_nan:
            yield Change(self, "NaN counts as 0", variant._replace(nan_input=NanInput.ZERO))
        if clues.input_has_nan and variant.reduction is Reduction.AVG:
            uncounted = variant._replace(nan_input=NanInput.UNCOUNTED)
            yield Change(self, "NaN is left out of the sum and the divisor", uncounted)
        if clues.input_has_nan or clues.norm_gives_nan:
            yield Change(self, "a result of NaN becomes -inf", variant._replace(nan_result=-math.inf))
            yield Change(self, "a result of NaN becomes 0", variant._replace(nan_result=0.0))

    def advice(self, meant: Variant, dtype: DType) -> str:
        return "let NaN and -inf through, or keep them out of the input"

    def _of_maximum(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        if clues.input_has_nan:
            yield Change(self, "NaN is dropped", variant._replace(nan_input=NanInput.DROPPED))
        if clues.input_has_negative_infinity:
            yield Change(self, "-inf becomes the lowest finite value", variant._replace(clamps_infinity=True))
        if clues.input_has_nan:
            both = variant._replace(nan_input=NanInput.DROPPED, clamps_infinity=True)
            if clues.input_has_negative_infinity:
                yield Change(self, "NaN is dropped, and -inf becomes the lowest finite value", both)
            else:
                yield Change(self, "NaN counts as the lowest finite value", both)


@register
class WrongPrecision(Cause):
    """Some step is rounded to a narrower dtype. In float16, a maximum of 0.1 comes out as 0.099976."""

    kind = CauseKind.PRECISION
    aspect = Aspect.ARITHMETIC
    applies_to_unpooling = True

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        words = {
            Stage.INPUT_AND_OUTPUT: "it is computed in",
            Stage.OUTPUT: "the output is rounded to",
            Stage.INPUT: "the input is rounded to",
            Stage.PARTIAL_SUMS: "each partial sum is rounded to",
        }
        for dtype in NARROW_DTYPES:
            for stage in _stages_to_try(variant, dtype, clues):
                if stage is Stage.INPUT or dtype in clues.dtypes_holding_observed:
                    message = f"{words[stage]} {name_of(dtype)}"
                    yield Change(self, message, variant._replace(narrowing=Narrowing(dtype, stage)))

    def advice(self, meant: Variant, dtype: DType) -> str:
        return f"compute in {dtype.name}, and sum in at least float32"


def _stages_to_try(variant: Variant, narrow: DType, clues: Clues) -> Iterator[Stage]:
    """Yield the stages at which rounding to `narrow` can make a difference."""
    if narrow == FLOAT32 and clues.input_dtype != FLOAT64:
        return
    if narrow != clues.input_dtype:
        yield Stage.INPUT_AND_OUTPUT
        if variant.sums:  # a maximum is the same whether it is rounded before or after
            yield Stage.OUTPUT
            yield Stage.INPUT
    if narrow != FLOAT32 and _can_sum_narrowly(variant):
        yield Stage.PARTIAL_SUMS


def _can_sum_narrowly(variant: Variant) -> bool:
    if variant.reduction is not Reduction.AVG or variant.nan_input is not NanInput.KEPT or variant.has_uneven_windows:
        return False
    return 2 < kernel_cells(variant.axes) <= _MOST_NARROWLY_SUMMED  # the sum of two cells is rounded only once
