"""Carries the form's layer over to another operator: its parameters, its dtype and its input's layout."""

import re
from collections.abc import Iterator

from poolserve.app.playground.arrangement import Arrangement
from poolserve.app.playground.draft import Draft
from poolserve.app.playground.likeness import Likeness, compare, fit, has_windows
from poolserve.app.playground.placements import Placement, placements
from poolserve.app.playground.spellings import spellings
from poolserve.core.layers import resolve
from poolserve.core.sizes import review_of
from poolserve.core.text import value_text
from poolserve.kernels.plan import Axis, Reduction
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Record

_NAME = re.compile(r"[\w.\s]*")


class Switched(Record):
    operator: str
    fields: dict[str, str]
    dtype: str
    input: Arrangement | None = None  # None leaves the shape as it is typed
    remark: str


def switch(draft: Draft, layer: str) -> Switched:
    """`layer` is a name, or a call. That brings its own parameters, so only the input is carried over."""
    name, written, _ = resolve(layer)
    pasted = None if _NAME.fullmatch(layer) else written
    old, target = find_operator(draft.operator), find_operator(name)
    if target is old and pasted is None:
        return Switched(operator=old.name, fields=draft.fields, dtype=draft.dtype, remark="")
    dtype, is_sized = _dtype(draft, old, target), len(draft.sizes or ()) in old.ranks
    # Without a shape that it can read, one stands in, so that the parameters are still carried over.
    x = TensorSpec(shape=draft.sizes if is_sized else [None] * len(old.example.shape), dtype=draft.dtype)
    source = review_of(old, draft.params, x, strict=draft.strict)
    kept = {key: value for key, value in draft.params.items() if key in target.parameters()}
    best, params, chosen = Likeness(), _with_required(kept, target) if pasted is None else pasted, None
    for place in placements(draft, source, target, any_rank=pasted is not None):
        for call in _calls(kept, source, target, place) if pasted is None else [pasted]:
            review = Review(target, call, place.input.shape, dtype, strict=draft.strict)
            likeness = compare(source, review, place) if pasted is None else fit(review, place)
            if likeness > best:
                best, params, chosen = likeness, call, place
    remark = _remark(source, target, best, is_sized) if pasted is None else "Filled in from the pasted call."
    fields = {key: value_text(value) for key, value in params.items()}
    switched = Switched(operator=target.name, fields=fields, dtype=dtype, remark=remark)
    if is_sized and chosen and chosen.input.axes != list(range(len(x.shape))):
        side = "last" if chosen.channels_last else "first"
        switched.input = chosen.input
        switched.remark += f" The {'file' if draft.file else 'shape'} is rearranged for it, with channels {side}."
    return switched


def _dtype(draft: Draft, old: type[Operator], target: type[Operator]) -> str:
    """The user's own choice, and else the file's. One that only the old operator called for is not kept."""
    own = [draft.dtype] * (draft.dtype != old.example.dtype) + ([draft.file.dtype] if draft.file else [])
    return next((dtype for dtype in own if dtype in target.dtypes), target.example.dtype)


def _with_required(kept: Json, target: type[Operator]) -> Json:
    return {key: value for key, value in target.example.params.items() if key not in target.defaults()} | kept


def _can_respell(source: Review, target: type[Operator]) -> bool:
    return has_windows(source) and bool(target.roundings)


def _calls(kept: Json, source: Review, target: type[Operator], place: Placement) -> Iterator[Json]:
    """Within a framework, what the user typed comes first, so that it stays where it still means the same."""
    if not _can_respell(source, target):
        yield _with_required(kept, target)
        return
    if target.framework is source.operator.framework:
        yield kept
    old = dict(zip(source.x.dims, source.x.axes, strict=True))
    axes = [Axis(1, 1) if axis is None else old[axis] for axis in place.sources]
    yield from spellings(source, axes, target, place.channels_last)


def _remark(source: Review, target: type[Operator], likeness: Likeness, is_sized: bool) -> str:
    old = source.operator.name
    if not (likeness.reads_layout and _can_respell(source, target)):
        return f"Only parameters of the same name are kept from {old}, as its windows could not be carried over."
    if Reduction.UNPOOL in (*target.reductions, *source.operator.reductions) or not (likeness.valid and is_sized):
        return f"Carried over from {old}, as far as this operator takes it."
    if not likeness.windows:
        return f"No single call has the windows of {old}; this is the nearest."
    if not likeness.divisors:
        return f"Carried over from {old}: the same windows, but the average divides differently."
    return f"Carried over from {old}, with the same windows."
