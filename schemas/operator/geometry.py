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
_MOST_WINDOWS_SEARCHED = 4096


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Sliding(NamedTuple):
    """Windows of one size at a fixed step. Under SAME, `before` and `after` are worked out from the input's size."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    rounding: Rounding = Rounding.FLOOR

    @property
    def extent(self) -> int:
        """The cells from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    def lower(self, size: int) -> Axis:
        """Return the plan's axis for an input of this size."""
        if self.rounding in SAME:
            return self._lower_same(size)
        out = self._count_before_dropping(size)
        if self.dropped(size) is not None:
            out -= 1
        return Axis(size, out, self.kernel, self.stride, self.dilation, self.before, self.after)

    def _lower_same(self, size: int) -> Axis:
        """Pad just enough for ceil(size / stride) windows. A kernel of 4 with stride 2 needs 3 more cells on 5."""
        out = ceil_div(size, self.stride)
        unpadded = Axis(size, out, self.kernel, self.stride, self.dilation)
        padding = unpadded.overhang
        if not padding:
            return unpadded
        before = padding // 2 if self.rounding is Rounding.SAME_UPPER else ceil_div(padding, 2)
        return Axis(size, out, self.kernel, self.stride, self.dilation, before, padding - before)

    def padded_size(self, size: int) -> int:
        """Return an input's size with its padding. Under SAME, a kernel of 4 with stride 2 makes 5 cells 8."""
        if self.rounding not in SAME:
            return self.before + size + self.after
        axis = self._lower_same(size)
        return axis.pad_before + size + axis.pad_after

    def room(self, size: int) -> int:
        """Return the largest extent that leaves one window. Under ceil, a window may hang over by less than a step."""
        padded = size + self.before + self.after
        if self.rounding is Rounding.FLOOR:
            return padded
        return padded + self.stride - 1

    def _count_before_dropping(self, size: int) -> int:
        return (self.room(size) - self.extent) // self.stride + 1

    def dropped(self, size: int) -> int | None:
        """Return where the last window would have started, if it is dropped for starting past the input.

        On 4 cells, a kernel of 1 with stride 2 rounds up to windows at 0, 2 and 4, so this returns 4.
        """
        if self.rounding is not Rounding.CEIL:
            return None
        start = (self._count_before_dropping(size) - 1) * self.stride - self.before
        return start if start >= size else None

    def formula(self, size: int) -> str:
        """Return the sum that gives the output's size, such as `floor((8 + 0 + 0 - 2) / 2) + 1 = 4`."""
        out = self.lower(size).out
        if self.rounding in SAME:
            return f"ceil({size} / {self.stride}) = {out}"
        function = "floor" if self.rounding is Rounding.FLOOR else "ceil"
        extent = str(self.kernel)
        if self.dilation != 1:
            extent = f"({self.dilation} * ({self.kernel} - 1) + 1)"
        formula = f"{function}(({size} + {self.before} + {self.after} - {extent}) / {self.stride}) + 1"
        start = self.dropped(size)
        if start is None:
            return f"{formula} = {out}"
        return f"{formula} = {out + 1}, less the last window, which would start at {start}, past the input = {out}"


class Adaptive(NamedTuple):
    """A given number of windows, spread over the input. Global pooling has one."""

    out: int | None  # None keeps the size

    def lower(self, size: int) -> Axis:
        return Axis.spread(size, size if self.out is None else self.out)

    def formula(self, size: int) -> str:
        out = self.lower(size).out
        if out == 0:
            return "no windows = 0"
        if out == 1:
            return f"one window over all {size} cells = 1"
        return f"windows from floor(i * {size} / {out}) up to ceil((i + 1) * {size} / {out}) = {out}"


class Unpooling(NamedTuple):
    """The windows of the pooling that is undone. They only serve to give the output's size."""

    kernel: int
    stride: int
    before: int
    after: int
    out: int | None  # in place of the natural size

    def natural(self, size: int) -> int:
        """Return the output's size if none is asked for: the least that pools to `size` windows."""
        return (size - 1) * self.stride + self.kernel - self.before - self.after

    def lower(self, size: int) -> Axis:
        out = self.natural(size) if self.out is None else self.out
        return Axis(size, out, self.kernel, self.stride, 1, self.before, self.after)

    def formula(self, size: int) -> str:
        formula = f"({size} - 1) * {self.stride} + {self.kernel} - {self.before} - {self.after} = {self.natural(size)}"
        if self.out is None:
            return formula
        return f"{formula}, replaced by the size asked for = {self.out}"


Windows = Sliding | Adaptive | Unpooling


class WindowLimit(NamedTuple):
    """The largest kernel and stride that one call should have along an axis."""

    kernel: int
    stride: int | None = None  # None allows any

    def allows(self, kernel: int, stride: int) -> bool:
        return kernel <= self.kernel and (self.stride is None or stride <= self.stride)

    @property
    def largest_tile(self) -> int:
        """The largest kernel that may also be the stride."""
        if self.stride is None:
            return self.kernel
        return min(self.kernel, self.stride)


def taps(axis: Axis, window: int) -> range:
    """Return the positions of one window's taps, padding included, in integers that cannot overflow."""
    if axis.adaptive:
        return range(window * axis.size // axis.out, ceil_div((window + 1) * axis.size, axis.out))
    start = window * axis.stride - axis.pad_before
    return range(start, start + axis.kernel * axis.dilation, axis.dilation)


def cells(axis: Axis, window: int) -> range:
    """Return the positions of one window's taps that lie on the input. Of -1, 1, 3, 5 on 5 cells, those are 1 and 3."""
    positions = taps(axis, window)
    first = positions.start
    if first < 0:
        first %= positions.step
    return range(first, min(positions.stop, axis.size), positions.step)


def counted(axis: Axis, divisor: Divisor, window: int) -> int:
    """Return how many of a window's taps an average counts along this axis. The divisor is the product over axes."""
    if divisor is Divisor.REAL:
        return len(cells(axis, window))
    positions = taps(axis, window)
    end_of_padding = axis.size + axis.pad_after
    return len(range(positions.start, min(positions.stop, end_of_padding), positions.step))


def skips_last_cells(axis: Axis) -> bool:
    """Return whether the windows span less than the input. Under SAME, some builds then pad by less than 0."""
    return axis.span < axis.size


def empty_window(axis: Axis) -> int | None:
    """Return the number of a window that holds no input cell, or None if there is no such window."""
    if axis.out < 1:
        return None
    # A window between the first and the last can miss the input only if its taps step right over it.
    leading = 1
    if axis.dilation > axis.size:
        leading = min(axis.out, _MOST_WINDOWS_SEARCHED)
    for window in (*range(leading), axis.out - 1):
        if not cells(axis, window):
            return window
    return None
