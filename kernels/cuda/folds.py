"""What a thread does with the taps of its window, for each reduction and dtype."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numba.cuda.extending import register_jitable

from poolserve.kernels.cuda.geometry import Walk
from poolserve.kernels.cuda.primitives import LANES, load_lanes
from poolserve.kernels.plan import Array, Shape

SMALL = 3  # the most taps per axis that the unrolled variants take

# Per lane: the offset of its window, its running result, and the offset of its maximum within the window.
Lanes = tuple[Array, Array, Array]


class Fold(Enum):
    MAX = auto()
    SUM = auto()
    NORM = auto()  # a sum of transformed terms, and its root
    MAGNITUDE = auto()  # the largest absolute value, or the smallest if the power is -1


SUMS = Fold.SUM, Fold.NORM


class Specialisation(NamedTuple):
    """All that is fixed when a pooling kernel is compiled. The compiler drops the branches on it."""

    fold: Fold
    source: np.dtype[Any]
    target: np.dtype[Any]
    indexed: bool  # it also writes where each maximum lies
    wide: bool  # lanes are adjacent channels, moved by one instruction, rather than planes
    unrolled: bool  # loads SMALL x SMALL taps with no branch; unless wide, a row's are adjacent and may overrun it

    @property
    def number(self) -> Any:
        """The type to compute in. Long sums run in float64, so that their error does not grow with the window."""
        if self.fold in SUMS and not self.unrolled:
            return np.float64
        return np.float32 if self.source == np.float16 else self.source.type


class Terms(NamedTuple):
    """The reduction's parameters. The defaults change nothing."""

    empty: float = -np.inf  # the maximum of no real cell
    carried: bool = False  # the source is an earlier pass's maxima, whose indices come with it
    through_float16: bool = False
    absolute: bool = False
    power: float = 1.0
    weighted: bool = False  # a sum is divided by its window's weight
    divisor: float = 1.0
    root: float = 1.0


@register_jitable
def raised(value: Any, power: float) -> Any:
    if power == 1:
        return value
    if power == 2:
        return value * value
    return math.sqrt(value) if power == 0.5 and value >= 0 else value**power


@register_jitable
def term(value: Any, terms: Terms) -> Any:
    rounded = np.float64(np.float16(value)) if terms.through_float16 else value
    return raised(abs(rounded) if terms.absolute else rounded, terms.power)


def window_reducer(variant: Specialisation) -> Callable[..., None]:
    """Return a device function that reduces one window in every lane."""
    wide = variant.wide
    unrolled = variant.unrolled
    number = variant.number
    summed = variant.fold in SUMS
    normed = variant.fold is Fold.NORM
    magnitude = variant.fold is Fold.MAGNITUDE
    floating = variant.source.kind == "f"
    adjacent = unrolled and not wide
    start = number(0 if summed else -np.inf if floating else np.iinfo(number).min)

    @register_jitable
    def take(x: Array, lanes: Lanes, terms: Terms, offset: int, real: bool) -> None:
        bases, totals, winners = lanes
        if wide:
            channels = load_lanes(x, bases[0] + (offset if real else 0))
        for lane in range(LANES):
            value, total = number(channels[lane] if wide else x[bases[lane] + offset]), totals[lane]
            if summed:
                totals[lane] = total + (term(value, terms) if normed else value) if real else total
            else:
                value = number(terms.power) * abs(value) if magnitude else value
                wins = ((value > total) | (value != value)) & real  # the first maximum, or the last NaN
                totals[lane] = value if wins else total
                winners[lane] = offset if wins else winners[lane]

    @register_jitable
    def take_row(x: Array, lanes: Lanes, terms: Terms, offset: int, step: int, taps: int) -> None:
        if unrolled:  # by hand, since the compiler keeps loops of this size
            take(x, lanes, terms, offset, taps > 0 or not summed)
            take(x, lanes, terms, offset + (1 if adjacent else step), taps > 1)
            take(x, lanes, terms, offset + (2 if adjacent else 2 * step), taps > 2)
        else:
            while taps > 0:
                take(x, lanes, terms, offset, True)
                offset, taps = offset + step, taps - 1

    @register_jitable
    def reduce_window(
        x: Array, lanes: Lanes, terms: Terms, walks: tuple[Walk, ...], taps: Shape, weight: float
    ) -> None:
        _, totals, winners = lanes
        down, across = walks[1].step, walks[2].step
        for lane in range(LANES):
            totals[lane], winners[lane] = start, 0
        for layer in range(taps[0]):
            top = layer * walks[0].step
            if unrolled:
                # A missing row reads the last one again, which changes no maximum, so only sums mask it.
                rows, columns, none = np.int32(taps[1]), np.int32(taps[2]), np.int32(0)
                second, third = top + down * min(taps[1] - 1, 1), top + down * min(taps[1] - 1, 2)
                take_row(x, lanes, terms, top, across, columns)
                take_row(x, lanes, terms, second, across, none if summed and rows < 2 else columns)
                take_row(x, lanes, terms, third, across, none if summed and rows < 3 else columns)
            else:
                for row in range(taps[1]):
                    take_row(x, lanes, terms, top + row * down, across, taps[2])
        for lane in range(LANES):
            if summed:
                mean = totals[lane] / number((max(weight, 1.0) if terms.weighted else 1.0) * terms.divisor)
                totals[lane] = raised(mean, terms.root) if normed else mean
            elif magnitude:  # a share with no tap gives what the next pass ignores
                totals[lane] = abs(totals[lane]) if taps[0] > 0 or terms.power < 0 else number(0)
            elif floating:
                totals[lane] = totals[lane] if weight > 0 else number(terms.empty)

    return reduce_window
