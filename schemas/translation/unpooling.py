"""Translate between unpooling operators, which have no windows: only the output's size and the indices matter."""

import math

from poolserve.kernels.plan import Axis, Plan
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Sliding, ceil_div
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.translation.layouts import Dims, Layout, shape_after, shape_before
from poolserve.schemas.translation.lines import Line, unit
from poolserve.schemas.translation.matching import Goal, Match
from poolserve.schemas.translation.routes import numbering


def route(goal: Goal, source: Plan, x: Input) -> list[Match] | None:
    """Keep the source's shape if the target counts indices alike. Otherwise, treat the tensor as one plane."""
    outer, lines = x.shape[: x.dims.start], [Line("", axis) for axis in x.axes]
    dims: Dims = (*outer, *lines)
    rank = goal.target.rank or len(lines)
    fitted = _with_rank(lines, rank)
    options: list[Dims] = [(*outer, *fitted), (math.prod(outer), 1, *fitted)]
    if source.indexing and source.indexing.whole_tensor:
        options.append((1, 1, *_with_rank([unit(math.prod(outer)), *lines], rank)))
    layouts = [Layout(option, False, tuple(range(len(dims))), dims) for option in options]
    matches = [one for layout in layouts if (one := _match(goal, layout))]
    return [min(matches, key=lambda one: numbering(one.plan) != numbering(source))] if matches else None


def _with_rank(lines: list[Line], rank: int) -> list[Line]:
    if len(lines) <= rank:
        return [unit(1)] * (rank - len(lines)) + lines
    folded = lines[: len(lines) - rank + 1]
    axis = Axis(math.prod(shape_before(folded)), math.prod(shape_after(folded)))
    return [Line("", axis), *lines[len(folded) :]]


def _match(goal: Goal, layout: Layout) -> Match | None:
    shape, axes = shape_after(layout.dims), [line.axis for line in layout.lines]
    own = [Sliding(axis.kernel, axis.stride, 1, axis.pad_before, axis.pad_after) for axis in axes]
    pads = [max(ceil_div(axis.size - axis.out, 2), 0) for axis in axes]
    any_size = [Sliding(a.out - a.size + 1 + 2 * pad, 1, 1, pad, pad) for a, pad in zip(axes, pads, strict=True)]
    for windows in (own, any_size):
        sized = goal.spell(WindowSpec(goal.reduction, windows, shape))
        for params in ({name: value for name, value in sized.items() if not name.startswith("output_")}, sized):
            if (lowered := goal.lower(params, shape_before(layout.dims))) and lowered[0].output_shape == shape:
                return Match(layout, params, lowered[0], layout.lines)
    return None
