"""The form's tensor with its axes moved, added or dropped, so that an operator can read it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolserve.app.playground.draft import Axes, Draft
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Record, Unusable

_MOST_POOLED_AXES = 3


class Rearranged(Record):
    """A new shape, and where each of its axes was in the old one."""

    shape: list[int]
    axes: Axes


class Layout(NamedTuple):
    """What an operator is to take each axis of a tensor for. None is a new axis of size 1."""

    batch: Axes
    channel: int | None
    pooled: Axes
    channels_last: bool

    @property
    def axes(self) -> Axes:
        if self.channels_last:
            return [*self.batch, *self.pooled, self.channel]
        return [*self.batch, self.channel, *self.pooled]

    def is_read_by(self, review: Review) -> bool:
        """Return whether a call on the rearranged tensor pools the axes that it is meant to."""
        first = len(self.batch)
        if not self.channels_last:
            first += 1
        return pooled_axes(review) == range(first, first + len(self.pooled))


def rearrange(shape: Sequence[int], axes: Axes) -> Rearranged:
    """Pick a shape's axes. 8x9x3 with the axes [None, 2, 0, 1] gives 1x3x8x9."""
    return Rearranged(shape=[1 if axis is None else shape[axis] for axis in axes], axes=axes)


def pooled_axes(review: Review) -> range | None:
    """Return the axes that a call pools, or None if its input or its data format is broken."""
    try:
        return review.operator.dims(len(review.x.shape))
    except Unusable:
        return None


def layouts_for(operator: type[Operator], shape: Sequence[int], pooled: range, is_file: bool) -> Iterator[Layout]:
    """Yield the layouts in which `operator` might read a tensor whose axes `pooled` another operator pools.

    A typed 1x3x8x9 becomes 1x3x9 for a 1-D operator, and 1x3x8x8x9 for a 3-D one. A file must keep its cells, so it
    gains and loses only axes of size 1.
    """
    others: Axes = [axis for axis in range(len(shape)) if axis not in pooled]
    channel = others.pop() if others else None
    batch = others or [None]
    if len(batch) > 1:
        return
    for rank in ranks_nearest_first(operator, len(pooled)):
        if is_file and any(shape[axis] != 1 for axis in pooled[:-rank]):
            continue
        filler = None if is_file else pooled[0]
        new_pooled: Axes = [filler for _ in range(rank - len(pooled))]
        new_pooled += pooled[-rank:]
        if not others and operator.rank:
            yield Layout([], channel, new_pooled, channels_last=False)
        yield Layout(batch, channel, new_pooled, channels_last=False)
        yield Layout(batch, channel, new_pooled, channels_last=True)


def ranks_nearest_first(operator: type[Operator], rank: int) -> list[int]:
    """Return how many axes the operator can pool, sorted by their distance from `rank`."""
    if operator.rank:
        return [operator.rank]
    most = max(rank, _MOST_POOLED_AXES)
    ranks = [other for other in range(1, most + 1) if other + 2 in operator.ranks]  # with a batch and channels
    return sorted(ranks, key=lambda other: abs(other - rank))


def offer(draft: Draft, shape: Sequence[int]) -> Rearranged | None:
    """Find a shape of another rank for a call that is not valid. For MaxPool2d, 7x7 becomes 1x1x7x7.

    It is one that makes the call valid or, failing that, one that the operator can at least read.
    """
    operator = find_operator(draft.operator)
    readable = []
    for layout in _readings(shape, operator.rank):
        rearranged = rearrange(shape, layout.axes)
        review = Review(operator, draft.params, rearranged.shape, draft.dtype, strict=draft.strict)
        if len(rearranged.shape) == len(shape) or not layout.is_read_by(review):
            continue
        if not review.violations:
            return rearranged
        readable.append(rearranged)
    if readable and len(shape) not in operator.ranks:
        return readable[0]
    return None


def _readings(shape: Sequence[int], rank: int) -> Iterator[Layout]:
    """Yield what a shape could be: first a bare plane, and then one sample with its channels."""
    axes: Axes = list(range(len(shape)))
    if rank and len(shape) > rank + 2:
        axes = [axis for axis, size in enumerate(shape) if size != 1]
    plane: Axes = [None for _ in range(rank - len(axes))]
    plane += axes
    yield Layout([None], None, plane, channels_last=False)
    yield Layout([None], None, plane, channels_last=True)
    if axes:
        yield Layout([None], axes[0], axes[1:], channels_last=False)
        yield Layout([None], axes[-1], axes[:-1], channels_last=True)
