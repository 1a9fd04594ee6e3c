"""Put a route's divisors right: by a constant, by each window's count, or by what the route makes of ones."""

from dataclasses import replace
from fractions import Fraction

from poolserve.core.lines import Assignment, Line
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.porting.steps import joined
from poolserve.porting.translation import rewrites
from poolserve.porting.translation.calls import Goal, Route
from poolserve.porting.translation.routes import Way
from poolserve.schemas.messages.steps import AdaptiveWindows, ClippedWindows, OnesStep, PowerStep, ScaleStep, Step
from poolserve.schemas.operator.geometry import Sliding, empty_window


def completed(way: Way, goal: Goal, work: Assignment, factor: Fraction) -> Route | None:
    """The way's route, and the steps after which its result is the work's times `factor`."""
    if route := way(goal, work):
        return _scaled(route, work, factor)
    uneven = {axis: line for axis, line in work.lines.items() if not isinstance(line.weight, int)}
    if not uneven:
        return None
    if any(line.varies for line in uneven.values()):
        return _over_ones(way, goal, work, factor)
    route = way(goal, work.with_lines({axis: replace(line, divisor=None) for axis, line in uneven.items()}))
    return route and _scaled(route, work, factor, {axis: _counts(line) for axis, line in uneven.items()})


def _scaled(
    route: Route, work: Assignment, factor: Fraction, counts: dict[int, ClippedWindows | AdaptiveWindows] | None = None
) -> Route:
    steps = joined([ScaleStep(scale=(route.factor * factor).as_integer_ratio(), counts=counts or {})])
    if steps and work.reduction is Reduction.LP:  # it is the sum under the root that is scaled
        steps = [PowerStep(power=(work.power, 1)), *steps, PowerStep(power=(1, work.power))]
    return Route((*route.steps, *steps), calls=route.calls)


def _counts(line: Line) -> ClippedWindows | AdaptiveWindows:
    form, axis = line.form, line.axis
    if not isinstance(form, Sliding):
        return AdaptiveWindows(size=axis.size, windows=axis.out)
    assert isinstance(line.weight, tuple)
    taps = {"kernel": form.kernel, "stride": form.stride, "dilation": form.dilation}
    return ClippedWindows(
        size=axis.size + sum(line.weight), windows=axis.out, before=form.before - line.weight[0], **taps
    )


def _over_ones(way: Way, goal: Goal, work: Assignment, factor: Fraction) -> Route | None:
    """The counts at any size. A window with no cell would give 0 / 0."""
    pad, real = rewrites.with_counted_padding(work)
    forms = [line.form for line in real.lines.values() if isinstance(line.form, Sliding)]
    if work.reduction is Reduction.LP or any(max(form.before, form.after) >= form.extent for form in forms):
        return None
    if any(empty_window(line.axis) is not None for line in real.lines.values()):
        return None
    # Any constant weight cancels, and this one lets a target use its plainest average.
    even = {axis: Line(line.form, line.sizes, Divisor.PADDED) for axis, line in real.lines.items()}
    route = way(goal, real.with_lines(even)) if real.with_lines(even).is_even else None
    if not route:
        return None
    for line in real.lines.values():
        if line.is_whole and isinstance(line.weight, int):
            factor *= Fraction(line.axis.size, line.weight)
    inner: list[Step] = joined(route.steps)
    steps = (pad, *inner, OnesStep(divide_by_ones=len(inner), pooled_axes=list(work.lines)))
    return _scaled(Route(steps, calls=route.calls), work, factor)
