"""The offsets of the maxima by the `winners` loop: its tables and its cost."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu.geometry import identity_axis, may_be_empty
from poolserve.kernels.cpu.gradient import tables
from poolserve.kernels.cpu.jit.routines import Routine
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.sums import Contest
from poolserve.kernels.cpu.loops import entry, winners
from poolserve.kernels.cpu.program import CALL_SECONDS, CYCLES_PER_SECOND, one_cell
from poolserve.kernels.cpu.simd import permute, target
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Plan

BAND_BYTES = 12288  # of the input


class _Stripping(NamedTuple):
    """The first `row_axes` axes number the rows. The last axis, if it is left, and the channels lie along a row."""

    cycles: float = math.inf
    row_axes: int = 0
    windows: int = 0  # of a strip
    vectors: int = 0


def _strippings(plan: Plan, lanes: Lanes) -> Iterator[_Stripping]:
    at_once, last = tables.planes_at_once(plan), len(plan.axes) - 1
    for row_axes, vectors in (last, 1), (last, 2), (last + 1, 1):
        axis, inner = (plan.axes[last], plan.inner) if row_axes == last else (identity_axis(plan.inner), 1)
        rows, taps = (
            math.prod(getattr(each, field) for each in plan.axes[:row_axes]) for field in ("out", "most_taps")
        )
        room = vectors * lanes.count // inner
        fitting = (room - 2) * axis.out // axis.size if axis.adaptive else (room - axis.extent) // axis.stride + 1
        windows = min(axis.out if axis.size <= room else fitting, lanes.count // inner)
        strips = -(-axis.out // max(windows, 1))
        if windows > 0 and at_once * rows * taps + strips * lanes.count * axis.most_taps <= tables.MOST_ENTRIES:
            cycles = 2 + vectors * 1.1 * taps + 1.6 * axis.most_taps
            cycles *= 1 if (taps, axis.most_taps, vectors) in winners.UNROLLED else 1.6
            cycles = plan.outer * strips * (rows * cycles + 3 * tables.START_CYCLES / at_once)
            yield _Stripping(cycles, row_axes, windows * inner, vectors)


class QuickFinder:
    """It takes infinitely long if windows are large or empty."""

    is_possible = target.AVX512 or target.AVX2  # only these have the flag for NaN

    def __init__(self, plan: Plan) -> None:
        self._plan, self._lanes = plan, Contest(plan.dtype)
        can_run = self.is_possible and plan.input_size < 2**31 and not any(map(may_be_empty, plan.axes))
        self._way = min(_strippings(plan, self._lanes) if can_run else (), default=_Stripping())
        self.routine = winners_routine(plan.dtype)
        self.seconds = CALL_SECONDS + self._way.cycles / CYCLES_PER_SECOND

    @tables.kept_if_recent
    def job(self) -> winners.WinnerSearch:
        plan, lanes, at_once = self._plan, self._lanes, tables.planes_at_once(self._plan)
        _, row_axes, each, vectors = self._way
        along, cells = [*plan.axes[row_axes:], identity_axis(plan.inner)], plan.input_size // plan.outer
        under, rows = tables.cells_under(along), tables.cells_under([identity_axis(at_once), *plan.axes[:row_axes]])
        row_starts = tables.filled(rows) * math.prod(axis.size for axis in along)
        first_window = np.arange(0, len(under), each)
        windows = np.minimum(len(under) - first_window, each)
        taps = tables.by_strip(under, first_window, windows, lanes.count)
        first_cell = taps.min((1, 2), initial=cells, where=taps >= 0)
        orders = np.ascontiguousarray(tables.filled(taps - first_cell[:, None, None]))
        band = max(BAND_BYTES // plan.dtype.itemsize * len(rows) // (at_once * cells), 4) if at_once == 1 else len(rows)
        return winners.WinnerSearch(
            planes=plan.outer,
            at_once=at_once,
            cells=cells,
            rows=len(rows) // at_once,
            columns=len(under),
            band=band,
            reach=(rows.shape[1], under.shape[1], vectors),
            lead=band * at_once * cells // len(rows) + int(np.ptp(row_starts, axis=1).max()),
            pace=at_once * cells // (len(rows) * len(windows)),
            row_starts=row_starts.astype(np.uint32).ravel(),
            strips=np.stack([first_cell, orders.max((1, 2)) + 1, first_window, windows], axis=1),
            orders=tables.as_bytes(permute.order_table(orders, lanes.cell_bytes), lanes),
        )

    def find(self, x: Array, offsets: Array) -> bool:
        """Whether it could, as `x` holds no NaN."""
        return not self.routine.run(x, offsets, offsets, entry.NOTHING, self.job(), ())


@functools.cache
def winners_routine(dtype: DType) -> Routine:
    return entry.routine("winners", winners.loop, Contest(dtype), lambda: (QuickFinder(one_cell(dtype)).job(), ()))
