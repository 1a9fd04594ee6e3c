"""Finds the offsets of small windows' maxima, with twice the lanes that `Winner` has. It gives up on NaN.

A strip of windows lies within one or two vectors of each of its rows. It finds the winning row in every column, and
then lines the columns up with one permute per tap.
"""

from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Options
from poolserve.kernels.cpu.loops import contest
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.entry import open_scratch
from poolserve.kernels.cpu.loops.kernel import unrolling
from poolserve.kernels.plan import Array

UNROLLED = [(2, 2, 2), (3, 3, 2), (3, 3, 1), (4, 2, 2), (9, 3, 2), (4, 1, 1), (9, 1, 1)]


class WinnerSearch(NamedTuple):
    planes: int
    at_once: int
    cells: int  # of a plane of the input
    rows: int  # of windows in a plane
    columns: int  # of windows
    band: int  # the rows whose strips are all done before the next rows
    reach: tuple[int, int, int]  # a window's rows and taps along a row, and the vectors under a strip
    lead: int  # the cells by which prefetching leads. It moves straight through the input.
    pace: int
    row_starts: Array  # for each row of windows, where its input rows start
    strips: Array  # for each, its first cell, its cells, its first window and its windows
    orders: Array  # the bytes of each strip's permutes
    options: Options = Options()


@inlined
def _column_winners(x: Any, job: WinnerSearch, rows: int, listed: int, at: int, cells: int) -> tuple[Any, Any]:
    """The maximum of each column, and where the first row that has it starts."""
    best = winner = v.identity()
    for tap in range(rows):
        start = np.intp(job.row_starts[np.uintp(listed + tap)])
        value = v.load_part(x, (at, start), cells)
        winner = contest.if_larger(value, best, contest.number(start), winner) if tap else contest.number(start)
        best = contest.larger(best, value) if tap else value
    return best, winner


@inlined
def _band(reach: tuple[int, int, int], x: Any, offsets: Any, job: WinnerSearch, plane: int, top: int, end: int) -> None:
    (rows, taps, vectors), width, strips = reach, v.width(), job.strips
    orders = open_scratch(job.orders, job.orders, job.options)
    fetched = plane * job.cells + top * len(strips) * job.pace + job.lead
    for strip in range(len(strips)):
        at, cells = plane * job.cells + strips[strip, 0], strips[strip, 1]
        to, windows = (plane * job.rows + top) * job.columns + strips[strip, 2], strips[strip, 3]
        for listed in range(top * rows, end * rows, rows):
            for line in range(-(-vectors * min(rows, 4) * width // v.cache_line())):
                v.prefetch(x, fetched + line * v.cache_line())
            low, low_rows = high, high_rows = _column_winners(x, job, rows, listed, at, cells)
            if vectors == 2:
                high, high_rows = _column_winners(x, job, rows, listed, at + width, cells - width)
            low_cells, high_cells = contest.plus_lane(low_rows, at), contest.plus_lane(high_rows, at + width)
            best = winners = low
            for tap in range(taps):
                order = v.constant(orders, (strip * taps + tap) * width)
                value, own = v.permuted(low, high, vectors, order), v.permuted(low_cells, high_cells, vectors, order)
                winners = contest.winning_cell(best, winners, value, own) if tap else own
                best = contest.larger(best, value) if tap else value
            v.emit(offsets, to, winners, winners, windows)
            to, fetched = to + job.columns, fetched + job.pace


_any_band = unrolling(_band, UNROLLED)


@inlined
def loop(x: Any, offsets: Any, _: Any, job: WinnerSearch) -> None:
    for plane in range(0, job.planes, job.at_once):
        rows = min(job.at_once, job.planes - plane) * job.rows
        for top in range(0, rows, job.band):
            _any_band(job.reach, (x, offsets, job, plane, top, min(top + job.band, rows)))
