"""Choose the calls of the target that do a source's work: one if possible, else axis by axis or in a chain."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from poolserve.kernels.plan import Plan, Reduction
from poolserve.schemas.translation.chains import split
from poolserve.schemas.translation.layouts import Dims, layouts, shape_after, shape_before
from poolserve.schemas.translation.lines import Line
from poolserve.schemas.translation.matching import Goal, Match, match


def numbering(plan: Plan) -> tuple[int, list[int]] | None:
    """Equal for two plans over the same cells exactly when their indices are equal."""
    if plan.indexing is None:
        return None
    unpools = plan.reduction is Reduction.UNPOOL
    total = plan.output_size if unpools else plan.input_size
    sizes = [axis.size for axis in plan.axes if axis.size > 1]
    period = total if plan.indexing.whole_tensor else total // max(plan.outer, 1)
    return period, sizes if plan.indexing.column_major and len(sizes) > 1 else []


def route(goal: Goal, source: Plan, dims: Dims) -> list[Match] | None:
    """Try exact calls within the strict limits, then exact ones that the goal allows, then approximate ones."""
    for attempt in dict.fromkeys([replace(goal, strict=True), goal, replace(goal, exact=False)]):
        if one := _single(attempt, source, dims):
            return [one]
        for passes in _passes(attempt, dims):
            matches = list(filter(None, takewhile(bool, (_first(attempt, one) for one in passes))))
            if len(matches) == len(passes):
                return matches
    return None


def _first(goal: Goal, dims: Dims) -> Match | None:
    return next(filter(None, (match(goal, layout) for layout in layouts(dims, goal.target))), None)


def _single(goal: Goal, source: Plan, dims: Dims) -> Match | None:
    """One call, in a layout that numbers indices as the source does if there is one."""
    if source.indexing is None or "return_indices" not in goal.target.parameters():
        return _first(goal, dims)
    plain = [layout for layout in layouts(dims, goal.target) if layout.keeps_order and not layout.channels_last]
    matches = list(filter(None, (match(goal, layout, source.indexing) for layout in plain)))
    return min(matches, key=lambda one: numbering(one.plan) != numbering(source)) if matches else _first(goal, dims)


def _passes(goal: Goal, dims: Dims) -> Iterator[list[Dims]]:
    """Ways to pool in several calls, fewest first."""
    if goal.term.power not in (None, 1) and not goal.term.absolute:
        return  # the root of a partial sum could be NaN where that of the whole is not
    stages = {index: [dim] for index, dim in enumerate(dims) if isinstance(dim, Line) and not dim.is_identity}
    if goal.target.largest_window and goal.exact:
        for index, (line,) in stages.items():
            divide = partial(split, line, goal.target.largest_window, goal.term.power is not None)
            in_place = index == len(dims) - 1 and divide(partial(_fits, goal, True))
            if not (chain := in_place or divide(partial(_fits, goal, False))):
                return
            stages[index] = chain
    order = sorted(stages, reverse=True)
    for width in range(min(goal.target.rank or 3, len(order)), 0, -1):
        passes, shape = [], shape_before(dims)
        for group in (order[start : start + width] for start in range(0, len(order), width)):
            for depth in range(max(len(stages[index]) for index in group)):
                now = {index: stages[index][depth] for index in group if depth < len(stages[index])}
                passes.append(tuple(now.get(index, size) for index, size in enumerate(shape)))
                shape = shape_after(passes[-1])
        if len(passes) > 1:
            yield passes


def _fits(goal: Goal, in_place: bool, line: Line, thorough: bool) -> bool:
    """Whether one call can pool the line on its own: as the last axis, or else in any layout."""
    options = layouts((1, 1, line), goal.target)[: 1 if in_place else None]
    return any(match(replace(goal, thorough=thorough), layout) for layout in options)
