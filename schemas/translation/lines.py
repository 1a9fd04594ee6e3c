"""What a plan computes, free of how its parameters spell it, and whether two plans compute the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from poolserve.kernels.plan import Axis, Divisor, Plan, Reduction
from poolserve.schemas.operator.geometry import cells, counted
from poolserve.schemas.operator.inputs import Input

FEW = 32  # windows at each end that are compared one by one where no shortcut is safe


@dataclass(frozen=True)
class Line:
    """One pooled axis. A sum is divided by the product of its lines' weights: the taps counted, times `scale`."""

    name: str
    axis: Axis
    divisor: Divisor | None = Divisor.REAL
    scale: Fraction | int = 1

    def weight(self, window: int) -> Fraction | int:
        return self.scale * (counted(self.axis, self.divisor, window) if self.divisor else 1)

    @cached_property
    def landmarks(self) -> list[int]:
        """The windows worth comparing: the first, the last, and those at each edge. Between them nothing changes."""
        axis = self.axis
        ends = FEW if axis.adaptive or axis.dilation > 1 else 2
        if axis.out <= 2 * ends + 4:
            return list(range(axis.out))
        edges = [edge - reach for edge in (0, axis.size, axis.size + axis.pad_after) for reach in (0, axis.extent)]
        around = [(edge + axis.pad_before) // axis.stride + shift for edge in edges for shift in (-1, 0, 1)]
        return sorted({*range(ends), *range(axis.out - ends, axis.out), *(o for o in around if 0 <= o < axis.out)})

    @cached_property
    def copies(self) -> bool:
        """Whether each window holds exactly one cell."""
        if self.axis.adaptive:
            return self.axis.out % self.axis.size == 0
        provable = self.axis.dilation == 1 or self.axis.out <= 2 * FEW
        return provable and all(len(cells(self.axis, window)) == 1 for window in self.landmarks)

    @cached_property
    def is_identity(self) -> bool:
        same = same_windows(self, unit(self.axis.size))
        return same and all(self.weight(window) == 1 for window in self.landmarks)

    @property
    def is_whole(self) -> bool:
        return self.axis.out == 1 and len(cells(self.axis, 0)) == self.axis.size


class Term(NamedTuple):
    """What is combined over a window: the maximum if `power` is None, else the root of a sum of powers."""

    power: float | None
    absolute: bool = False


def unit(size: int) -> Line:
    return Line("", Axis(size, size))


def canonical(axis: Axis) -> Axis:
    """One form for equal axes: adaptive windows become fixed ones if they can, and idle dilation is dropped."""
    if not axis.adaptive or axis.out == 0:
        return replace(axis, dilation=1) if axis.kernel == 1 and axis.dilation > 1 else axis
    size, out = axis.size, axis.out
    whole, rest = divmod(size, out)
    if size == 1:
        return Axis(size, out, out, 1, 1, out - 1, out - 1)
    if rest == 1:
        return Axis(size, out, whole + 1, whole)
    return Axis(size, out, whole + 2, whole + 1, 1, 1, 1) if rest == out - 1 else axis


def lines_of(x: Input, plan: Plan) -> list[Line]:
    lines = [Line(x.axis_name(index), canonical(axis)) for index, axis in enumerate(x.axes)]
    if plan.reduction is Reduction.MAX or any(axis.adaptive for axis in x.axes):
        return lines
    if plan.norm:
        if plan.norm.rescale:
            return [replace(line, scale=Fraction(1, line.axis.kernel)) for line in lines]
        return [replace(line, divisor=None) for line in lines]
    if isinstance(plan.divisor, Divisor):
        return [replace(line, divisor=plan.divisor) for line in lines]
    # Each line takes its kernel's share of a fixed divisor, so that it can also be pooled on its own.
    first, *rest = [replace(line, divisor=None, scale=line.axis.kernel) for line in lines]
    return [replace(first, scale=Fraction(plan.divisor, math.prod(line.axis.kernel for line in rest))), *rest]


def term_of(plan: Plan, lines: Sequence[Line]) -> Term:
    if plan.norm:
        return Term(plan.norm.power, plan.norm.absolute or plan.norm.power % 2 == 0)
    # The maximum of one cell is also its sum.
    return Term(None) if plan.reduction is Reduction.MAX and not all(line.copies for line in lines) else Term(1)


def landmarks(one: Line, other: Line) -> list[int]:
    return one.landmarks if one.landmarks == other.landmarks else sorted({*one.landmarks, *other.landmarks})


def same_windows(one: Line, other: Line) -> bool:
    a, b = one.axis, other.axis
    if (a.size, a.out) != (b.size, b.out):
        return False
    if a.out > 2 * FEW and (a.adaptive or b.adaptive or a.dilation > 1 or b.dilation > 1):
        return replace(a, pad_after=0) == replace(b, pad_after=0)
    return all(cells(a, window) == cells(b, window) for window in landmarks(one, other))


def weight_ratio(one: Line, other: Line) -> Fraction | None:
    """Of two lines with the same windows: the ratio of their weights, if all windows share one."""
    axis = one.axis
    long_edges = axis.dilation > 1 and axis.out > 2 * FEW and axis.extent >= FEW * axis.stride
    if long_edges and (one.divisor, axis.pad_after) != (other.divisor, other.axis.pad_after):
        return None
    pairs = {(one.weight(window), other.weight(window)) for window in landmarks(one, other) if cells(axis, window)}
    ratios = {Fraction(*pair) for pair in pairs} or {Fraction(1)}
    return ratios.pop() if len(ratios) == 1 else None


def same_weights(ones: Sequence[Line], others: Sequence[Line]) -> bool:
    ratios = list(map(weight_ratio, ones, others))
    return math.prod(ratio or 0 for ratio in ratios) == 1


def distance(one: Line, other: Line) -> int:
    """How far the second line's windows are from the first's. To lose a cell is worse than to gain one."""
    pairs = [(cells(one.axis, window), cells(other.axis, window)) for window in one.landmarks]
    losses = [loss for a, b in pairs for loss in ((b[0] - a[0], a[-1] - b[-1]) if a and b else (len(a), -len(b)))]
    return sum(max(3 * loss, -2 * loss) for loss in losses)
