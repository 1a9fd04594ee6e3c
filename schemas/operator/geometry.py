"""The ways in which frameworks lay windows along one axis. Each lowers to a plan's `Axis` and can show its sum."""

from enum import Enum, auto
from typing import NamedTuple

from poolserve.kernels.plan import Axis, Divisor


class Rounding(Enum):
    FLOOR = auto()
    CEIL = auto()  # a last window that starts past the input is dropped
    CEIL_KEEP = auto()  # it is kept
    SAME_UPPER = auto()  # ceil(size / stride) windows; an odd unit of padding goes at the end
    SAME_LOWER = auto()  # it goes at the start


SAME = (Rounding.SAME_UPPER, Rounding.SAME_LOWER)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Sliding(NamedTuple):
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    rounding: Rounding = Rounding.FLOOR

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def lower(self, size: int) -> Axis:
        kernel, stride, dilation, before, after, rounding = self
        if rounding in SAME:
            out = ceil_div(size, stride)
            padding = max((out - 1) * stride + self.extent - size, 0)
            before = (padding + (rounding is Rounding.SAME_LOWER)) // 2
            after = padding - before
        else:
            out = self._unclipped(size) - (self.dropped(size) is not None)
        return Axis(size, out, kernel, stride, dilation, before, after)

    def room(self, size: int) -> int:
        """The largest extent that leaves one window."""
        return size + self.before + self.after + (0 if self.rounding is Rounding.FLOOR else self.stride - 1)

    def _unclipped(self, size: int) -> int:
        return (self.room(size) - self.extent) // self.stride + 1

    def dropped(self, size: int) -> int | None:
        """Where the last window would have started, if it is dropped."""
        if self.rounding is not Rounding.CEIL:
            return None
        start = (self._unclipped(size) - 1) * self.stride - self.before
        return start if start >= size else None

    def formula(self, size: int) -> str:
        out = self.lower(size).out
        if self.rounding in SAME:
            return f"ceil({size} / {self.stride}) = {out}"
        name = "floor" if self.rounding is Rounding.FLOOR else "ceil"
        extent = self.kernel if self.dilation == 1 else f"({self.dilation} * ({self.kernel} - 1) + 1)"
        formula = f"{name}(({size} + {self.before} + {self.after} - {extent}) / {self.stride}) + 1"
        if (start := self.dropped(size)) is None:
            return f"{formula} = {out}"
        return f"{formula} = {out + 1}, less the last window, which would start at {start}, past the input = {out}"


class Adaptive(NamedTuple):
    out: int | None  # None keeps the size

    def lower(self, size: int) -> Axis:
        return Axis.spread(size, size if self.out is None else self.out)

    def formula(self, size: int) -> str:
        out = self.lower(size).out
        if out <= 1:
            return f"one window over all {size} cells = 1" if out else "no windows = 0"
        return f"windows from floor(i * {size} / {out}) up to ceil((i + 1) * {size} / {out}) = {out}"


class Unpooling(NamedTuple):
    kernel: int
    stride: int
    before: int
    after: int
    out: int | None  # in place of the natural size

    def natural(self, size: int) -> int:
        return (size - 1) * self.stride + self.kernel - self.before - self.after

    def lower(self, size: int) -> Axis:
        out = self.natural(size) if self.out is None else self.out
        return Axis(size, out, self.kernel, self.stride, 1, self.before, self.after)

    def formula(self, size: int) -> str:
        formula = f"({size} - 1) * {self.stride} + {self.kernel} - {self.before} - {self.after} = {self.natural(size)}"
        return formula if self.out is None else f"{formula}, replaced by the size asked for = {self.out}"


Windows = Sliding | Adaptive | Unpooling


def taps(axis: Axis, window: int) -> range:
    """The positions of one window's taps, padding included, in integers that cannot overflow."""
    if axis.adaptive:
        return range(window * axis.size // axis.out, ceil_div((window + 1) * axis.size, axis.out))
    start = window * axis.stride - axis.pad_before
    return range(start, start + axis.kernel * axis.dilation, axis.dilation)


def cells(axis: Axis, window: int) -> range:
    """The taps that lie on the input."""
    every = taps(axis, window)
    return range(max(every.start, every.start % every.step), min(every.stop, axis.size), every.step)


def counted(axis: Axis, divisor: Divisor, window: int) -> int:
    """This axis's factor of one window's divisor."""
    if divisor is Divisor.REAL:
        return len(cells(axis, window))
    every = taps(axis, window)
    return len(range(every.start, min(every.stop, axis.size + axis.pad_after), every.step))


def skips_last_cells(axis: Axis) -> bool:
    """Whether the windows end before the input does. Under SAME, some builds then pad by less than 0."""
    return (axis.out - 1) * axis.stride + axis.extent < axis.size


def empty_window(axis: Axis) -> int | None:
    """A window with no cell on the input. One between the ends needs taps further apart than the input is long."""
    between = range(1, min(axis.out, 4096)) if axis.dilation > axis.size else ()
    return next((window for window in (0, *between, axis.out - 1) if axis.out > 0 and not cells(axis, window)), None)
