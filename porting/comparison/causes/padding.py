"""Mistakes at the edges of the input: how much padding there is, what it holds, and whether a last window is kept."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from poolserve.core.sizes import dims_text
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Axis, Reduction
from poolserve.porting.comparison.causes.cause import Aspect, Cause, Change, Clues, register, sizes_text
from poolserve.porting.comparison.variants.filling import filled_plane_cells
from poolserve.porting.comparison.variants.variant import Fill, Variant, longest_filled_window
from poolserve.schemas.messages.comparison import CauseKind
from poolserve.schemas.operator.geometry import SAME, Rounding


class Padding(NamedTuple):
    """Both fields have one number for each pooled axis."""

    before: tuple[int, ...]
    after: tuple[int, ...]

    @classmethod
    def of(cls, variant: Variant) -> "Padding":
        before = tuple(axis.pad_before for axis in variant.axes)
        after = tuple(axis.pad_after for axis in variant.axes)
        return cls(before, after)


@register
class WrongPadding(Cause):
    """A kernel of 3 with stride 2 on 8 cells: torch's `padding=1` pads both ends, but SAME pads only the last."""

    kind = CauseKind.PADDING
    aspect = Aspect.GEOMETRY
    is_parameter = True

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        windows = variant.sliding_windows
        if not windows:
            return
        zeros = (0,) * len(windows)
        no_padding = Padding(zeros, zeros)
        for rounding, end in ((Rounding.SAME_UPPER, "last"), (Rounding.SAME_LOWER, "first")):
            yield Change(self, f"the padding is SAME, with an odd cell {end}", _padded(variant, no_padding, rounding))

        rounding = windows[0].rounding
        if rounding in SAME:
            rounding = Rounding.FLOOR  # SAME would work out its own padding again
        paddings = (no_padding, *_usual_paddings(variant), *_paddings_for_observed_shape(variant, clues))
        for padding in dict.fromkeys(paddings):
            if padding == no_padding:
                message = "there is no padding"
            else:
                message = f"the padding is {sizes_text(padding.before)} before and {sizes_text(padding.after)} after"
            yield Change(self, message, _padded(variant, padding, rounding))

    def advice(self, meant: Variant, dtype: DType) -> str:
        padding = Padding.of(meant)
        return f"pad by {dims_text(padding.before)} before and {dims_text(padding.after)} after"


def _padded(variant: Variant, padding: Padding, rounding: Rounding) -> Variant:
    windows = []
    for window, before, after in zip(variant.sliding_windows, padding.before, padding.after, strict=True):
        windows.append(window._replace(before=before, after=after, rounding=rounding))
    return variant._replace(windows=tuple(windows))


def _usual_paddings(variant: Variant) -> Iterator[Padding]:
    """Yield the paddings that a porter may write in place of the layer's own."""
    before, after = Padding.of(variant)
    zeros = (0,) * len(before)
    ones = (1,) * len(before)

    # The axes are swapped.
    yield Padding(before[::-1], after[::-1])

    # One cell is added out of habit.
    yield Padding(ones, ones)
    yield Padding(zeros, ones)
    yield Padding(ones, zeros)

    # An end gets the other end's amount, the total, twice an amount, or nothing.
    amounts = (before, after, _added(before, after), _added(before, before), _added(after, after), zeros)
    for new_before, new_after in itertools.product(amounts, repeat=2):
        yield Padding(new_before, new_after)

    # It is half of the window, which can be rounded either way.
    larger_half = tuple(axis.extent // 2 for axis in variant.axes)
    smaller_half = tuple((axis.extent - 1) // 2 for axis in variant.axes)
    yield Padding(larger_half, larger_half)
    yield Padding(smaller_half, smaller_half)
    yield Padding(larger_half, smaller_half)
    yield Padding(smaller_half, larger_half)

    # It is off by one.
    yield Padding(_one_less(before), _one_less(after))
    yield Padding(_added(before, ones), _added(after, ones))


def _added(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(one + other for one, other in zip(first, second, strict=True))


def _one_less(amounts: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(amount - 1, 0) for amount in amounts)


def _paddings_for_observed_shape(variant: Variant, clues: Clues) -> Iterator[Padding]:
    """Yield each combination of paddings, one for each axis, with which the output has the observed shape."""
    outs = clues.sizes_to_reach(variant)
    if not outs:
        return
    limit = clues.most_per_axis(variant)
    choices = [_ends_giving(out, axis, limit) for axis, out in zip(variant.axes, outs, strict=True)]
    for ends in itertools.product(*choices):
        yield Padding(*zip(*ends, strict=True))


def _ends_giving(out: int, axis: Axis, limit: int) -> list[tuple[int, int]]:
    """Return each padding before an axis, with the padding after it that `out` windows then need.

    Four windows of 3 with stride 2 span 9 cells. On 8 cells, that gives (0, 1), (1, 0) and (2, 0).
    """
    total = replace(axis, out=out).span - axis.size
    ends = []
    for before in range(min(axis.extent, limit)):
        after = max(total - before, 0)
        if after < axis.extent:
            ends.append((before, after))
    return ends


@register
class WrongRounding(Cause):
    """A kernel of 2 with stride 2 on 5 cells gives 2 windows if the size is rounded down, and 3 if it is rounded up."""

    kind = CauseKind.ROUNDING
    aspect = Aspect.GEOMETRY
    is_parameter = True

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        windows = variant.sliding_windows
        if not windows or windows[0].rounding in SAME:
            return
        messages = {
            Rounding.FLOOR: "the output's size is rounded down",
            Rounding.CEIL: "the output's size is rounded up",
            Rounding.CEIL_KEEP: "the output's size is rounded up, and a last window that starts past the input is kept",
        }
        for rounding, message in messages.items():
            rounded = tuple(window._replace(rounding=rounding) for window in windows)
            yield Change(self, message, variant._replace(windows=rounded))

    def advice(self, meant: Variant, dtype: DType) -> str:
        return f"round the size so that the output is {dims_text(meant.output_shape)}"


@register
class WrongPadValue(Cause):
    """The padding takes part in the windows. The maximum of [padding, -3, -5] is -3, but 0 if the padding is zeros."""

    kind = CauseKind.PAD_VALUE
    aspect = Aspect.ARITHMETIC

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        if not variant.sliding_windows or any(map(_dwarfs_input, variant.axes)):
            return
        nouns = {Fill.ZEROS: "zeros", Fill.EDGE: "the edge's values", Fill.MIRROR: "mirrored values"}
        if variant.reduction is Reduction.AVG:
            del nouns[Fill.ZEROS]  # zeros add nothing to a sum, so that is a matter of the divisor
        can_fill_padding = _fits_in_memory(variant, clues, fills_overhang=False)
        can_fill_overhang = _fits_in_memory(variant, clues, fills_overhang=True)
        for fill, noun in nouns.items():
            message = f"{noun} take part in place of the padding"
            if can_fill_padding:
                yield Change(self, message, variant._replace(fill=fill, fills_overhang=False))
            if can_fill_overhang:
                yield Change(self, f"{message} and beyond it", variant._replace(fill=fill, fills_overhang=True))

    def advice(self, meant: Variant, dtype: DType) -> str:
        return "let no padding take part: pad a maximum with -inf"


def _dwarfs_input(axis: Axis) -> bool:
    """Return whether the window or the padding is so much longer than the input that nobody would write it out."""
    longest = longest_filled_window(axis)
    return axis.extent > longest or axis.size + axis.pad_before > longest


def _fits_in_memory(variant: Variant, clues: Clues, fills_overhang: bool) -> bool:
    return filled_plane_cells(variant, variant.input_shape, variant.axes, fills_overhang) <= clues.most_filled_cells
