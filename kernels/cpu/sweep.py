"""Pools whole rows along one axis, at a cost that does not grow with the window (van Herk, Gil-Werman).

Windows that overlap share a pivot. Each is the rows from its start up to the pivot, gathered in one pass
backwards, with the rows from the pivot to its end, gathered in one pass forwards. Nothing is ever
subtracted, so a cell affects only the windows that hold it.
"""

from typing import Any, NamedTuple

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.linking import inlined, outlined
from poolserve.kernels.cpu.job import Line, Loop, group_size, period, window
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


class Step(NamedTuple):
    """Row `into` becomes row `seed` combined with `count` source rows; row `also` then takes it in too."""

    at: int
    count: int
    seed: int
    into: int
    also: int


@inlined
def _fold(
    source: Any,
    scratch: Any,
    step: Step,
    apart: int,
    ahead: int,
    outer: Loop,
    inner: Loop,
    wanted: int,
    count: int,
    seeded: bool,
    shared: bool,
) -> None:
    for turn in range(outer.times):
        read, write = step.at + turn * outer.read, turn * outer.write
        for _ in range(inner.times):
            total = v.identity()
            for row in range(count):
                total = v.combine(total, v.load(source, read + row * apart, wanted))
                v.prefetch(source, read + row * apart + ahead)
            if seeded:
                total = v.combine(total, v.load(scratch, step.seed + write))
            v.store(scratch, step.into + write, total)
            if shared:
                v.store(scratch, step.also + write, v.combine(total, v.load(scratch, step.also + write)))
            read, write = read + inner.read, write + inner.write


@inlined
def _take(source: Any, scratch: Any, step: Step, apart: int, ahead: int, cells: int, copies: Loop) -> None:
    """One step on each copy: its whole vectors, then its last one. The longer loop goes inside."""
    width, whole = v.width(), cells & -v.width()
    columns, wanted = Loop(whole // width, width, width), width
    while True:
        outer, inner = (copies, columns) if columns.times >= copies.times else (columns, copies)
        common, kind = (
            (source, scratch, step, apart, ahead, outer, inner, wanted),
            (step.count, step.seed >= 0, step.also >= 0),
        )
        # The compiler unrolls a copy of the loop wherever it knows the numbers.
        if kind == (1, True, False):
            _fold(*common, 1, True, False)
        elif kind == (1, True, True):
            _fold(*common, 1, True, True)
        elif v.is_cheap() and kind == (2, False, False):
            _fold(*common, 2, False, False)
        elif v.is_cheap() and kind == (3, False, False):
            _fold(*common, 3, False, False)
        else:
            _fold(*common, *kind)
        if wanted < width or whole == cells:
            return
        seed, also = step.seed + whole * (step.seed >= 0), step.also + whole * (step.also >= 0)
        step, columns, wanted = (
            Step(step.at + whole, step.count, seed, step.into + whole, also),
            Loop(1, 0, 0),
            cells - whole,
        )


@outlined
def _run(source: Any, scratch: Any, step: Step, apart: int, direction: int, cells: int, copies: Loop) -> None:
    at, left, seed, into, also = step
    while True:
        count = min(left, ROWS_AT_ONCE)
        ahead = direction * count * apart if copies.times == 1 else copies.times * copies.read
        _take(
            source,
            scratch,
            Step(at, count, seed, into, also if count == left else NOWHERE),
            apart,
            ahead,
            cells,
            copies,
        )
        at, left, seed = at + count * apart, left - count, into
        if left == 0:
            return


@inlined
def _rows_between(line: Line, start: int, end: int) -> int:
    return end - start if line.dilation == 1 else (end - start) // line.dilation


@outlined
def sweep(
    source: Any, read: Rows, scratch: Any, write: Rows, cells: int, copies: Loop, line: Line, start: int, end: int
) -> None:
    """Pool windows `start` to `end` into rows 0 onwards of `write`, for each of several copies.

    The forward pass keeps its row at the start of the scratch space.
    """
    apart, period = line.dilation * read.pitch, max(line.period, 1)
    for o in range(start, min(start + period, end)):
        while o < end:
            first, count = window(line, o)
            pivot, last = first + count * line.dilation, o
            while line.period and last + period < end:
                first, count = window(line, last + period)
                if count == 0 or first >= pivot:
                    break
                last += period
            member, seed, reached = last, NOWHERE, pivot
            while member >= o:
                first, into = window(line, member)[0], write.start + (member - start) * write.pitch
                step = Step(read.start + first * read.pitch, _rows_between(line, first, reached), seed, into, NOWHERE)
                _run(source, scratch, step, apart, -1 if last > o else 1, cells, copies)
                member, seed, reached = member - period, into, first
            member, seed, reached = o + period, NOWHERE, pivot
            while member <= last:
                first, count = window(line, member)
                until, also = first + count * line.dilation, write.start + (member - start) * write.pitch
                if until > pivot:
                    step = Step(read.start + reached * read.pitch, _rows_between(line, reached, until), seed, 0, also)
                    _run(source, scratch, step, apart, 1, cells, copies)
                    seed, reached = 0, until
                member += period
            o = last + period
