"""What a plan computes, free of how its parameters spell it, at one size or at every size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction, Shape
from poolserve.schemas.operator.geometry import (
    SAME,
    Adaptive,
    Rounding,
    Sliding,
    Windows,
    ceil_div,
    cells,
    counted,
    empty_window,
)
from poolserve.schemas.operator.inputs import Input

WHOLE = Adaptive(1)
IDENTITY = Sliding()
Edges = tuple[int, int]  # how far the taps that an average counts reach beyond each end of the input


@dataclass(frozen=True)
class Line:
    """One pooled axis. Two lines have the same windows if they have the same `form`."""

    window: Windows
    sizes: tuple[int, ...]  # the given one. If the size varies, others follow, at which a call must be legal too.
    divisor: Divisor | None = None  # None for a plain sum, or a maximum

    @property
    def varies(self) -> bool:
        return len(self.sizes) > 1

    @cached_property
    def axis(self) -> Axis:
        return _as_fixed(self.window.lower(self.sizes[0]))

    @cached_property
    def form(self) -> Windows:
        """Sliding windows that round down, wherever those will do."""
        window, axis = self.window, self.axis
        if self.varies:
            return (
                IDENTITY if window == Adaptive(None) else _rounded_down(window) if type(window) is Sliding else window
            )
        if axis.adaptive:
            return Adaptive(axis.out)
        if self.is_whole:
            return IDENTITY if axis.size == 1 else WHOLE
        overhang = (axis.out - 1) * axis.stride + axis.extent - axis.pad_before - axis.size
        return Sliding(axis.kernel, axis.stride, axis.dilation, axis.pad_before, max(overhang, 0))

    @cached_property
    def weight(self) -> int | Edges:
        """What a window's sum is divided by: a number if that is the same for all, else which taps it counts."""
        axis = self.axis
        if self.divisor is None:
            return 1
        if not self.varies and axis.out == 1:
            return max(counted(axis, self.divisor, 0), 1)
        form = self.form
        if not isinstance(form, Sliding):
            is_even = not self.varies and axis.out > 0 and self.longest == ceil_div(axis.size, axis.out)
            return self.longest if is_even else (0, 0)
        if form.rounding in SAME:
            return form.kernel if self.divisor is Divisor.PADDED else (0, 0)
        after = form.after if isinstance(self.window, Sliding) and self.window.rounding in SAME else axis.pad_after
        edges = (form.before, min(after, form.after)) if self.divisor is Divisor.PADDED else (0, 0)
        return form.kernel if edges == (form.before, form.after) else edges

    @property
    def longest(self) -> int:
        """The cells of the longest adaptive window."""
        return ceil_div(self.axis.size + self.axis.out - math.gcd(self.axis.size, self.axis.out), self.axis.out)

    @property
    def is_idle(self) -> bool:
        return self.form == IDENTITY and self.weight == 1

    @property
    def is_whole(self) -> bool:
        """Whether the size is known, and one window holds every cell."""
        return not self.varies and self.axis.out == 1 and len(cells(self.axis, 0)) == self.axis.size

    @property
    def is_tiling(self) -> bool:
        """Whether the windows lie side by side from the first cell on."""
        form = self.form
        return form == WHOLE or (isinstance(form, Sliding) and form == Sliding(form.kernel, form.kernel))

    @property
    def may_have_empty_window(self) -> bool:
        """Whether a window holds no cell, at the given size or at any other that the line stands for."""
        form = self.form
        if self.varies and isinstance(form, Sliding) and max(form.before, form.after) >= form.extent:
            return True
        return empty_window(self.axis) is not None

    def done(self) -> "Line":
        """The axis once it is pooled."""
        return Line(IDENTITY, tuple(self.window.lower(size).out for size in self.sizes))


def _as_fixed(axis: Axis) -> Axis:
    """Adaptive windows as fixed ones if they can be, and without a dilation that has no effect."""
    if not axis.adaptive or axis.out == 0:
        return replace(axis, dilation=1) if axis.kernel == 1 and axis.dilation > 1 else axis
    size, out = axis.size, axis.out
    whole, rest = divmod(size, out)
    if size == 1:
        return Axis(size, out, out, 1, 1, out - 1, out - 1)
    if rest == 1:
        return Axis(size, out, whole + 1, whole)
    return Axis(size, out, whole + 2, whole + 1, 1, 1, 1) if rest == out - 1 else axis


def _rounded_down(window: Sliding) -> Sliding:
    """The same windows at every size. Rounding up is more padding at the end, and so is SAME if its start is fixed."""
    kernel, stride, dilation, before, after, rounding = window
    dilation, most = dilation if kernel > 1 else 1, window.extent - 1
    if rounding in SAME:
        odd_first = rounding is Rounding.SAME_LOWER
        before = (most + odd_first) // 2
        if before != (max(most + 1 - stride, 0) + odd_first) // 2:
            return Sliding(kernel, stride, dilation, rounding=rounding)
        after = most - before
    elif rounding is Rounding.CEIL:  # it drops one window, if that starts past the input
        after = max(min(after + stride - 1, most), after - 1)
    elif rounding is Rounding.CEIL_KEEP:
        after += stride - 1
    return Sliding(kernel, stride, dilation, before, after)


class Kept(NamedTuple):
    """An axis that is not pooled."""

    size: int
    varies: bool = False


Dim = Line | Kept


@dataclass(frozen=True)
class Assignment:
    """Pooling to be done: each window's maximum, or its sum or norm over the product of the lines' weights."""

    dims: tuple[Dim, ...]
    reduction: Reduction
    power: float = 1
    indexing: Indexing | None = None
    fill: int | float = 0  # what a window with no cell gives, and so what padding must hold
    repeats_cells: bool = False  # whether a maximum's windows are filled up with their own cells, and not with `fill`

    @cached_property
    def lines(self) -> dict[int, Line]:
        return {axis: dim for axis, dim in enumerate(self.dims) if isinstance(dim, Line)}

    @property
    def is_even(self) -> bool:
        return all(isinstance(line.weight, int) for line in self.lines.values())

    def with_lines(self, lines: Mapping[int, Line]) -> "Assignment":
        return replace(self, dims=tuple(lines.get(axis, dim) for axis, dim in enumerate(self.dims)))


def shapes(dims: tuple[Dim, ...]) -> list[Shape]:
    """The given shape, and then the others at which a call must be legal."""
    sizes = [dim.sizes if isinstance(dim, Line) else (dim.size,) for dim in dims]
    return [tuple(each[probe % len(each)] for each in sizes) for probe in range(max(map(len, sizes)))]


def division(x: Input, plan: Plan) -> tuple[Divisor | None, Fraction]:
    """Which taps a plan's sums are divided by, and what they are then multiplied by."""
    if plan.norm and plan.norm.rescale:
        return Divisor.REAL, Fraction(math.prod(axis.kernel for axis in x.axes))
    if plan.reduction is not Reduction.AVG:
        return None, Fraction(1)
    if isinstance(x.windows[0], Adaptive):
        return Divisor.REAL, Fraction(1)
    return (plan.divisor, Fraction(1)) if isinstance(plan.divisor, Divisor) else (None, Fraction(1, plan.divisor))
