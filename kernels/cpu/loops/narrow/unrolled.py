"""The narrow kernel's inner loop for the commonest windows, which carries shared rows from one strip to the next."""

import functools
from typing import Any

from poolserve.kernels.cpu.geometry import COUNT_PADDED, COUNT_REAL, Workload
from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.narrow.inner import Group, Size, prefetch_input
from poolserve.kernels.cpu.loops.narrow.strips import SHIFTED
from poolserve.kernels.cpu.simd import target

Pair = tuple[Any, Any]
Carry = tuple[Pair, ...]  # item `i` combines the rows read so far of the window that ends `i + 1` turns later
Place = tuple[int, int, Carry]  # where the next turn reads and writes, and what it is handed

# Slices, rows, carried rows and taps. The compiler unrolls a copy of the loop for each.
_PLANES = [(1, 3, 2, 3), (1, 3, 1, 3), (1, 3, 0, 3), (1, 5, 4, 5), (1, 2, 0, 2)]
_VOLUMES = [(2, 2, 0, 2), (3, 3, 1, 3)]
_CHANNELS_LAST = [(2, 2, 0, 1), (3, 3, 1, 1), (3, 3, 2, 1)]
_ROWS = [(1, 1, 0, 2), (1, 1, 0, 3)]
UNROLLED = [
    *(Size(*window, 1) for window in _PLANES + _VOLUMES + _CHANNELS_LAST),
    *(Size(*window, 2) for window in _PLANES + _VOLUMES + _ROWS),
]
if target.SHIFTS_BY_LOADS:
    UNROLLED += [Size(1, 3, 2, 3, SHIFTED), Size(1, 5, 4, 5, SHIFTED)]


@inlined
def _row(source: Any, job: Workload, size: Size, at: int) -> Pair:
    """Return one row of the window, combined over its slices."""
    low = high = v.identity()
    for _ in range(size.slices):
        low = v.combine(low, v.load(source, at))
        if size.vectors == 2:
            high = v.combine(high, v.load(source, at + v.width()))
        for tap in range(1, size.taps if size.vectors == SHIFTED else 1):
            low = v.combine(low, v.load(source, at + tap * job.width.dilation * job.inner))
        at += job.depth.dilation * job.depth.step
    return low, high


@inlined
def _both(a: Pair, b: Pair) -> Pair:
    return v.combine(a[0], b[0]), v.combine(a[1], b[1])


@inlined
def _carry(carry: Carry, row: Pair, carried: int) -> Carry:
    return (
        _both(carry[1], row) if carried > 1 else row,
        _both(carry[2], row) if carried > 2 else row,
        _both(carry[3], row) if carried > 3 else row,
        row,
    )


@inlined
def _across(patterns: Any, group: Group, size: Size, columns: Pair) -> Any:
    if size.vectors == SHIFTED:
        return columns[0]
    result = v.identity()
    for tap in range(1, size.taps + 1):
        order = v.constant(patterns, group.pattern + tap * v.width())
        result = v.combine(result, v.pick(columns[0], columns[1], size.vectors, order))
    return result


@inlined
def _down(source: Any, job: Workload, size: Size, at: int, carry: Carry, real: int) -> tuple[Pair, Carry]:
    """Combine a window's carried rows with its new ones, of which the first `real` are not padding.

    Return the window's columns, and what the next window is handed.
    """
    row = nothing = v.identity(), v.identity()
    columns = carry[0] if size.carried else nothing
    for y in range(size.rows - size.carried):
        row = _row(source, job, size, at + y * job.height.dilation * job.height.step) if y < real else nothing
        columns = _both(columns, row)
    return columns, _carry(carry, row, size.carried)


@inlined
def _edge_divisors(patterns: Any, job: Workload, group: Group, size: Size, top: int) -> Any:
    """Return the divisors of a strip whose windows start at row `top`, and may lie partly on the padding."""
    height, rows = job.height, size.rows
    if height.counting == COUNT_REAL:
        rows = min(top + rows, height.size) - max(top, 0)
    elif height.counting == COUNT_PADDED:
        rows = min(rows, height.size + height.pad_after - top)
    return v.scaled(v.constant(patterns, group.pattern), v.divisors_of(group.divisor * rows / size.rows))


@inlined
def _edges(
    source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size, at: Place, start: int, end: int
) -> Place:
    """Do turns `start` to `end` of the inner loop, whose windows may lie partly on the padding."""
    (read, write, carry), fresh = at, size.rows - size.carried
    while start < end:
        top = group.top + start * fresh
        columns, carry = _down(source, job, size, read, carry, job.height.size - top - size.carried)
        divisors = _edge_divisors(patterns, job, group, size, top)
        v.emit(output, write, _across(patterns, group, size, columns), divisors, group.writable)
        read, write, start = read + group.inner.read, write + group.inner.write, start + 1
    return read, write, carry


@inlined
def _pool(source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size, twice: bool) -> None:
    nothing, inner, fresh = (v.identity(), v.identity()), group.inner, size.rows - size.carried
    read_ahead, write_ahead, pace, early = group.prefetch
    divisors = v.scaled(v.constant(patterns, group.pattern), v.divisors_of(group.divisor))
    below = job.height.size - group.top - size.carried  # rows that are left once the carry is primed
    whole = max(min(inner.times, below // fresh), 0) if size.carried else inner.times
    counts_real = v.is_sum() and size.carried and job.height.counting == COUNT_REAL
    first_whole = min(max(-(group.top // fresh), 0), whole) if counts_real else 0
    for outer in range(group.outer.times):
        for middle in range(group.middle.times):
            read = group.read + outer * group.outer.read + middle * group.middle.read
            write = group.write + outer * group.outer.write + middle * group.middle.write
            carry: Carry = nothing, nothing, nothing, nothing
            for y in range(size.carried):
                row = _row(source, job, size, read) if 0 <= group.top + y < job.height.size else nothing
                carry, read = _carry(carry, row, size.carried), read + job.height.step
            read, write, carry = _edges(
                source, output, patterns, job, group, size, (read, write, carry), 0, first_whole
            )
            left = whole - first_whole
            while left:
                left, read_ahead, write_ahead = left - 1, read_ahead + pace, write_ahead + group.writable
                v.prefetch(output, write_ahead)
                prefetch_input(source, read_ahead, min(size.slices, 2) * fresh * max(size.vectors, 1), early, twice)
                columns, carry = _down(source, job, size, read, carry, fresh)
                v.emit(output, write, _across(patterns, group, size, columns), divisors, group.writable)
                read, write = read + inner.read, write + inner.write
            _edges(source, output, patterns, job, group, size, (read, write, carry), whole, inner.times)


@inlined
def _code(size: Size) -> int:
    """Pack a size into one number, so that finding its copy of the loop is a single switch."""
    rows = (min(size.slices, 7) * 8 + min(size.rows, 7)) * 8 + size.carried
    return (rows * 8 + (0 if size.folds else min(size.taps, 7))) * 4 + size.vectors


@inlined
def _none(source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size) -> bool:
    return False


def _unrolling(otherwise: Any, known: Size) -> Any:
    outruns_memory = known.slices == 1 and known.rows - known.carried > 1 and known.vectors == 2

    @inlined
    def pool(source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size) -> Any:
        if _code(size) != _code(known):
            return otherwise(source, output, patterns, job, group, size)
        if outruns_memory and group.prefetch.early:
            _pool(source, output, patterns, job, group, known, True)
        else:
            _pool(source, output, patterns, job, group, known, False)
        return True

    return pool


# Pools a group and returns True, if it has a copy of the loop for that size.
pool_unrolled = functools.reduce(_unrolling, UNROLLED, _none)
