"""Ways to hand one operator's input to another, whose layout or rank may differ."""

from collections.abc import Iterator
from typing import NamedTuple

from poolserve.app.playground.arrangement import Arrangement, around, arrange, pooled_dims
from poolserve.app.playground.draft import Axes, Draft
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review

_MOST_AXES = 3  # that are tried, beyond the old layer's own number


class Placement(NamedTuple):
    input: Arrangement
    dims: range
    sources: Axes  # for each pooled axis, the old one whose windows it takes

    @property
    def channels_last(self) -> bool:
        return self.dims.stop < len(self.input.shape)


def placements(draft: Draft, source: Review, target: type[Operator], any_rank: bool) -> Iterator[Placement]:
    """The most natural first. A typed shape gains or loses a pooled axis freely, but a file only one of size 1."""
    if not (dims := pooled_dims(source)):
        return
    shape = source.x.shape
    others: Axes = [axis for axis in range(len(shape)) if axis not in dims]
    *batch, channel = others or [None]
    for rank in _ranks(target, len(dims))[: None if any_rank else 1]:
        if len(batch) > 1 or (draft.file and any(shape[axis] != 1 for axis in dims[:-rank])):
            continue
        pooled = [*[None if draft.file else dims[0]] * (rank - len(dims)), *dims[-rank:]]
        for channels_last in _sides(draft, source, target):
            needs_batch = channels_last or not target.rank or rank + 1 not in target.ranks
            axes = around(pooled, batch or [None] * needs_batch, channel, channels_last)
            stop = len(axes) - channels_last
            yield Placement(arrange(shape, axes), range(stop - rank, stop), pooled)


def _ranks(target: type[Operator], own: int) -> list[int]:
    """How many axes it can pool, the nearest to `own` first."""
    taken = [rank for rank in range(1, max(own, _MOST_AXES) + 1) if rank + 2 in target.ranks]
    return [target.rank] if target.rank else sorted(taken, key=lambda rank: abs(rank - own))


def _sides(draft: Draft, source: Review, target: type[Operator]) -> list[bool]:
    """Whether channels come last: first as the file lies, as the same framework had them, or as is usual there."""
    if not target.has_channels_last:
        return [False]
    is_last = _is_channels_last(source)
    if draft.file:
        is_last ^= draft.file.is_transposed
    elif target.framework is not source.operator.framework:
        is_last = _is_channels_last(Review(target, *target.example[:3]))
    return [is_last, not is_last]


def _is_channels_last(review: Review) -> bool:
    return review.x.dims.stop < review.x.ndim
