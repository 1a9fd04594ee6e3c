"""Translate between unpooling operators, which have no windows: only the output's size and the indices matter."""

from collections.abc import Iterator
from itertools import product

from poolserve.core.lines import Assignment, Line, shapes
from poolserve.kernels.plan import Reduction, Shape
from poolserve.porting.translation.calls import Goal, Route, reviews, spelled, through
from poolserve.porting.translation.layouts import Layout, layouts
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Sliding, Unpooling, ceil_div


def unpooled(goal: Goal, work: Assignment) -> Route | None:
    able = [each for each in goal.operators if Reduction.UNPOOL in each.reductions and goal.dtype in each.dtypes]
    for operator in able:
        for layout in (layout for layout in layouts(work.dims, operator) if layout.keeps_planes):
            wanted = shapes(tuple(dim.done() if isinstance(dim, Line) else dim for dim in layout.dims))
            for params in (spelled(operator, spec) for spec in _specs(layout, wanted[0])):
                found = list(reviews(operator, params, layout.dims, goal.dtype))
                if [review.runs and review.x.output_shape for review in found] == wanted:
                    return through(layout, found[0], params)
    return None


def growth(line: Line) -> tuple[int, int]:
    """The output's size is the input's times the first number, plus the second."""
    assert isinstance(line.window, Unpooling)
    return (line.window.stride, line.window.natural(0)) if line.window.out is None else (0, line.window.out)


def _specs(layout: Layout, output_shape: Shape) -> Iterator[WindowSpec]:
    own, symmetric, sized = zip(*map(_spellings, layout.lines), strict=True)
    for windows, shape in [*product([own], [None, output_shape]), (symmetric, None), (sized, None)]:
        yield WindowSpec(Reduction.UNPOOL, windows, output_shape=shape)


def _spellings(line: Line) -> tuple[Sliding, Sliding, Sliding]:
    """The source's own; one with equal pads that gives the same sizes; and one that gives just this size."""
    axis = line.axis

    def with_last(cells: int, stride: int) -> Sliding:
        pad = max(ceil_div(1 - cells, 2), 0)
        return Sliding(cells + 2 * pad, stride, 1, pad, pad)

    own = Sliding(axis.kernel, axis.stride, 1, axis.pad_before, axis.pad_after)
    return own, with_last(own.kernel - own.before - own.after, own.stride), with_last(axis.out - axis.size + 1, 1)
