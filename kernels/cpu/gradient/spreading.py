"""An average's gradient by the `spread` loop: its tables and its cost."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu.gradient import tables
from poolserve.kernels.cpu.gradient.method import Method
from poolserve.kernels.cpu.jit.routines import Routine
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.sums import Total
from poolserve.kernels.cpu.loops import entry, spread
from poolserve.kernels.cpu.program import CALL_SECONDS, CYCLES_PER_SECOND, one_cell
from poolserve.kernels.cpu.simd import permute
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Axis, Plan


def divisors(plan: Plan, windows: Sequence[range], dtype: DType) -> Array:
    """Return the divisors of the given windows on each axis, in a shape that broadcasts over planes and channels."""
    counted_taps, constant = plan.division
    product = np.array(constant)
    for axis, some in zip(plan.axes, windows, strict=True):
        counts = axis.counted(counted_taps, np.arange(some.start, some.stop)) if counted_taps else [1]
        product = np.multiply.outer(product, np.maximum(counts[:1] if np.ptp(counts) == 0 else counts, 1))
    return product.astype(dtype)[..., None]


class _Rowing(NamedTuple):
    """A way to see a plane as rows: its first `row_axes` axes number them, and the rest lie along each row."""

    cycles: float = math.inf
    row_axes: int = 0
    strip: int = 0
    entries: int = 0  # of its tables


def _longest_strip(axes: Sequence[Axis], inner: int, lanes: Lanes) -> int:
    """Return the most cells of a row whose windows surely fit in one vector, or 0 if one cell's may not."""
    if not axes:
        return lanes.count
    first, *others = axes
    cells, windows = (inner * math.prod(getattr(axis, side) for axis in others) for side in ("size", "out"))
    room = lanes.count // windows  # of windows along the first axis
    if first.out <= room:
        return lanes.count
    moves = (room - 1) * first.size // first.out - 1 if first.adaptive else room * first.stride - first.extent
    return max(min(moves * cells + 1, lanes.count), 0)


def _band(columns: int) -> int:
    return max(tables.CELLS_AT_ONCE // columns, 2)


def _rowings(plan: Plan, lanes: Lanes) -> Iterator[_Rowing]:
    reads = plan.output_size // plan.outer
    at_once = tables.planes_at_once(plan)
    for row_axes in range(len(plan.axes) + 1):
        sides = plan.axes[:row_axes], plan.axes[row_axes:]
        down, across = (math.prod(axis.most_windows for axis in side) for side in sides)
        rows, columns = (math.prod(axis.size for axis in side) for side in sides)
        strip = _longest_strip(sides[1], plan.inner, lanes)
        strips = -(-columns * plan.inner // max(strip, 1))
        entries = at_once * (rows * down + reads) + strips * lanes.count * across
        if strip and down + across <= tables.MOST_CHAIN and entries <= tables.MOST_ENTRIES:
            taps = (down + across) * (0.6 if (down, across) in spread.UNROLLED else 1.3)
            starting = tables.START_CYCLES / min(at_once * rows, _band(columns * plan.inner))
            cycles = rows * strips * (2 + taps + starting) + 5 * reads / lanes.count
            yield _Rowing(plan.outer * cycles, row_axes, strip, entries)


class SpreadSums(Method):
    """An average's gradient by the `spread` loop. Its estimate is infinite if cells lie in too many windows."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lanes = Total(plan.dtype)
        cycles, self._row_axes, self._strip, entries = min(_rowings(plan, self._lanes), default=_Rowing())
        self._row = plan.inner * math.prod(axis.out for axis in plan.axes[self._row_axes :])
        self._held = (self._row // self._lanes.count + 2) * self._lanes.count
        self.routines = [spread_routine(plan.dtype)]
        self.seconds = CALL_SECONDS + cycles / CYCLES_PER_SECOND
        reads = tables.planes_at_once(plan) * plan.output_size // plan.outer
        self._own_bytes = (self._held + reads + 3 * self._lanes.count) * self._lanes.cell_bytes
        self.scratch_bytes = self._own_bytes + tables.BUILDING_BYTES * entries

    @tables.kept_if_recent
    def job(self) -> spread.Spreading:
        plan = self._plan
        lanes = self._lanes
        at_once = tables.planes_at_once(self._plan)
        rows = tables.windows_over([Axis(at_once, at_once), *plan.axes[: self._row_axes]])
        columns = tables.windows_over([*plan.axes[self._row_axes :], Axis(plan.inner, plan.inner)])
        firsts = np.arange(0, len(columns), self._strip)
        cells = tables.by_strip(columns, firsts, np.minimum(len(columns) - firsts, self._strip), lanes.count)
        starts = cells.min((1, 2), initial=self._row - 1, where=cells >= 0)
        orders = np.ascontiguousarray(np.maximum(cells - starts[:, None, None], -1))
        each = divisors(plan, [range(axis.out) for axis in plan.axes], np.dtype(f"f{lanes.cell_bytes}"))
        return spread.Spreading(
            planes=plan.outer,
            at_once=at_once,
            reads=plan.output_size // plan.outer,
            rows=len(rows) // at_once,
            columns=len(columns),
            strip=self._strip,
            band=_band(len(columns)),
            down=rows.shape[1],
            across=columns.shape[1],
            held=self._held,
            sources=np.where(rows < 0, 0, self._held + rows * self._row).ravel(),
            starts=starts,
            orders=tables.as_bytes(permute.order_table(orders, lanes.cell_bytes), lanes),
            divisors=tables.as_bytes(np.broadcast_to(each, (at_once, *plan.output_shape[1:])), lanes),
        )

    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        self.routines[0].run(gradient, result, result, np.zeros(self._own_bytes, np.uint8), self.job(), ())


@functools.cache
def spread_routine(dtype: DType) -> Routine:
    return entry.routine("spread", spread.loop, Total(dtype), lambda: (SpreadSums(one_cell(dtype)).job(), ()))
