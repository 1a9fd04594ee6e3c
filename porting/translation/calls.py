"""Find one call of a target that does some work. Each guess is reviewed as a user's call would be, and compared."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from poolserve.core.lines import Assignment, Dim, Line, division, shapes
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.porting.translation.layouts import Layout, layouts
from poolserve.schemas.messages.steps import OperatorStep, Step
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import SAME, Adaptive, Rounding, Sliding, empty_window
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review


class Goal(NamedTuple):
    """What a route may use."""

    operators: tuple[type[Operator], ...]
    dtype: str
    must_export: bool = False


class Route(NamedTuple):
    steps: tuple[Step, ...] = ()
    factor: Fraction = Fraction(1)  # that the sums have yet to be multiplied by
    calls: tuple[Review, ...] = ()

    def then(self, other: "Route") -> "Route":
        return Route(self.steps + other.steps, self.factor * other.factor, self.calls + other.calls)


def spelled(operator: type[Operator], spec: WindowSpec) -> Json:
    """In the operator's own order, and without defaults."""
    params, defaults = operator.spell(spec), operator.defaults()
    given = [name for name in operator.parameters() if name in params]
    return {
        name: params[name]
        for name in given
        if name in operator.always_spelled or params[name] != defaults.get(name, ...)
    }


def reviews(operator: type[Operator], params: Json, dims: tuple[Dim, ...], dtype: str) -> Iterator[Review]:
    """At the given shape, and then at the others at which the call must be legal."""
    for number, (*others, width) in enumerate(shapes(dims)):
        width = min(width, operator.widest) if number and operator.widest else width
        yield Review(operator, params, (*others, width), dtype, advice=True)


def through(layout: Layout, review: Review, params: Json, factor: Fraction = Fraction(1)) -> Route:
    step = OperatorStep(operator=review.operator.name, params=params)
    return Route((*layout.before, step, *layout.after), factor, (review,))


def direct(goal: Goal, work: Assignment, wanted_factor: Fraction = Fraction(1)) -> Route | None:
    """One call. Of those with the right windows, the first that leaves no scaling to do, or else the first."""
    first = None
    for route in _calls(goal, work, wanted_factor):
        if route.factor * wanted_factor == 1:
            return route
        if first and route.calls[0].x.shape != first.calls[0].x.shape:
            break
        first = first or route
    return first


def _calls(goal: Goal, work: Assignment, wanted_factor: Fraction) -> Iterator[Route]:
    is_adaptive = any(isinstance(line.window, Adaptive) for line in work.lines.values())
    for operator in sorted(goal.operators, key=lambda operator: (None in operator.roundings) != is_adaptive):
        if work.reduction not in operator.reductions or goal.dtype not in operator.dtypes:
            continue
        if work.indexing and "return_indices" not in operator.parameters():
            continue
        for layout in layouts(work.dims, operator):
            if layout.keeps_planes or not work.indexing:
                for params in _guesses(operator, work, layout, wanted_factor):
                    if route := _checked(operator, params, goal, work, layout):
                        yield route


def _guesses(operator: type[Operator], work: Assignment, layout: Layout, wanted_factor: Fraction) -> Iterator[Json]:
    lines, seen = layout.lines, []
    own = [getattr(line.window, "rounding", None) for line in lines if not line.is_idle] or [Rounding.FLOOR]
    # The source's own rounding is kept where the target has it. For explicit pads, the target's order decides.
    is_kept = own[0] is not Rounding.FLOOR or not any(line.axis.pad_before or line.axis.pad_after for line in lines)
    for rounding in sorted(operator.roundings, key=lambda each: (each is not own[0]) if is_kept else each is None):
        for divisor in _divisors(operator, work, lines, wanted_factor):
            counted = divisor if isinstance(divisor, Divisor) and work.reduction is Reduction.AVG else None
            for windows in product(*(_spellings(line, rounding, counted, work.reduction) for line in lines)):
                spec = WindowSpec(work.reduction, windows, layout.channels_last, divisor, work.power, work.indexing)
                if (params := spelled(operator, spec)) not in seen:
                    seen.append(params)
                    yield params


def _divisors(
    operator: type[Operator], work: Assignment, lines: Sequence[Line], factor: Fraction
) -> list[Divisor | int]:
    if work.reduction is not Reduction.AVG:
        return [Divisor.PADDED]
    options: list[Divisor | int] = [Divisor.PADDED, Divisor.REAL]
    if "divisor_override" in operator.parameters() and work.is_even:
        fixed = math.prod(line.weight for line in lines if isinstance(line.weight, int)) / factor
        options += [fixed.numerator] * (fixed.denominator == 1)
    return options


@lru_cache(1024)  # a search asks the same for each operator, layout and route
def _spellings(
    line: Line, rounding: Rounding | None, counted: Divisor | None, reduction: Reduction
) -> list[Sliding | Adaptive]:
    """The ways to write a line's windows under one rounding, with weights that a constant factor can put right."""
    form, axis = line.form, line.axis
    options: list[Sliding | Adaptive] = []
    if rounding is None:
        options, counted = [Adaptive(axis.out), Adaptive(None)], counted and Divisor.REAL
    else:
        own = (
            [] if axis.adaptive else [Sliding(axis.kernel, axis.stride, axis.dilation, axis.pad_before, axis.pad_after)]
        )
        whole = [Sliding(axis.size, axis.size), Sliding(axis.size, 1)] if line.is_whole else []
        for base in [*own, *whole, *[form] * isinstance(form, Sliding)]:
            assert isinstance(base, Sliding)
            pads = [(0, 0)] if rounding in SAME else [(base.before, after) for after in (base.after, base.before)]
            options += [Sliding(*base[:3], *pad, rounding) for pad in pads]
    found = (Line(window, line.sizes, counted) for window in dict.fromkeys(options))
    return [
        each.window  # type: ignore[misc]
        for each in found
        if each.form == form and (reduction is not Reduction.AVG or _ratio(line, each) is not None)
    ]


def _ratio(wanted: Line, got: Line) -> Fraction | None:
    """What to multiply by, to put the weights right."""
    if isinstance(wanted.weight, int) and isinstance(got.weight, int):
        return Fraction(got.weight, wanted.weight)
    return Fraction(1) if wanted.weight == got.weight else None


def _checked(operator: type[Operator], params: Json, goal: Goal, work: Assignment, layout: Layout) -> Route | None:
    at_each_size = reviews(operator, params, layout.dims, goal.dtype)
    if not (review := next(at_each_size)).runs or len(review.x.windows) != len(layout.lines):
        return None
    if goal.must_export and review.operator.export_obstacle(review.x):
        return None
    plan = review.plan()
    divisor, own_factor = division(review.x, plan)
    factor = 1 / own_factor
    for wanted, window in zip(layout.lines, review.x.windows, strict=True):
        got = replace(wanted, window=window, divisor=divisor)
        if got.form != wanted.form or got.axis.out != wanted.axis.out or (ratio := _ratio(wanted, got)) is None:
            return None
        factor *= ratio
    if plan.norm and plan.norm.power != work.power:
        return None
    if not all(each.runs and _fills_alike(each, work) for each in (review, *at_each_size)):
        return None
    return through(layout, review, params, factor)


def _fills_alike(review: Review, work: Assignment) -> bool:
    """Real builds differ most on a window that holds no cell, so that is left only to one that is known to agree."""
    if all(empty_window(axis) is None for axis in review.x.axes):
        return True
    return review.operator.empty_value(review.x) == work.fill
