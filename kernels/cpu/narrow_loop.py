"""The narrow kernel's inner loop, which pools one strip of outputs per turn."""

import functools
from typing import Any, NamedTuple

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.job import Job, Loop
from poolserve.kernels.cpu.linking import inlined

Pair = tuple[Any, Any]
ANY = 0
OUTPUT_AHEAD = 64  # vectors


class Size(NamedTuple):
    slices: int
    rows: int
    carried: int  # rows that the next turn's window shares, kept combined in registers
    taps: int
    vectors: int


# The compiler unrolls a copy of the loop for each of these. Only they carry rows.
UNROLLED = [
    *(
        Size(1, *window, vectors)
        for window in [(3, 2, 3), (3, 1, 3), (3, 0, 3), (5, 4, 5), (2, 0, 2)]
        for vectors in (1, 2)
    ),
    *(Size(2, 2, 0, 2, 2), Size(3, 3, 1, 3, 2)),  # volumes
    *(Size(2, 2, 0, 1, 1), Size(3, 3, 1, 1, 1), Size(3, 3, 2, 1, 1)),  # channels last
    *(Size(1, 1, 0, 2, 2), Size(1, 1, 0, 3, 2)),  # single rows
    *(Size(1, ANY, 0, taps, 1) for taps in (1, 2, 3, 4, 5, 7)),
    *(Size(1, ANY, 0, taps, 2) for taps in (2, 3, 4, 5, 7)),
]


class Group(NamedTuple):
    """Strips that are alike, in three nested loops."""

    read: int
    write: int
    readable: int  # cells that a strip may read from each row
    writable: int
    top: int  # the row of the first window's first tap, which a loop that carries rows allows on the padding
    ahead: int  # where prefetching starts: it runs straight through the input, a block ahead of the strips
    pace: int  # how far it moves in each turn
    pattern: int
    divisor: float
    outer: Loop
    middle: Loop
    inner: Loop


@inlined
def _row(source: Any, job: Job, group: Group, size: Size, at: int) -> Pair:
    """One row of the window, combined over its slices."""
    low = high = v.identity()
    for _ in range(size.slices):
        low = v.combine(low, v.load(source, at, group.readable))
        if size.vectors == 2:
            high = v.combine(high, v.load(source, at + v.width(), group.readable - v.width()))
        at += job.depth.dilation * job.depth.step
    return low, high


@inlined
def _both(a: Pair, b: Pair) -> Pair:
    return v.combine(a[0], b[0]), v.combine(a[1], b[1])


@inlined
def _carry(carry: tuple[Pair, ...], row: Pair, carried: int) -> tuple[Pair, ...]:
    """`carry[i]` is what has been seen of the window `i + 1` turns on."""
    return (
        _both(carry[1], row) if carried > 1 else row,
        _both(carry[2], row) if carried > 2 else row,
        _both(carry[3], row) if carried > 3 else row,
        row,
    )


@inlined
def _across(patterns: Any, group: Group, size: Size, columns: Pair) -> Any:
    result = v.identity()
    for tap in range(1, size.taps + 1):
        order = v.constant(patterns, group.pattern + tap * v.width())
        result = v.combine(result, v.pick(columns[0], columns[1], size.vectors, order))
    return result


@inlined
def _pool(source: Any, output: Any, patterns: Any, job: Job, group: Group, size: Size) -> None:
    row_step, nothing = job.height.dilation * job.height.step, (v.identity(), v.identity())
    divisors = v.scaled(v.constant(patterns, group.pattern), v.divisors_of(group.divisor))
    turns, ahead = group.inner.times, group.ahead
    if size.carried and size.rows - size.carried == 1:  # the last turns may bring only padding
        turns = max(min(turns, job.height.size - group.top - size.carried), 0)
    for outer in range(group.outer.times):
        for middle in range(group.middle.times):
            read = group.read + outer * group.outer.read + middle * group.middle.read
            write = group.write + outer * group.outer.write + middle * group.middle.write
            carry: tuple[Pair, ...] = nothing, nothing, nothing, nothing
            for y in range(size.carried):
                row = _row(source, job, group, size, read) if 0 <= group.top + y < job.height.size else nothing
                carry, read = _carry(carry, row, size.carried), read + row_step
            left = turns
            while left:
                v.prefetch(output, write + OUTPUT_AHEAD * v.width())
                left, ahead = left - 1, ahead + group.pace
                columns, row = carry[0] if size.carried else nothing, nothing
                for y in range(size.rows - size.carried):
                    row = _row(source, job, group, size, read + y * row_step)
                    lines = min(size.slices, 2) * size.vectors
                    if y < 3 or y * lines * v.width() < group.pace:  # a tall window reads more than is new
                        for line in range(lines):
                            v.prefetch(source, ahead + (y * lines + line) * v.width())
                    columns = _both(columns, row)
                v.emit(output, write, _across(patterns, group, size, columns), divisors, group.writable)
                carry, read, write = (
                    _carry(carry, row, size.carried),
                    read + group.inner.read,
                    write + group.inner.write,
                )
            for _ in range(group.inner.times - turns):
                v.emit(output, write, _across(patterns, group, size, carry[0]), divisors, group.writable)
                carry, write = _carry(carry, nothing, size.carried), write + group.inner.write


@inlined
def _pool_any(source: Any, output: Any, patterns: Any, job: Job, group: Group, size: Size) -> None:
    if v.is_cheap() and size.slices == 1 and size.vectors == 2:
        _pool(source, output, patterns, job, group, Size(1, size.rows, 0, size.taps, 2))
    else:
        _pool(source, output, patterns, job, group, Size(size.slices, size.rows, 0, size.taps, size.vectors))


@inlined
def _code(size: Size, with_rows: bool) -> int:
    """One number, so that finding a size's copy is a single switch."""
    rows = min(size.rows, 7) * 8 + size.carried if with_rows else 0
    return ((min(size.slices, 7) * 64 + rows) * 16 + min(size.taps, 15)) * 4 + size.vectors


def _unrolling(otherwise: Any, known: Size) -> Any:
    knows_rows = known.rows != ANY

    @inlined
    def pool(source: Any, output: Any, patterns: Any, job: Job, group: Group, size: Size) -> None:
        if v.is_cheap() and _code(size, knows_rows) == _code(known, knows_rows):
            rows = known.rows if knows_rows else size.rows
            _pool(
                source, output, patterns, job, group, Size(known.slices, rows, known.carried, known.taps, known.vectors)
            )
        else:
            otherwise(source, output, patterns, job, group, size)

    return pool


pool_group = functools.reduce(_unrolling, reversed(UNROLLED), _pool_any)
