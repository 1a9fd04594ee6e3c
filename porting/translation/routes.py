"""The ways to do some work in a target, from one native call to a construction that always works.

Each takes a goal and the work, and gives a route or None.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from poolserve.core.lines import IDENTITY, WHOLE, Assignment, Line
from poolserve.kernels.dtypes import FLOATS, float_limits, is_float
from poolserve.kernels.plan import Reduction
from poolserve.porting.steps import joined
from poolserve.porting.translation import rewrites
from poolserve.porting.translation.calls import Goal, Route, direct
from poolserve.schemas.messages.steps import LocateStep, PadStep, ReduceStep, SliceStep, Step

Way = Callable[[Goal, Assignment], Route | None]


def _after(steps: list[Step], route: Route | None, weight: int = 1) -> Route | None:
    return route and Route(tuple(joined(steps)), Fraction(1, weight)).then(route)


def _unpadded(work: Assignment) -> tuple[PadStep, Assignment, int] | None:
    """The step after which the work is a plain maximum or sum of unpadded windows, and the weight to divide by."""
    plain, weight = rewrites.summed(work)
    padded = rewrites.with_padding(plain) if work.is_even else None
    return padded and (*padded, weight)


def reduced(goal: Goal, work: Assignment) -> Route | None:
    """Whole axes need no pooling operator."""
    lines = {axis: line for axis, line in work.lines.items() if not line.is_idle}
    if work.indexing or {line.form for line in lines.values()} != {WHOLE} or work.reduction is Reduction.LP:
        return None
    if any(not line.varies for line in lines.values()) or goal.dtype not in FLOATS:
        return None
    if goal.dtype == "bfloat16":  # in which ONNX Runtime cannot reduce
        return None
    kind = "max" if work.reduction is Reduction.MAX else "sum" if work.is_even else "mean"
    return Route((ReduceStep(reduce=kind, axes=list(lines)),))


def padded(goal: Goal, work: Assignment) -> Route | None:
    """Pad, and then one call. Where the divisors are uneven, only the padding that they count is added."""
    if not work.is_even:
        step, rest = rewrites.with_counted_padding(work)
        return _after([step], direct(goal, rest)) if joined([step]) else None
    if not (found := _unpadded(work)):
        return None
    step, rest, weight = found
    if all(line.form == rest.lines[axis].form for axis, line in work.lines.items()):
        return None
    return _after([step], direct(goal, rest, Fraction(1, weight)), weight)


def staged(goal: Goal, work: Assignment) -> Route | None:
    """A chain of calls, for a target whose kernels and strides are limited."""
    largest = next((operator.largest_window for operator in goal.operators if operator.largest_window), None)
    found = _unpadded(work) if largest and not work.indexing else None
    if not largest or not found or not (divided := rewrites.stages(found[1], largest)):
        return None
    (works, skips), route = divided, Route()
    for stage in works:
        if not all(line.is_idle for line in stage.lines.values()):
            if not (call := direct(goal, stage)):
                return None
            route = route.then(call)
    return _after([found[0]], route.then(Route((SliceStep(slice=skips),))), found[2])


def taken(goal: Goal, work: Assignment) -> Route | None:
    """Each window's cells are put side by side, and pooled with a stride equal to the kernel."""
    if not (found := _unpadded(work)) or not (gathered := rewrites.side_by_side(found[1], found[0])):
        return None
    (steps, tiles), weight = gathered, found[2]
    if len(steps) == 1:  # nothing was gathered, so this is `padded`
        return None
    return _after(steps, direct(goal, tiles, Fraction(1, weight)) or staged(goal, tiles), weight)


def located(goal: Goal, work: Assignment) -> Route | None:
    """Indices from a target that returns none. Each cell that is its window's maximum gets a score, the higher the
    earlier it comes, and those are pooled too.
    """
    if not (found := _unpadded(work)) or not (gathered := rewrites.side_by_side(found[1], found[0])):
        return None
    steps, tiles = gathered[0], replace(gathered[1], indexing=None)
    lengths = {axis: line.axis.size // line.axis.out for axis, line in tiles.lines.items()}
    if not is_float(goal.dtype) or math.prod(lengths.values()) > 2 ** float_limits(goal.dtype).nmant:
        return None
    if not (route := direct(goal, tiles) or staged(goal, tiles) or in_passes(goal, tiles)):
        return None
    inner = joined(route.steps)
    return _after(steps, route._replace(steps=(*inner, LocateStep(locate=len(inner), lengths=lengths))))


def in_passes(goal: Goal, work: Assignment) -> Route | None:
    """Two axes at a time, or else one."""
    active = [axis for axis, line in reversed(work.lines.items()) if not line.is_idle]
    for width in (2, 1):
        if width < len(active) and not work.indexing:
            groups = [active[start : start + width] for start in range(0, len(active), width)]
            if route := _pass_by_pass(goal, work, groups):
                return route
    return None


def _pass_by_pass(goal: Goal, work: Assignment, groups: list[list[int]]) -> Route | None:
    route, waiting = Route(), {axis: Line(IDENTITY, line.sizes) for axis, line in work.lines.items()}
    for group in groups:
        part = work.with_lines(waiting | {axis: work.lines[axis] for axis in group})
        if not (found := next(filter(None, (way(goal, part) for way in (direct, padded, staged, taken))), None)):
            return None
        route, waiting = route.then(found), waiting | {axis: work.lines[axis].done() for axis in group}
    return route
