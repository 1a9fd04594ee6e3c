"""The mistake of counting the indices of a maximum otherwise, or of breaking ties otherwise."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Indexing
from poolserve.porting.comparison.causes.cause import REGISTERED, Aspect, Cause, Change, register
from poolserve.porting.comparison.variants.evaluation import along
from poolserve.porting.comparison.variants.maxima import Maxima, maxima_in_groups
from poolserve.porting.comparison.variants.variant import Variant
from poolserve.schemas.messages.comparison import CauseKind

_OTHER_TIE = "another of equal cells wins a tie"


@register
class WrongIndices(Cause):
    """In planes of 4x4, the cell (1, 2) of the second plane is 6 for torch, but 22 for ONNX, which counts all planes.

    This changes no value, so the search does not try it. It calls `index_changes` once a variant gives the values.
    """

    kind = CauseKind.INDICES
    aspect = Aspect.INDICES

    def advice(self, meant: Variant, dtype: DType) -> str:
        return "convert the indices; `translate` gives code for that"


class Digit(NamedTuple):
    """One coordinate of each maximum. An index is a number made of such digits, the slowest first."""

    position: Array
    base: int  # the size of its axis


def _batch(maxima: Maxima) -> list[Digit]:
    return [Digit(maxima.plane_numbers // _channel_count(maxima.variant), 1)]  # it comes first, so it needs no base


def _channel(maxima: Maxima) -> list[Digit]:
    channels = _channel_count(maxima.variant)
    return [Digit(maxima.plane_numbers % channels, channels)]


def _channel_count(variant: Variant) -> int:
    if variant.first_pooled == 0:
        return 1
    return variant.input_shape[variant.first_pooled - 1]


def _cell(maxima: Maxima) -> list[Digit]:
    return [Digit(position, axis.size) for position, axis in zip(maxima.positions, maxima.variant.axes, strict=True)]


def _cell_by_columns(maxima: Maxima) -> list[Digit]:
    return _cell(maxima)[::-1]


def _cell_in_padded_plane(maxima: Maxima) -> list[Digit]:
    digits = []
    for position, axis in zip(maxima.positions, maxima.variant.axes, strict=True):
        digits.append(Digit(position + axis.pad_before, axis.pad_before + axis.size + axis.pad_after))
    return digits


def _tap_in_window(maxima: Maxima) -> list[Digit]:
    digits = []
    for dim, axis in enumerate(maxima.variant.axes):
        if axis.adaptive:
            starts, _ = axis.windows()
        else:
            starts = np.arange(axis.out) * axis.stride - axis.pad_before
        offset = maxima.positions[dim] - along(starts, dim, len(maxima.positions))
        digits.append(Digit(offset // axis.dilation, axis.kernel))
    return digits


class Counting(NamedTuple):
    """One way to number the cell at which a maximum lies."""

    words: str
    parts: tuple[Callable[[Maxima], list[Digit]], ...]  # the slowest first
    indexing: Indexing | None = None  # if some operator counts this way

    def wrong(self, maxima: Maxima) -> Array:
        """Mark the observed indices that this counting does not give."""
        index: Array | int = 0
        for part in self.parts:
            for digit in part(maxima):
                index = index * digit.base + digit.position
        marks: Array = (index != maxima.observed) & maxima.has_cell
        return marks

    def allows_as_ties(self, maxima: Maxima) -> bool:
        """Return whether the observed indices are right in this counting, if any of equal cells may win."""
        return self.indexing is not None and maxima.are_all_ties(self.indexing)


_COUNTINGS = (
    Counting("within each plane", (_cell,), Indexing()),
    Counting("over the whole tensor", (_batch, _channel, _cell), Indexing(whole_tensor=True)),
    Counting("column by column within each plane", (_cell_by_columns,), Indexing(column_major=True)),
    Counting(
        "column by column, over the whole tensor",
        (_batch, _channel, _cell_by_columns),
        Indexing(whole_tensor=True, column_major=True),
    ),
    Counting("over the channels of each batch item", (_channel, _cell)),
    Counting("within each batch item, with the channels last", (_cell, _channel)),
    Counting("over the whole tensor, with the channels last", (_batch, _cell, _channel)),
    Counting("within each padded plane", (_cell_in_padded_plane,)),
    Counting("within each window", (_tap_in_window,)),
)


def wrong_indices(variant: Variant, x: Array, observed: Array, own: Indexing) -> Array:
    """Mark the observed indices that are not the variant's, counted as `own` says. The channels must come first."""
    counting = _counting_of(own)
    marks = [counting.wrong(maxima) for maxima in maxima_in_groups(variant, x, observed)]
    return np.concatenate(marks).reshape(observed.shape)


def index_changes(variant: Variant, x: Array, observed: Array, own: Indexing) -> Iterator[Change]:
    """Yield the mistakes that give all the observed indices: other countings, or else another rule for ties."""
    for message in _explanations(variant, x, observed, own):
        yield Change(REGISTERED[CauseKind.INDICES], message, variant)


def _explanations(variant: Variant, x: Array, observed: Array, own: Indexing) -> list[str]:
    exact = list(_COUNTINGS)
    with_ties = [counting for counting in _COUNTINGS if counting.indexing]
    for maxima in maxima_in_groups(variant, x, observed):
        exact = [counting for counting in exact if not counting.wrong(maxima).any()]
        with_ties = [counting for counting in with_ties if counting in exact or counting.allows_as_ties(maxima)]
        if not exact and not with_ties:
            return []
    if exact:
        return [f"the indices count {counting.words}" for counting in exact]
    if _counting_of(own) in with_ties:
        return [_OTHER_TIE]
    return [f"the indices count {with_ties[0].words}, and {_OTHER_TIE}"]


def _counting_of(indexing: Indexing) -> Counting:
    in_any_dtype = Indexing(whole_tensor=indexing.whole_tensor, column_major=indexing.column_major)
    return next(counting for counting in _COUNTINGS if counting.indexing == in_any_dtype)
