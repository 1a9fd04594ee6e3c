"""Ways to arrange a tensor so that the axes to pool lie where an operator looks for them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolserve.core.lines import IDENTITY, WHOLE, Dim, Kept, Line, shapes
from poolserve.schemas.messages.steps import ReshapeStep, SqueezeStep, Step, TransposeStep, UnsqueezeStep
from poolserve.schemas.operator.model import Operator

UNIT = Line(IDENTITY, (1,))
MOST_AXES = 3  # that an operator of no fixed rank pools


class Layout(NamedTuple):
    dims: tuple[Dim, ...]  # as the operator gets them; its pooled axes are exactly the lines
    channels_last: bool
    before: list[Step]
    after: list[Step]
    keeps_planes: bool  # so that indices count the same cells

    @property
    def lines(self) -> list[Line]:
        return [dim for dim in self.dims if isinstance(dim, Line)]


def layouts(dims: tuple[Dim, ...], target: type[Operator]) -> Iterator[Layout]:
    """First those that only move and add axes, and so hold at any size; then those that reshape."""
    is_last = isinstance(dims[-1], Kept)
    sides = [is_last, not is_last] if target.has_channels_last else [False]
    for arrange in (_moved, _folded):
        for channels_last in sides:
            yield from arrange(dims, target, channels_last)


def _is_active(dim: Dim) -> bool:
    return isinstance(dim, Line) and not dim.is_idle


def _as_line(dim: Dim) -> Line:
    return dim if isinstance(dim, Line) else Line(IDENTITY, (dim.size,))


def _as_kept(dim: Dim) -> Kept:
    return dim if isinstance(dim, Kept) else Kept(dim.sizes[0], dim.varies)


def _transposes(order: Sequence[int]) -> tuple[Step, Step]:
    return TransposeStep(transpose=list(order)), TransposeStep(transpose=sorted(order, key=order.__getitem__))


def _moved(dims: tuple[Dim, ...], target: type[Operator], channels_last: bool) -> Iterator[Layout]:
    pooled = [axis for axis, dim in enumerate(dims) if isinstance(dim, Line)]
    rank = target.rank or max(len(pooled), len(dims) - 2, min(target.ranks) - 2)
    set_aside = [axis for axis in pooled if not _is_active(dims[axis])][: max(len(pooled) - rank, 0)]
    pooled = [axis for axis in pooled if axis not in set_aside]
    if len(pooled) > rank or len(dims) > rank + 2:
        return
    others: list[int | None] = [axis for axis in range(len(dims)) if axis not in pooled]
    channels = others.pop(-1 if others[-1] == len(dims) - 1 else min(1, len(others) - 1)) if others else None
    batch = [others.pop(0)] if others else [] if target.rank and rank + 1 in target.ranks else [None]
    inner = sorted([*pooled, *(axis for axis in others if axis is not None)])
    spatial = [*[None] * (rank - len(inner)), *inner]
    slots = [*batch, *spatial, channels] if channels_last else [*batch, channels, *spatial]
    first = len(batch) + (not channels_last)
    found = [UNIT if axis is None else dims[axis] for axis in slots]
    arranged = tuple(_as_line(dim) if first <= at < first + rank else _as_kept(dim) for at, dim in enumerate(found))
    there, back = _transposes([axis for axis in slots if axis is not None])
    added = [at for at, axis in enumerate(slots) if axis is None]
    yield Layout(
        arranged,
        channels_last,
        [there, UnsqueezeStep(unsqueeze=added)],
        [SqueezeStep(squeeze=added), back],
        not set_aside,
    )


def _folded(dims: tuple[Dim, ...], target: type[Operator], channels_last: bool) -> Iterator[Layout]:
    """Every axis that is left alone joins the batch. So does each of one line's windows, if they lie side by side."""
    order = sorted(range(len(dims)), key=lambda axis: _is_active(dims[axis]))
    lines = [_as_line(dims[axis]) for axis in order if _is_active(dims[axis])]
    rank, outer = (
        target.rank or max(len(lines), min(target.ranks) - 2),
        [_as_kept(dims[axis]) for axis in order[: len(dims) - len(lines)]],
    )
    if not 0 < len(lines) <= min(rank, MOST_AXES) or any(dims[axis].varies for axis in order[bool(outer) :]):
        return
    there, back = _transposes(order)
    result = [*[-1] * bool(outer), *(dim.size for dim in outer[1:]), *(line.axis.out for line in lines)]
    units, batch = [UNIT] * (rank - len(lines)), math.prod(dim.size for dim in outer)
    options = [([*units, *lines], batch), *[([*lines, *units], batch)] * bool(units)]
    if len(lines) == 1 and (line := lines[0]).is_tiling and line.axis.out * line.axis.kernel == line.axis.size:
        options.append(([*units, Line(WHOLE, (line.axis.kernel,), line.divisor)], batch * line.axis.out))
    for pooled, planes in options:
        folded: tuple[Dim, ...] = (
            (Kept(planes), *pooled, Kept(1)) if channels_last else (Kept(planes), Kept(1), *pooled)
        )
        before: list[Step] = [there, ReshapeStep(reshape=[-1, *shapes(folded)[0][1:]])]
        yield Layout(folded, channels_last, before, [ReshapeStep(reshape=result), back], keeps_planes=False)
