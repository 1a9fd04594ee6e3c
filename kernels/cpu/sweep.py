"""Pools whole rows along one axis, at a cost that does not grow with the window (van Herk, Gil-Werman).

Windows that overlap share a pivot. Each is the rows from its start up to the pivot, gathered in one pass
backwards, with the rows from the pivot to its end, gathered in one pass forwards. Nothing is ever
subtracted, so a cell affects only the windows that hold it.

The geometry is worked out once, as a list of steps, which is then played on four vectors at a time.
"""

from typing import Any, NamedTuple

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.binding import stack_integers
from poolserve.kernels.cpu.job import Line, Loop, group_size, period, window
from poolserve.kernels.cpu.linking import inlined, outlined
from poolserve.kernels.plan import Axis

PREFETCH_STEPS = 48  # how early a row is asked for
MOST_STEPS = 24  # in one list, so that the rows it reads stay in the cache
# What a step does with the running total, in this order.
READ, STORE, MERGE, RESET = 1, 2, 4, 8


_new_steps = stack_integers(3 * MOST_STEPS)


class Rows(NamedTuple):
    """Row `i` starts at `start + i * pitch`."""

    start: int
    pitch: int


class Place(NamedTuple):
    """One vector of a row."""

    read: int
    write: int
    left: int  # cells to the row's end
    number: int  # of its copy


def rows_read(axis: Axis) -> float:
    """Per window, counting its own result once more."""
    return (
        axis.most_taps if group_size(axis) == 1 else 2 * min(axis.stride * period(axis) / axis.dilation, axis.size) + 1
    )


@inlined
def _after(place: Place, cells: int, copies: Loop) -> Place:
    """The next vector or, at the end, the same again."""
    if place.left > v.width():
        return Place(place.read + v.width(), place.write + v.width(), place.left - v.width(), place.number)
    copy = place.number + 1
    return Place(copy * copies.read, copy * copies.write, cells, copy) if copy < copies.times else place


@inlined
def _load(memory: Any, at: int, places: tuple[Place, ...]) -> tuple[Any, ...]:
    a, b, c, d = places
    return (
        v.load(memory, at + a.write),
        v.load(memory, at + b.write),
        v.load(memory, at + c.write),
        v.load(memory, at + d.write),
    )


@inlined
def _read(source: Any, at: int, place: Place, ahead: int) -> Any:
    v.prefetch(source, at + ahead + place.read)
    return v.load(source, at + place.read, place.left)


@inlined
def _combine(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return v.combine(a[0], b[0]), v.combine(a[1], b[1]), v.combine(a[2], b[2]), v.combine(a[3], b[3])


@inlined
def _store(scratch: Any, at: int, places: tuple[Place, ...], totals: tuple[Any, ...]) -> None:
    v.store(scratch, at + places[0].write, totals[0])
    v.store(scratch, at + places[1].write, totals[1])
    v.store(scratch, at + places[2].write, totals[2])
    v.store(scratch, at + places[3].write, totals[3])


@outlined
def _play(source: Any, scratch: Any, steps: Any, count: int, resumes: bool, cells: int, copies: Loop) -> None:
    """Totals that a list leaves unfinished wait for the next at the start of the scratch space."""
    a, nothing = Place(0, 0, cells, 0), (v.identity(), v.identity(), v.identity(), v.identity())
    # Prefetch the next vectors of the same rows and, at their end, the start of the next list's rows.
    leap, further = 1 + PREFETCH_STEPS // count, steps[3 * count - 2] - steps[1]
    while True:
        b = _after(a, cells, copies)
        c = _after(b, cells, copies)
        d = _after(c, cells, copies)
        places, following = (a, b, c, d), _after(d, cells, copies)
        totals, is_last = _load(scratch, 0, places) if resumes else nothing, following.write == d.write
        ahead = further - a.read if is_last else (following.read - a.read) * leap
        for step in range(0, 3 * count, 3):
            action, at, to = steps[step], steps[step + 1], steps[step + 2]
            if action & READ:
                row = (
                    _read(source, at, a, ahead),
                    _read(source, at, b, ahead),
                    _read(source, at, c, ahead),
                    _read(source, at, d, ahead),
                )
                totals = _combine(totals, row)
            if action & STORE:
                _store(scratch, to, places, totals)
            elif action & MERGE:
                _store(scratch, to, places, _combine(totals, _load(scratch, to, places)))
            if action & RESET:
                totals = nothing
        if not steps[3 * count - 3] & RESET:
            _store(scratch, 0, places, totals)
        if is_last:
            return
        a = following


@inlined
def _last_sharing(line: Line, o: int, pivot: int, end: int) -> int:
    """The last window from `o` on that starts before the pivot."""
    while line.period and o + line.period < end:
        first, count = window(line, o + line.period)
        if count == 0 or first >= pivot:
            break
        o += line.period
    return o


@outlined
def sweep(
    source: Any, read: Rows, scratch: Any, write: Rows, cells: int, copies: Loop, line: Line, start: int, end: int
) -> None:
    """Pool windows `start` to `end` into rows 0 onwards of `write`, for each of several copies."""
    if copies.times == 0 or cells == 0:  # a tile that lies wholly on the padding
        return
    steps, count, resumes, apart = _new_steps(), 0, False, max(line.period, 1)
    for o in range(start, min(start + apart, end)):
        while o < end:
            first, taps = window(line, o)
            pivot = first + taps * line.dilation
            last = _last_sharing(line, o, pivot, end)
            member, backwards, reached = last, True, pivot
            while member <= last:
                first, taps = window(line, member)
                goal, action = (first, STORE) if backwards else (first + taps * line.dilation, MERGE)
                action |= RESET * (member == (o if backwards else last))
                while backwards or goal > pivot:
                    if count == MOST_STEPS:
                        _play(source, scratch, steps, count, resumes, cells, copies)
                        count, resumes = 0, not steps[3 * count - 3] & RESET
                    reads = reached != goal
                    row = reached - line.dilation * backwards
                    reached = (row if backwards else row + line.dilation) if reads else reached
                    steps[3 * count] = READ * reads | action * (reached == goal)
                    steps[3 * count + 1] = read.start + row * read.pitch
                    steps[3 * count + 2] = write.start + (member - start) * write.pitch
                    count += 1
                    if reached == goal:
                        break
                if member == o:
                    backwards, reached = False, pivot
                member += -apart if backwards else apart
            o = last + apart
    _play(source, scratch, steps, count, resumes, cells, copies)
