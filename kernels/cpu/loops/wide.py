"""Wide windows that hardly overlap, as in global pooling.

Each window is combined into one vector, and a vector's worth of windows are then reduced together.
"""

import math
from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import Box, Geometry, Loop, Workload, alike_until, counted, may_be_empty, window
from poolserve.kernels.cpu.jit.linking import inlined, outlined
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.kernel import Kernel, Setup

AHEAD_VECTORS = 64
SUBTOTAL_TURNS = 64  # so that a long sum rounds little


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if shape.inner > 1 or shape.width.dilation > 1 or any(map(may_be_empty, shape.axes)):
        return math.inf
    rows = shape.depth.most_taps * shape.height.most_taps
    vectors = -(-shape.width.most_taps // lanes.count)
    window = 3.5
    row = 0.7 * vectors * lanes.load_cycles
    if rows > 1 or shape.width.adaptive:  # such windows are not pooled in batches
        window += 14
    if rows > 1:
        row += 4
    window += rows * row
    return shape.rows * (35 + 1.5 * lanes.count + shape.width.out * window)


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    turns = shape.width.most_taps // (4 * lanes.count)
    return shape.depth.most_taps * shape.height.most_taps + min(turns, SUBTOTAL_TURNS) + turns // SUBTOTAL_TURNS


def set_up(shape: Geometry, lanes: Lanes, job: Workload) -> Setup:
    return Setup(None, shape.counts(shape.width.out), (lanes.count + 2) * lanes.count)


class Row(NamedTuple):
    """What the windows of one row of outputs share."""

    read: int
    write: int
    slices: int
    rows: int
    divisor: float


@inlined
def _prefetch(source: Any, at: int, vectors: int) -> None:
    for line in range(0, vectors * v.width(), v.cache_line()):
        v.prefetch(source, at + line + AHEAD_VECTORS * v.width())


@inlined
def _combine_span(source: Any, at: int, whole: int, rest: int) -> Any:
    """Combine `whole` vectors and then `rest` cells into one vector."""
    width = v.width()
    total = v.keep_first(v.load_part(source, at + whole * width, rest), rest)
    for done in range(0, whole >> 2, SUBTOTAL_TURNS):
        subtotal = v.identity()
        for _ in range(min((whole >> 2) - done, SUBTOTAL_TURNS)):
            first_half = v.combine(v.load(source, at), v.load(source, at + width))
            second_half = v.combine(v.load(source, at + 2 * width), v.load(source, at + 3 * width))
            _prefetch(source, at, 4)
            subtotal, at = v.combine(subtotal, v.combine(first_half, second_half)), at + 4 * width
        total = v.combine(total, subtotal)
    for extra in range(3):
        if extra < whole & 3:
            total = v.combine(total, v.load(source, at + extra * width))
    _prefetch(source, at, whole & 3)
    return total


@inlined
def _pool_alike(source: Any, output: Any, scratch: Any, row: Row, batches: Loop, whole: int, rest: int) -> None:
    """Pool whole batches of windows that are one row high and evenly spaced."""
    at, divisors = row.read, v.divisors_of(row.divisor)
    for batch in range(batches.times):
        for number in range(v.width() >> 1):
            first, second = (
                _combine_span(source, at, whole, rest),
                _combine_span(source, at + batches.read, whole, rest),
            )
            v.store(scratch, number * v.width(), v.pair(first, second))
            at += 2 * batches.read
        v.emit(output, row.write + batch * batches.write, v.totals(scratch, 0), divisors)


@outlined
def _pool_batches(source: Any, output: Any, scratch: Any, row: Row, batches: Loop, whole: int, rest: int) -> None:
    # The compiler unrolls a copy of the loop wherever it knows the number of vectors.
    if whole == 3:
        _pool_alike(source, output, scratch, row, batches, 3, rest)
    elif whole == 2:
        _pool_alike(source, output, scratch, row, batches, 2, rest)
    elif whole < 8:
        _pool_alike(source, output, scratch, row, batches, whole & 7, rest)
    else:
        _pool_alike(source, output, scratch, row, batches, whole, rest)


@inlined
def _pool_any(source: Any, output: Any, scratch: Any, job: Workload, row: Row, start: int, windows: int) -> None:
    line, divisors_at, previous = job.width, v.width() * v.width(), v.identity()
    for lane in range(windows):
        (first, cells), total = window(line, start + lane), v.identity()
        whole, rest = _split(cells)
        for z in range(row.slices):
            for y in range(row.rows):
                at = z * job.depth.dilation * job.depth.step + y * job.height.dilation * job.height.step
                total = v.combine(total, _combine_span(source, row.read + first + at, whole, rest))
        v.store(scratch, (lane >> 1) * v.width(), v.pair(previous if lane & 1 else total, total))
        previous = total
        if v.is_sum():
            v.store(scratch, divisors_at + lane, v.divisors_of(row.divisor * counted(line, start + lane, cells)))
    v.emit(output, row.write + start, v.totals(scratch, 0), v.load(scratch, divisors_at), windows)


@inlined
def _split(cells: int) -> tuple[int, int]:
    return (cells - 1) // v.width(), ((cells - 1) & v.width() - 1) + 1


@inlined
def _pool_row(source: Any, output: Any, scratch: Any, job: Workload, box: Box, row: Row) -> None:
    width, line, start = v.width(), job.width, box.x_start
    while start < box.x_end:
        batches = Loop((alike_until(line, start, box.x_end) - start) // width, line.stride, width)
        whole, rest = _split(line.kernel)
        if not (v.is_cheap() and row.slices * row.rows == 1 and batches.times):
            _pool_any(source, output, scratch, job, row, start, min(width, box.x_end - start))
            start += width
            continue
        divisor = row.divisor * counted(line, start, line.kernel)
        alike = Row(row.read + window(line, start)[0], row.write + start, 1, 1, divisor)
        _pool_batches(source, output, scratch, alike, batches, whole, rest)
        start += batches.times * width


@inlined
def loop(source: Any, output: Any, scratch: Any, job: Workload, box: Box, _: None) -> None:
    depth, height = job.depth, job.height
    for plane in range(box.plane_start, box.plane_end):
        for z in range(box.z_start, box.z_end):
            first_slice, slices = window(depth, z)
            for y in range(box.y_start, box.y_end):
                first_row, rows = window(height, y)
                read = (plane * depth.size + first_slice) * depth.step + first_row * height.step
                write = ((plane * depth.out + z) * height.out + y) * job.width.out
                divisor = job.divisor * counted(depth, z, slices) * counted(height, y, rows)
                _pool_row(source, output, scratch, job, box, Row(read, write, slices, rows, divisor))


WIDE = Kernel("wide", loop, cycles, longest_chain, set_up)
