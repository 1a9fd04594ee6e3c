"""Pools whole rows along one axis, at a cost that does not grow with the window (van Herk, Gil-Werman).

Windows that overlap share a pivot. Each is the rows from its start up to the pivot, gathered in one pass
backwards, with the rows from the pivot to its end, gathered in one pass forwards. Nothing is ever
subtracted, so a cell affects only the windows that hold it.

The geometry is worked out once, as a list of steps, which is then played on four vectors at a time.
"""

from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import KernelAxis, Loop, group_size, window
from poolserve.kernels.cpu.jit.binding import stack_integers
from poolserve.kernels.cpu.jit.linking import inlined, outlined
from poolserve.kernels.cpu.loops import quads
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.quads import Quad
from poolserve.kernels.plan import Axis

PREFETCH_ROWS = 48  # how early a row is asked for
MOST_ROWS = 32  # in one list, so that they stay in the cache
CACHE_BYTES = 1 << 19
MISS_CYCLES = 25
# A step adds a run of rows to the running total, and then does these with it.
STORE = 1
MERGE = 2
RESET = 4
FIELDS = 4  # of a step: those flags, where its rows start and end, and where it stores

_new_steps = stack_integers(FIELDS * MOST_ROWS)


class Rows(NamedTuple):
    """Row `i` starts at `start + i * pitch`."""

    start: int
    pitch: int


class Task(NamedTuple):
    """What stays the same throughout one sweep."""

    steps: Any
    read: Rows
    dilation: int
    cells: int
    copies: Loop


class Listed(NamedTuple):
    """The steps that have not been played yet."""

    fields: int
    room: int  # how many more rows fit in the list, times the dilation
    end: int  # of the rows that they read
    resumes: bool


class Place(NamedTuple):
    """One vector of a row."""

    read: int
    write: int
    left: int  # cells to the row's end
    copy: int


def rows_read(axis: Axis) -> float:
    """Return the rows that a sweep reads for a window on average, its own result included."""
    taps_apart = axis.stride * axis.lattice.period / axis.dilation
    cells_each = axis.size / axis.out
    if group_size(axis) > 1:
        # These have nothing to share yet.
        first_windows = min(axis.lattice.period, axis.out) * axis.most_taps / axis.out
        return max(min(2 * min(taps_apart, axis.size) + 1, 4 * cells_each + 3), first_windows)
    return axis.most_taps if axis.adaptive else min(axis.most_taps, 2 * cells_each * (axis.kernel / taps_apart + 1) + 1)


def miss_cycles(axis: Axis, pitch_bytes: int) -> float:
    """Return the cycles of cache misses for each row read. A dilated window beyond the cache misses on every row."""
    if axis.dilation > 1 and min(axis.extent, axis.size) * pitch_bytes > CACHE_BYTES:
        return MISS_CYCLES
    return 0


@inlined
def _after(place: Place, cells: int, copies: Loop) -> Place:
    """Return the next vector to work on. After the last one, that one is repeated."""
    if place.left > v.width():
        return Place(place.read + v.width(), place.write + v.width(), place.left - v.width(), place.copy)
    copy = place.copy + 1
    return Place(copy * copies.read, copy * copies.write, cells, copy) if copy < copies.times else place


@inlined
def _play_four(
    source: Any, scratch: Any, task: Task, listed: Listed, reads: Quad, writes: Quad, ahead: int, careful: bool
) -> None:
    """Run the listed steps on four vectors. Unfinished totals are kept at the start of the scratch space."""
    steps, apart, step = task.steps, task.dilation * task.read.pitch, 0
    totals = quads.load(scratch, 0, writes, False) if listed.resumes else quads.identity()
    while step != listed.fields:
        action, at, end, to = steps[step], steps[step + 1], steps[step + 2], steps[step + 3]
        while at != end:
            quads.prefetch(source, at + ahead, reads)
            totals, at = quads.combine(totals, quads.load(source, at, reads, careful)), at + apart
        if action & STORE:
            quads.store(scratch, to, writes, totals)
        elif action & MERGE:
            quads.store(scratch, to, writes, quads.combine(totals, quads.load(scratch, to, writes, False)))
        if action & RESET:
            totals = quads.identity()
        step += FIELDS
    if not steps[step - FIELDS] & RESET:
        quads.store(scratch, 0, writes, totals)


@outlined
def _play(source: Any, scratch: Any, task: Task, listed: Listed) -> None:
    cells, copies, a = task.cells, task.copies, Place(0, 0, task.cells, 0)
    last_row = task.read.start + (listed.end - task.dilation) * task.read.pitch
    # Prefetch further along long rows, and in a later copy of short ones; failing those, the next list's rows.
    leap = 4 * v.width() * (1 + PREFETCH_ROWS // max(MOST_ROWS - listed.room // task.dilation, 1))
    further = task.steps[listed.fields - 2] - task.steps[1]
    later = -(-leap // cells) * copies.read if copies.times > 1 else further
    while True:
        b = _after(a, cells, copies)
        c = _after(b, cells, copies)
        d = _after(c, cells, copies)
        following = _after(d, cells, copies)
        ahead = leap if a.left > leap else later - max(cells - leap, 0)
        reads, writes = (a.read, b.read, c.read, d.read), (a.write, b.write, c.write, d.write)
        if v.is_cheap() and v.cells_from(source, last_row + d.read) >= v.width():
            _play_four(source, scratch, task, listed, reads, writes, ahead, False)
        else:
            _play_four(source, scratch, task, listed, reads, writes, ahead, True)
        if following.write == d.write:
            return
        a = following


@inlined
def _add(source: Any, scratch: Any, task: Task, listed: Listed, first: int, end: int, action: int, to: int) -> Listed:
    """List a step for rows `first` to `end`, or several if the list fills and has to be played."""
    steps, (start, pitch) = task.steps, task.read
    while True:
        if not listed.room:
            _play(source, scratch, task, listed)
            listed = Listed(0, MOST_ROWS * task.dilation, 0, not steps[listed.fields - FIELDS] & RESET)
        at, stop = listed.fields, min(end, first + listed.room)
        steps[at], steps[at + 3] = action * (stop == end), to
        steps[at + 1], steps[at + 2] = start + first * pitch, start + stop * pitch
        room = listed.room - max(stop - first, task.dilation)  # a step without rows takes a place too
        listed = Listed(at + FIELDS, room, max(listed.end, stop), listed.resumes)
        if stop == end:
            return listed
        first = stop


@inlined
def _span(line: KernelAxis, o: int) -> tuple[int, int]:
    first, taps = window(line, o)
    return first, first + taps * line.dilation


@outlined
def sweep(
    source: Any, read: Rows, scratch: Any, write: Rows, cells: int, copies: Loop, line: KernelAxis, start: int, end: int
) -> None:
    """Pool windows `start` to `end` into rows 0 onwards of `write`, for each of several copies."""
    if copies.times == 0 or cells == 0:  # a tile that lies wholly on the padding
        return
    task, apart = Task(_new_steps(), read, line.dilation, cells, copies), line.period
    listed, origin = Listed(0, MOST_ROWS * line.dilation, 0, False), write.start - start * write.pitch
    for o in range(start, min(start + apart, end)):
        while o < end:
            (first, pivot), last = _span(line, o), o
            reached, to = pivot, origin + o * write.pitch
            if line.shares and first < pivot:  # every window that starts before the pivot shares it
                last += (min((pivot - 1 + line.pad_before) // line.stride, end - 1) - o) // apart * apart
                for member in range(last, o, -apart):
                    top = _span(line, member)[0]
                    listed = _add(source, scratch, task, listed, top, reached, STORE, origin + member * write.pitch)
                    reached = top
            listed, reached = _add(source, scratch, task, listed, first, reached, STORE | RESET, to), pivot
            while o < last:
                o += apart
                bottom, action = _span(line, o)[1], MERGE | RESET * (o == last)
                if bottom > pivot:
                    listed = _add(source, scratch, task, listed, reached, bottom, action, origin + o * write.pitch)
                    reached = bottom
            o += apart
    _play(source, scratch, task, listed)
