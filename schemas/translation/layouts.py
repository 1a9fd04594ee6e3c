"""Ways to transpose and reshape a tensor so that the axes to pool lie where an operator looks for them."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import groupby, product
from typing import NamedTuple

from poolserve.kernels.plan import Axis, Shape
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.translation.lines import Line, unit
from poolserve.schemas.translation.steps import ReshapeStep, Step, TransposeStep

Dim = Line | int  # an axis to pool, or the size of one to leave alone
Dims = tuple[Dim, ...]


def shape_before(dims: Sequence[Dim]) -> Shape:
    return tuple(dim.axis.size if isinstance(dim, Line) else dim for dim in dims)


def shape_after(dims: Sequence[Dim]) -> Shape:
    return tuple(dim.axis.out if isinstance(dim, Line) else dim for dim in dims)


class Layout(NamedTuple):
    dims: Dims  # as the operator gets them; its pooled axes are exactly the lines
    channels_last: bool
    order: tuple[int, ...]  # the transpose that comes first
    ordered: Dims  # after that, and before any reshape

    @property
    def lines(self) -> list[Line]:
        return [dim for dim in self.dims if isinstance(dim, Line)]

    @property
    def keeps_order(self) -> bool:
        return list(self.order) == sorted(self.order)

    def around(self, step: Step) -> list[tuple[Shape, Step]]:
        """The steps into this layout, through the operator and back, each with its input's shape."""
        back = sorted(range(len(self.order)), key=self.order.__getitem__)
        ordered, result = shape_before(self.ordered), shape_after(self.ordered)
        return [
            (tuple(ordered[dim] for dim in back), TransposeStep(transpose=list(self.order))),
            (ordered, ReshapeStep(reshape=list(shape_before(self.dims)))),
            (shape_before(self.dims), step),
            (shape_after(self.dims), ReshapeStep(reshape=list(result))),
            (result, TransposeStep(transpose=back)),
        ]


def layouts(dims: Dims, target: type[Operator]) -> list[Layout]:
    """Every arrangement that the target can pool, starting with those that need the fewest changes."""
    bare = tuple(dim.axis.size if isinstance(dim, Line) and dim.is_identity else dim for dim in dims)
    sides = [False, True][: 1 + target.has_channels_last]
    straight = tuple(range(len(dims)))
    found = [
        Layout(fitted, last, straight, dims)
        for view, last in product((dims, bare), sides)
        for fitted in _as_is(view, target, last)
    ]
    found.sort(key=lambda layout: sum(not line.name for line in layout.lines))
    for view in (dims, bare):
        gathered = tuple(sorted(straight, key=lambda index: isinstance(view[index], Line)))
        for order in (straight, gathered) if view is bare or target.has_channels_last else (gathered,):
            ordered = tuple(view[index] for index in order)
            for last in sides:
                options = [*_as_is(ordered, target, last), *_reshaped(ordered, target, last)]
                found += [Layout(fitted, last, order, ordered) for fitted in options]
    return list({layout[:3]: layout for layout in found}.values())  # without repeats


def _as_line(dim: Dim) -> Line:
    return dim if isinstance(dim, Line) else unit(dim)


def _as_is(dims: Dims, target: type[Operator], channels_last: bool) -> Iterator[Dims]:
    stop = len(dims) - channels_last
    start = stop - (target.rank or len(dims) - 2)
    if len(dims) not in target.ranks or start < 0 or 0 in dims[start:]:
        return
    if not any(isinstance(dim, Line) for dim in (*dims[:start], *dims[stop:])):
        yield (*dims[:start], *map(_as_line, dims[start:stop]), *dims[stop:])


def _reshaped(dims: Dims, target: type[Operator], channels_last: bool) -> Iterator[Dims]:
    """Reshapes to a batch, channels and as many pooled axes as the target has. Missing axes get size 1."""
    start = next((index for index, dim in enumerate(dims) if isinstance(dim, Line)), len(dims))
    outer = shape_before(dims[:start])
    for rest in dict.fromkeys([_merged(dims[start:], wholes=False), _merged(dims[start:], wholes=True)]):
        inner: Dim = 1
        if channels_last and rest and not isinstance(rest[-1], Line):
            rest, inner = rest[:-1], rest[-1]
        lines = tuple(map(_as_line, rest))
        ones = (unit(1),) * ((target.rank or 1) - len(lines))
        if len(lines) > (target.rank or max(target.ranks) - 2):
            continue
        for pooled in ((*ones, *lines), (*lines, *ones)):
            if channels_last:
                yield (math.prod(outer), *pooled, inner)
            else:
                yield (math.prod(outer[:1]), math.prod(outer[1:]), *pooled)


def _merged(dims: Dims, wholes: bool) -> Dims:
    """Join neighbours that are left alone and, if asked, neighbours that are pooled whole."""
    merged: list[Dim] = []
    for kind, group in groupby(dims, lambda dim: dim.is_whole and wholes if isinstance(dim, Line) else None):
        run = list(group)
        size = math.prod(shape_before(run))
        if kind is None:
            merged += [size] * (size != 1)
        elif kind:
            lines = list(map(_as_line, run))
            scale = Fraction(math.prod(line.weight(0) for line in lines), size)
            merged.append(Line("".join(line.name for line in lines), Axis.whole(size), scale=scale))
        else:
            merged += run
    return tuple(merged)
