"""The same tensor with its axes moved, or with axes of size 1 added or dropped, so that an operator can read it."""

import contextlib
from collections.abc import Iterator, Sequence

from poolserve.app.playground.draft import Axes, Draft
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Record, Unusable


class Arrangement(Record):
    shape: list[int]
    axes: Axes


def arrange(shape: Sequence[int], axes: Axes) -> Arrangement:
    return Arrangement(shape=[1 if axis is None else shape[axis] for axis in axes], axes=axes)


def around(pooled: Axes, batch: Axes, channel: int | None, channels_last: bool) -> Axes:
    return [*batch, *pooled, channel] if channels_last else [*batch, channel, *pooled]


def pooled_dims(review: Review) -> range | None:
    """None if the input, or a parameter that says where the channels are, is broken."""
    with contextlib.suppress(Unusable):
        return review.operator.dims(len(review.x.shape))
    return None


def offer(draft: Draft, shape: Sequence[int]) -> Arrangement | None:
    """For a call that is not valid: the rank that mends it, or that at least lets the operator read the input."""
    model = find_operator(draft.operator)

    def review(sizes: Sequence[int]) -> Review:
        return Review(model, draft.params, sizes, draft.dtype, strict=draft.strict)

    readable = []
    for pooled, channel, channels_last in _readings(shape, model.rank):
        found = arrange(shape, around(pooled, [None], channel, channels_last))
        checked, first = review(found.shape), 1 if channels_last else 2
        if len(found.shape) != len(shape) and pooled_dims(checked) == range(first, first + len(pooled)):
            if not checked.violations:
                return found
            readable.append(found)
    return readable[0] if readable and len(shape) not in model.ranks else None


def _readings(shape: Sequence[int], rank: int) -> Iterator[tuple[Axes, int | None, bool]]:
    """The pooled axes, the channels' axis and its side: of a bare plane, and then of one sample with its channels."""
    axes: Axes = [axis for axis, size in enumerate(shape) if size != 1 or not rank or len(shape) <= rank + 2]
    plane = [*[None] * (rank - len(axes)), *axes]
    yield from ((plane, None, channels_last) for channels_last in (False, True))
    if axes:
        yield axes[1:], axes[0], False
        yield axes[:-1], axes[-1], True
