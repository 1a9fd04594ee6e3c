"""Small windows, in one pass with nothing stored in between.

A row of outputs is cut into strips whose windows fit in one or two vectors. Those vectors are combined
down the window's rows; then one permute per tap lines the columns up. The permutes come from a table, so
stride, dilation, padding, adaptive windows and a few channels all run the same loop.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu import permute, target
from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.linking import inlined
from poolserve.kernels.cpu.job import Box, Geometry, Job, Layout, counted, is_interior, may_be_empty, window
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.plan import Array, Axis, Divisor

MOST_ADAPTIVE_COLUMNS = 4096  # each has its own table entries
AHEAD = 1024


class Strips(NamedTuple):
    vectors: int
    taps: int
    cells: int  # outputs per strip
    table: Array  # per strip: where its vectors start in a row, and where its pattern starts


def _columns_per_strip(shape: Geometry, lanes: Lanes, vectors: int) -> int:
    axis, room = shape.width, vectors * lanes.count // shape.inner
    if axis.size <= room:
        fitting = axis.out
    elif axis.adaptive:
        fitting = (room - 2) * axis.out // axis.size
    else:
        fitting = (room - axis.extent) // axis.stride + 1
    return max(min(fitting, axis.out, lanes.count // shape.inner), 0)


def _cycles(shape: Geometry, lanes: Lanes, vectors: int) -> float:
    columns = _columns_per_strip(shape, lanes, vectors)
    if columns == 0:
        return math.inf
    loads = vectors * shape.depth.most_taps * shape.height.most_taps
    strip = 2 + loads * (1.1 if lanes.is_cheap else 4) + shape.width.most_taps * 0.8
    return shape.rows * (3 + -(-shape.width.out // columns) * strip)


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if any(map(may_be_empty, shape.axes)) or (shape.width.adaptive and shape.width.out > MOST_ADAPTIVE_COLUMNS):
        return math.inf
    return min(_cycles(shape, lanes, vectors) for vectors in (1, 2))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    axis = shape.width
    vectors = min((1, 2), key=lambda vectors: _cycles(shape, lanes, vectors))
    columns = _columns_per_strip(shape, lanes, vectors)
    firsts = np.arange(0, axis.out, columns)
    starts = axis.windows(firsts)[0] if axis.adaptive else np.maximum(firsts * axis.stride - axis.pad_before, 0)
    if axis.size * shape.inner <= vectors * lanes.count:
        starts[:] = 0
    # Interior strips all look alike, so they share the first one's pattern.
    is_new = (firsts < axis.interior.start + columns) | (firsts + columns > axis.interior.stop)
    patterns = _patterns(shape, lanes, job, firsts[is_new], starts[is_new], columns)
    table = np.stack([starts * shape.inner, (np.cumsum(is_new) - 1) * (axis.most_taps + 1) * lanes.count], axis=1)
    return Layout(Strips(vectors, axis.most_taps, columns * shape.inner, table), len(firsts), constants=patterns)


def _patterns(shape: Geometry, lanes: Lanes, job: Job, firsts: Array, starts: Array, columns: int) -> Array:
    """For each strip, a vector of divisors and then the order of each tap's permute."""
    axis: Axis = shape.width
    column, channel = np.divmod(np.arange(lanes.count), shape.inner)
    outputs = np.minimum(firsts[:, None] + np.minimum(column, columns - 1), axis.out - 1)[:, None]
    first, count = axis.windows(outputs)
    tap = np.arange(axis.most_taps)[:, None]
    # A window short of taps repeats its last one, which a maximum does not notice; a sum gets a 0 instead.
    cells = (first - starts[:, None, None] + np.minimum(tap, count - 1) * axis.dilation) * shape.inner + channel
    orders = permute.order_table(np.where((tap >= count) & lanes.is_sum, -1, cells), lanes.cell_bytes)
    buffer = np.zeros(target.VECTOR_BYTES * (len(firsts) * (axis.most_taps + 1) + 1), np.uint8)
    skip = -buffer.ctypes.data % target.VECTOR_BYTES
    patterns = buffer[skip : skip - target.VECTOR_BYTES].reshape(len(firsts), -1, target.VECTOR_BYTES)
    patterns[:, 1:] = orders
    if lanes.is_sum:
        counts = [1, count, axis.counted(Divisor.PADDED, outputs)][job.width.counting]
        patterns[:, :1].view(f"f{lanes.cell_bytes}")[:] = counts
    return buffer


class Run(NamedTuple):
    """Output rows whose windows differ only by the stride."""

    rows: int
    read: int
    write: int
    write_end: int  # a store may run on into later rows, up to here
    divisor: float


@inlined
def _pool_run(
    source: Any, output: Any, patterns: Any, job: Job, strips: Strips, box: Box, run: Run, size: tuple[int, ...]
) -> None:
    slices, rows, taps, vectors, inside = size
    width, row_divisors = v.width(), v.divisors_of(run.divisor)
    slice_step, row_step = job.depth.step * job.depth.dilation, job.height.step * job.height.dilation
    read, write = run.read, run.write
    for _ in range(run.rows):
        at = write + box.x_start * strips.cells
        for strip in range(box.x_start, box.x_end):
            start, pattern = read + strips.table[np.uintp(strip), 0], strips.table[np.uintp(strip), 1]
            low = high = v.identity()
            for z in range(slices):
                for y in range(rows):
                    cell = start + z * slice_step + y * row_step
                    low = v.combine(low, v.load_inside(source, cell) if inside else v.load(source, cell))
                    if vectors == 2:
                        high = v.combine(
                            high, v.load_inside(source, cell + width) if inside else v.load(source, cell + width)
                        )
            result = v.identity()
            for tap in range(taps):
                result = v.combine(result, v.pick(low, high, vectors, v.load(patterns, pattern + (tap + 1) * width)))
            v.emit(output, at, run.write_end, result, v.scaled(v.load(patterns, pattern), row_divisors))
            at += strips.cells
        read += job.height.stride * job.height.step
        write += job.width.out * job.inner


@inlined
def _dispatch(
    source: Any, output: Any, patterns: Any, job: Job, strips: Strips, box: Box, run: Run, size: tuple[int, ...]
) -> None:
    """The same loop each time: a constant `size` lets the compiler unroll it for the commonest windows."""
    common = source, output, patterns, job, strips, box, run
    slices, rows, taps, vectors, inside = size
    code = (
        (((slices * 4 + rows) * 4 + taps) * 4 + vectors)
        if v.is_cheap() and inside and max(slices, rows, taps) < 4
        else 0
    )
    if code == 64 + 48 + 12 + 1:
        _pool_run(source, output, patterns, job, strips, box, run, (1, 3, 3, 1, 1))
    elif code == 64 + 48 + 12 + 2:
        _pool_run(source, output, patterns, job, strips, box, run, (1, 3, 3, 2, 1))
    elif code == 64 + 32 + 8 + 2:
        _pool_run(source, output, patterns, job, strips, box, run, (1, 2, 2, 2, 1))
    elif vectors == 1:
        _pool_run(source, output, patterns, job, strips, box, run, (slices, rows, taps, 1, 0))
    else:
        _pool_run(source, output, patterns, job, strips, box, run, (slices, rows, taps, 2, 0))


@inlined
def kernel(source: Any, output: Any, patterns: Any, job: Job, box: Box, strips: Strips) -> None:
    depth, height = job.depth, job.height
    out_row = job.width.out * job.inner
    whole_rows = box.x_end - box.x_start == len(strips.table)
    for plane in range(box.plane_start, box.plane_end):
        for z in range(box.z_start, box.z_end):
            first_slice, slices = window(depth, z)
            read, write = (
                (plane * depth.size + first_slice) * depth.step,
                (plane * depth.out + z) * height.out * out_row,
            )
            divisor = job.divisor * counted(depth, z, slices)
            y = box.y_start
            while y < box.y_end:
                first_row, rows = window(height, y)
                end = min(height.interior_end, box.y_end) if whole_rows and is_interior(height, y) else y + 1
                last = (
                    read
                    + (slices - 1) * depth.dilation * depth.step
                    + (first_row + (rows - 1) * height.dilation + (end - y - 1) * height.stride + 1) * height.step
                )
                inside = last + 2 * v.width() <= v.size(source)
                if not inside and end - y > 1:
                    end = (y + end) // 2
                    last = (
                        read
                        + (slices - 1) * depth.dilation * depth.step
                        + (first_row + (rows - 1) * height.dilation + (end - y - 1) * height.stride + 1) * height.step
                    )
                    inside = last + 2 * v.width() <= v.size(source)
                stop = box.y_end * out_row if whole_rows else y * out_row + min(box.x_end * strips.cells, out_row)
                run = Run(
                    end - y,
                    read + first_row * height.step,
                    write + y * out_row,
                    write + stop,
                    divisor * counted(height, y, rows),
                )
                _dispatch(
                    source,
                    output,
                    patterns,
                    job,
                    strips,
                    box,
                    run,
                    (slices, rows, strips.taps, strips.vectors, int(inside)),
                )
                y = end
