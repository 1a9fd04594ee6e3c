"""The narrow kernel's inner loop for the commonest windows, which carries shared rows from one strip to the next."""

import functools
from typing import Any

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.job import Job
from poolserve.kernels.cpu.linking import inlined
from poolserve.kernels.cpu.narrow_loop import OUTPUT_AHEAD, Group, Size

Pair = tuple[Any, Any]

# Slices, rows, carried rows and taps. The compiler unrolls a copy of the loop for each.
_PLANES = [(1, 3, 2, 3), (1, 3, 1, 3), (1, 3, 0, 3), (1, 5, 4, 5), (1, 2, 0, 2)]
_VOLUMES = [(2, 2, 0, 2), (3, 3, 1, 3)]
_CHANNELS_LAST = [(2, 2, 0, 1), (3, 3, 1, 1), (3, 3, 2, 1)]
_ROWS = [(1, 1, 0, 2), (1, 1, 0, 3)]
UNROLLED = [
    *(Size(*window, 1) for window in _PLANES + _VOLUMES + _CHANNELS_LAST),
    *(Size(*window, 2) for window in _PLANES + _VOLUMES + _ROWS),
]


@inlined
def _row(source: Any, job: Job, size: Size, at: int) -> Pair:
    """One row of the window, combined over its slices."""
    low = high = v.identity()
    for _ in range(size.slices):
        low = v.combine(low, v.load(source, at))
        if size.vectors == 2:
            high = v.combine(high, v.load(source, at + v.width()))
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
                row = _row(source, job, size, read) if 0 <= group.top + y < job.height.size else nothing
                carry, read = _carry(carry, row, size.carried), read + row_step
            left = turns
            while left:
                v.prefetch(output, write + OUTPUT_AHEAD * v.width())
                left, ahead = left - 1, ahead + group.pace
                columns, row = carry[0] if size.carried else nothing, nothing
                for y in range(size.rows - size.carried):
                    row = _row(source, job, size, read + y * row_step)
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
def _code(size: Size) -> int:
    """One number, so that finding a size's copy is a single switch."""
    rows = (min(size.slices, 7) * 8 + min(size.rows, 7)) * 8 + size.carried
    return (rows * 8 + (0 if size.folds else min(size.taps, 7))) * 4 + size.vectors


@inlined
def _none(source: Any, output: Any, patterns: Any, job: Job, group: Group, size: Size) -> bool:
    return False


def _unrolling(otherwise: Any, known: Size) -> Any:
    @inlined
    def pool(source: Any, output: Any, patterns: Any, job: Job, group: Group, size: Size) -> Any:
        if _code(size) != _code(known):
            return otherwise(source, output, patterns, job, group, size)
        _pool(source, output, patterns, job, group, known)
        return True

    return pool


# Pools a group and returns True, if it has a copy of the loop for that size.
pool_unrolled = functools.reduce(_unrolling, UNROLLED, _none)
