"""The narrow kernel's inner loop for any window, which pools four strips of outputs per turn."""

from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import Loop, Workload
from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.loops import quads
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.narrow.strips import SHIFTED
from poolserve.kernels.cpu.loops.quads import Quad
from poolserve.kernels.cpu.simd import target


class Prefetch(NamedTuple):
    """Where prefetching has got to. It moves straight through memory, whatever the order of the strips."""

    read: int
    write: int
    pace: int  # input cells per strip
    early: int  # if not 0, input is best also asked for this many cells sooner


class Size(NamedTuple):
    """The lengths of the loops over one window. `unrolled` has a copy of its loop for the commonest."""

    slices: int
    rows: int
    carried: int  # rows that the next turn's window shares, kept combined in registers
    taps: int  # this field and the next two are explained in `strips`
    vectors: int
    folds: int = 0


class Group(NamedTuple):
    """Strips that share one table of permutes, and the three nested loops that visit them."""

    read: int
    write: int
    writable: int  # the outputs of each strip
    top: int  # the first window's first row; a loop that carries rows lets it lie on the padding
    prefetch: Prefetch
    pattern: int  # where the divisors and the permutes start in the table
    divisor: float
    outer: Loop
    middle: Loop
    inner: Loop


@inlined
def prefetch_input(source: Any, at: int, vectors: int, early: int, twice: bool) -> None:
    for line in range(-(-vectors * v.width() // v.cache_line())):
        v.prefetch(source, at + line * v.cache_line())
        if twice:
            v.prefetch(source, at + early + line * v.cache_line())


@inlined
def _three(source: Any, at: int, apart: int, step: int) -> tuple[Any, Any, Any]:
    """Combine each of three consecutive runs of rows into one vector."""
    a, b, c = v.load(source, (at, 0)), v.load(source, (at, apart)), v.load(source, (at, 2 * apart))
    at, end = at + step, at + apart
    while at != end:
        a, b = v.combine(a, v.load(source, (at, 0))), v.combine(b, v.load(source, (at, apart)))
        c, at = v.combine(c, v.load(source, (at, 2 * apart))), at + step
    return a, b, c


@inlined
def _sliding(source: Any, at: int, apart: int, step: int, rows: int) -> Quad:
    """Combine the rows of four windows, each `apart` below the last, and read every row only once."""
    shared, row, end = v.identity(), at + 3 * apart, at + rows * step
    while row != end:
        shared, row = v.combine(shared, v.load(source, (row, 0))), row + step
    (a, b, c), (d, e, f) = _three(source, at, apart, step), _three(source, end, apart, step)
    upper, lower = v.combine(shared, v.combine(b, c)), v.combine(shared, v.combine(d, e))
    return v.combine(upper, a), v.combine(upper, d), v.combine(lower, c), v.combine(lower, f)


@inlined
def _down(
    source: Any, job: Workload, size: Size, at: int, strips: Quad, slides: bool, careful: bool
) -> tuple[Quad, Quad]:
    """Return each strip's one or two vectors, combined over the slices and rows of its windows."""
    step, slices = job.height.dilation * job.height.step, size.slices
    low = high = quads.identity()
    while True:
        if slides:
            low = quads.combine(low, _sliding(source, at, strips[1], step, size.rows))
            if size.vectors == 2:
                high = quads.combine(high, _sliding(source, at + v.width(), strips[1], step, size.rows))
        else:
            row, end = at, at + size.rows * step
            while True:
                low = quads.combine(low, quads.load(source, row, strips, careful))
                if size.vectors == 2:
                    high = quads.combine(high, quads.load(source, row + v.width(), strips, careful))
                row += step
                if row == end:
                    break
        at, slices = at + job.depth.dilation * job.depth.step, slices - 1
        if not slices:
            return low, high


@inlined
def _shifted(source: Any, job: Workload, size: Size, at: int, strips: Quad, careful: bool) -> Quad:
    totals, shift = quads.identity(), job.width.dilation * job.inner
    for tap in range(size.taps):
        totals = quads.combine(totals, _down(source, job, size, at + tap * shift, strips, False, careful)[0])
    return totals


@inlined
def _picked(low: Quad, high: Quad, vectors: int, order: Any) -> Quad:
    return (
        v.pick(low[0], high[0], vectors, order),
        v.pick(low[1], high[1], vectors, order),
        v.pick(low[2], high[2], vectors, order),
        v.pick(low[3], high[3], vectors, order),
    )


@inlined
def _gather(totals: Quad, low: Quad, high: Quad, vectors: int, patterns: Any, at: int, end: int) -> Quad:
    while at != end:
        totals, at = quads.combine(totals, _picked(low, high, vectors, v.constant(patterns, at))), at + v.width()
    return totals


@inlined
def _spaced(apart: int, count: int) -> Quad:
    """Return the offsets of four strips. If there are fewer, the last is repeated."""
    return 0, apart * min(count - 1, 1), apart * min(count - 1, 2), apart * min(count - 1, 3)


@inlined
def _pool(
    source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size, slides: bool, careful: bool
) -> None:
    width, inner, taps = v.width(), group.inner, group.pattern + v.width()
    folds = taps + size.taps * width
    divisors = v.scaled(v.constant(patterns, group.pattern), v.divisors_of(group.divisor))
    reads, writes = _spaced(inner.read, inner.times), _spaced(inner.write, inner.times)
    read_ahead, write_ahead, pace, early = group.prefetch
    strips = inner.times / ((inner.times + 3) >> 2)  # how many new ones a turn does, on average
    read_pace, write_pace = int(pace * strips), int(group.writable * strips)
    for outer in range(group.outer.times):
        for middle in range(group.middle.times):
            read = group.read + outer * group.outer.read + middle * group.middle.read
            write, left = group.write + outer * group.outer.write + middle * group.middle.write, inner.times - 4
            while True:
                quads.prefetch(output, write_ahead, _spaced(group.writable, 4))
                at, read_ahead, write_ahead = read_ahead, read_ahead + read_pace, write_ahead + write_pace
                while at < read_ahead:
                    prefetch_input(source, at, 4, early, True)
                    at += 4 * width
                if size.vectors == SHIFTED:
                    totals = _shifted(source, job, size, read, reads, careful)
                else:
                    low, high = _down(source, job, size, read, reads, slides, careful)
                    totals = _picked(low, high, size.vectors, v.constant(patterns, taps))
                    totals = _gather(totals, low, high, size.vectors, patterns, taps + width, folds)
                    totals = _gather(totals, totals, totals, 1, patterns, folds, folds + size.folds * width)
                for strip in range(4):
                    v.emit(output, (write, writes[strip]), totals[strip], divisors, group.writable)
                if left <= 0:
                    break
                move = min(left, 4)  # the last turn may do some strips again
                read, write, left = read + move * inner.read, write + move * inner.write, left - move


@inlined
def can_slide(job: Workload, rows: int, inner: Loop) -> bool:
    overlaps = job.height.dilation == 1 and job.height.step <= inner.read and 3 * inner.read <= rows * job.height.step
    return v.is_cheap() and inner.times >= 4 and overlaps


@inlined
def pool_any(source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size, careful: bool) -> None:
    """Pool a group of strips of any size. Unless `careful`, vectors are read whole, past the ends of their rows."""
    slices, rows, _, taps, vectors, folds = size
    one, two = Size(slices, rows, 0, taps, 1, folds), Size(slices, rows, 0, taps, 2, folds)
    slides = can_slide(job, rows, group.inner)
    # The compiler makes a copy of the loop for each of these calls.
    if careful or not v.is_cheap():
        _pool(source, output, patterns, job, group, size, False, True)
    elif vectors == SHIFTED and target.SHIFTS_BY_LOADS:
        _pool(source, output, patterns, job, group, Size(slices, rows, 0, taps, SHIFTED, 0), False, False)
    elif slides and vectors == 1:
        _pool(source, output, patterns, job, group, one, True, False)
    elif slides:
        _pool(source, output, patterns, job, group, two, True, False)
    elif vectors == 1:
        _pool(source, output, patterns, job, group, one, False, False)
    else:
        _pool(source, output, patterns, job, group, two, False, False)
