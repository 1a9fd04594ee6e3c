"""A plan in the one form that the kernels loop over: `(planes, depth, height, width, inner)`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Options
from poolserve.kernels.plan import Axis, Divisor, Plan, real_taps, taps_before

for _function in (taps_before, real_taps):
    inlined(_function)

UNCOUNTED, COUNT_REAL, COUNT_PADDED = range(3)


class KernelAxis(NamedTuple):
    """An `Axis` as a tuple of numbers, which is what compiled code can read."""

    size: int
    out: int
    kernel: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int
    adaptive: bool
    interior_start: int
    interior_end: int
    period: int  # see `Lattice`
    shares: bool  # whether windows overlap enough to share work
    counting: int  # which taps go into a sum's divisor: UNCOUNTED, COUNT_REAL or COUNT_PADDED
    step: int  # input cells from one position on this axis to the next


class Workload(NamedTuple):
    """A whole `Geometry` for compiled code, with what the lanes need at run time."""

    depth: KernelAxis
    height: KernelAxis
    width: KernelAxis
    inner: int
    divisor: float  # multiplied by each axis's count
    options: Options


class Loop(NamedTuple):
    """A loop that moves through the input and the output in equal steps."""

    times: int
    read: int  # how far each turn moves
    write: int


class Box(NamedTuple):
    """The outputs that one call computes."""

    plane_start: int
    plane_end: int
    z_start: int
    z_end: int
    y_start: int
    y_end: int
    x_start: int
    x_end: int


@inlined
def is_interior(line: KernelAxis, o: int) -> bool:
    return line.interior_start <= o < line.interior_end


@inlined
def alike_until(line: KernelAxis, o: int, end: int) -> int:
    """Return where the run of windows that are mere shifts of window `o` ends, but at most `end`."""
    return min(line.interior_end, end) if is_interior(line, o) else o + 1


@inlined
def window(line: KernelAxis, o: int) -> tuple[int, int]:
    """Return the first input cell of window `o`, and how many input cells it has."""
    if is_interior(line, o):
        return o * line.stride - line.pad_before, line.kernel
    return real_taps(line, o)


@inlined
def reach(line: KernelAxis, start: int, end: int) -> tuple[int, int, int]:
    """Return the input cells under windows `start` to `end`, as a start and an end, and the padding before them."""
    if line.adaptive:
        last, count = window(line, end - 1)
        return window(line, start)[0], last + count, 0
    low = start * line.stride - line.pad_before
    high = (end - 1) * line.stride - line.pad_before + (line.kernel - 1) * line.dilation + 1
    first = min(max(low, 0), high)
    return first, max(min(high, line.size), first), first - low


@inlined
def counted(line: KernelAxis, o: int, real: int) -> float:
    """Return this axis's factor of the divisor of window `o`, which has `real` input cells."""
    if line.counting == UNCOUNTED:
        return 1.0
    if line.counting == COUNT_PADDED and real < line.kernel:
        real = taps_before(line, o, line.size + line.pad_after)
    return float(max(real, 1))


@inlined
def factor(line: KernelAxis, o: int) -> float:
    return counted(line, o, window(line, o)[1])


def identity_axis(size: int) -> Axis:
    return Axis(size, size)


def is_identity(axis: Axis) -> bool:
    """Whether each output is just the input cell at the same place."""
    return _tiles(axis) and axis.kernel == 1


def may_be_empty(axis: Axis) -> bool:
    """Whether some window might have no real cell."""
    before = axis.extent <= axis.pad_before
    after = (axis.out - 1) * axis.stride - axis.pad_before >= axis.size
    return not axis.adaptive and (before or after or (axis.kernel > 1 and axis.dilation > axis.size))


def group_size(axis: Axis) -> int:
    """Return how many consecutive windows share one pivot in a sweep, or 1 where sharing does not pay."""
    apart = axis.stride * axis.lattice.period
    pays = not axis.adaptive and axis.most_taps > 6 and axis.kernel > 2 * apart // axis.dilation + 4
    return -(-axis.extent // apart) * axis.lattice.period if pays else 1


def _tiles(axis: Axis) -> bool:
    """Whether the windows cover each cell once, so that more of the same can follow without a seam."""
    apart = axis.stride == axis.kernel or axis.out == 1
    contiguous = not axis.adaptive and axis.extent == axis.kernel
    return contiguous and apart and axis.pad_before == 0 and axis.out * axis.kernel == axis.size


@dataclass(frozen=True)
class Geometry:
    planes: int
    depth: Axis
    height: Axis
    width: Axis
    inner: int

    @classmethod
    def choices(cls, plan: Plan) -> list["Geometry"]:
        """Return the ways to regroup a plan's axes. All have the same cells and windows, but longer rows loop less.

        For example, a global pool of 7x7 planes can also be one window over each row of 49 cells.
        """
        planes = plan.outer
        axes = list(plan.axes)
        inner = plan.inner
        while len(axes) > 1 and is_identity(axes[0]):
            planes *= axes.pop(0).size
        while len(axes) > 1 and is_identity(axes[-1]):
            inner *= axes.pop().size
        choices = [cls._filled(planes, axes, inner)]
        while len(axes) > 1 and axes[-1].out == 1 and _tiles(axes[-1]) and _is_dense(axes[-2]):
            cells = axes.pop().size
            axes[-1] = _stretched(axes[-1], cells)
            choices.insert(0, cls._filled(planes, axes, inner))
        if inner > 1 and len(axes) < 3:  # channels may as well be one more axis
            choices.append(cls._filled(planes, [*axes, identity_axis(inner)], 1))
        if len(axes) == 1 and planes > 1 and not _tiles(axes[0]):  # and rows may as well stay planes
            choices.append(cls(planes, identity_axis(1), identity_axis(1), axes[0], inner))
        return choices

    @classmethod
    def _filled(cls, planes: int, axes: list[Axis], inner: int) -> "Geometry":
        first, *rest = axes
        if _tiles(first):
            planes, first = 1, Axis(planes * first.size, planes * first.out, first.kernel, first.kernel)
        if not rest:
            return cls(1, identity_axis(1), identity_axis(planes), first, inner)
        depth, height, width = [identity_axis(1), first, *rest][-3:]
        return cls(planes, depth, height, width, inner)

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.depth, self.height, self.width

    @property
    def rows(self) -> int:
        """The number of output rows in all planes and slices together."""
        return self.planes * self.depth.out * self.height.out

    @property
    def input_cells(self) -> int:
        return self.planes * self.depth.size * self.height.size * self.width.size * self.inner

    @property
    def output_cells(self) -> int:
        return self.rows * self.width.out * self.inner

    def counts(self, columns: int) -> tuple[int, ...]:
        return self.planes, self.depth.out, self.height.out, columns

    def workload(self, plan: Plan) -> Workload:
        counted_taps, divisor = plan.division
        counting = {None: UNCOUNTED, Divisor.REAL: COUNT_REAL, Divisor.PADDED: COUNT_PADDED}[counted_taps]
        row = self.width.size * self.inner
        steps = self.height.size * row, row, self.inner
        depth, height, width = (_line(axis, counting, step) for axis, step in zip(self.axes, steps, strict=True))
        return Workload(depth, height, width, self.inner, divisor, _options(plan))


def _is_dense(axis: Axis) -> bool:
    return not axis.adaptive and axis.dilation == 1


def _stretched(axis: Axis, cells: int) -> Axis:
    """Return the axis with each position widened to `cells` cells, as when the next axis is merged into it."""
    lengths = ("size", "kernel", "stride", "pad_before", "pad_after")
    return replace(axis, **{name: getattr(axis, name) * cells for name in lengths})


def _line(axis: Axis, counting: int, step: int) -> KernelAxis:
    if axis.adaptive:
        axis = Axis(axis.size, axis.out, adaptive=True)
        counting = min(counting, COUNT_REAL)
    fields = axis.size, axis.out, axis.kernel, axis.stride, axis.dilation, axis.pad_before, axis.pad_after
    return KernelAxis(
        *fields,
        axis.adaptive,
        axis.interior.start,
        axis.interior.stop,
        axis.lattice.period,
        group_size(axis) > 1,
        counting,
        step,
    )


def _options(plan: Plan) -> Options:
    if plan.norm:
        return Options(float(plan.norm.power), plan.norm.absolute)
    if plan.indexing is None:
        return Options(through_float16=plan.through_float16)
    depth, height, width = [1, 1, *(axis.size for axis in plan.axes)][-3:]
    period = 0 if plan.indexing.whole_tensor else depth * height * width
    narrow = plan.indexing.dtype == np.int32
    column_major = plan.indexing.column_major
    return Options(1.0, False, False, period, narrow, column_major, depth, height, width)
