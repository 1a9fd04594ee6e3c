"""Pools whole rows along one axis, at a cost that does not grow with the window (van Herk, Gil-Werman).

Windows that overlap share a pivot. Each is the rows from its start up to the pivot, gathered in one pass
backwards, with the rows from the pivot to its end, gathered in one pass forwards. Nothing is ever
subtracted, so a cell affects only the windows that hold it.
"""

from typing import Any, NamedTuple

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.linking import inlined, outlined
from poolserve.kernels.cpu.job import Line, group_size, period, window
from poolserve.kernels.plan import Axis

NOWHERE = -1
ROWS_AT_ONCE = 8  # more streams than this outrun the hardware prefetcher


class Rows(NamedTuple):
    """Row `i` starts at `start + i * pitch`."""

    start: int
    pitch: int


def rows_read(axis: Axis) -> float:
    """Per window, counting the passes over its own result."""
    return (
        axis.most_taps if group_size(axis) == 1 else 2 * min(axis.stride * period(axis) / axis.dilation, axis.size) + 2
    )


@inlined
def _fold(source: Any, at: int, end: int, step: int, scratch: Any, seed: int, into: int, also: int, cells: int) -> None:
    """Row `into` becomes row `seed` combined with the source's rows up to `end`; `also` takes it in too."""
    while True:
        stop = min(end, at + ROWS_AT_ONCE * step)
        cell = 0
        while cell < cells:
            total, row = v.identity(), at
            while row < stop:
                total = v.combine(total, v.load(source, row + cell))
                row += step
            if seed != NOWHERE:
                total = v.combine(total, v.load(scratch, seed + cell))
            v.store(scratch, into + cell, total)
            if also != NOWHERE and stop == end:
                v.store(scratch, also + cell, v.combine(total, v.load(scratch, also + cell)))
            cell += v.width()
        if stop == end:
            return
        at, seed = stop, into


@outlined
def sweep(source: Any, read: Rows, scratch: Any, write: Rows, cells: int, line: Line, start: int, end: int) -> None:
    """Pool windows `start` to `end` into rows 0 onwards of `write`. Scratch starts with room for one row."""
    step, apart = line.dilation * read.pitch, line.period
    for o in range(start, min(start + max(apart, 1), end)):
        while o < end:
            first, count = window(line, o)
            pivot, last = first + count * line.dilation, o
            while apart and last + apart < end:
                first, count = window(line, last + apart)
                if count == 0 or first >= pivot:
                    break
                last += apart
            member, seed, reached = last, NOWHERE, read.start + pivot * read.pitch
            while member >= o:
                at, into = (
                    read.start + window(line, member)[0] * read.pitch,
                    write.start + (member - start) * write.pitch,
                )
                _fold(source, at, reached, step, scratch, seed, into, NOWHERE, cells)
                member, seed, reached = member - max(apart, 1), into, at
            member, seed, reached = o + max(apart, 1), NOWHERE, read.start + pivot * read.pitch
            while member <= last:
                first, count = window(line, member)
                until = read.start + first * read.pitch + count * step
                if until > reached or seed != NOWHERE:
                    _fold(
                        source,
                        reached,
                        until,
                        step,
                        scratch,
                        seed,
                        0,
                        write.start + (member - start) * write.pitch,
                        cells,
                    )
                    seed, reached = 0, until
                member += apart
            o = last + max(apart, 1)
