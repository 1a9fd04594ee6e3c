"""Wide windows that hardly overlap, as in global pooling.

Each window is combined into one vector, and a vector's worth of windows are then reduced together.
"""

import math
from typing import Any

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.linking import inlined
from poolserve.kernels.cpu.job import Box, Geometry, Job, Layout, counted, is_interior, may_be_empty, window
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.plan import Array


def _loads(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps * -(-shape.width.most_taps // lanes.count)


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if shape.inner > 1 or shape.width.dilation > 1 or any(map(may_be_empty, shape.axes)):
        return math.inf
    rows = shape.depth.most_taps * shape.height.most_taps
    return shape.rows * (20 + shape.width.out * (3 + rows * 1.5 + _loads(shape, lanes) * (1 if lanes.is_cheap else 4)))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps + shape.width.most_taps // (4 * lanes.count)


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    return Layout(None, shape.width.out, (lanes.count + 2) * lanes.count)


@inlined
def _combine_span(source: Any, at: int, cells: int) -> Any:
    width = v.width()
    last = at + ((cells - 1) & -width)
    total = v.keep_first(v.load(source, last), ((cells - 1) & width - 1) + 1)
    while at + 4 * width <= last:
        first_half = v.combine(v.load_inside(source, at), v.load_inside(source, at + width))
        second_half = v.combine(v.load_inside(source, at + 2 * width), v.load_inside(source, at + 3 * width))
        total = v.combine(total, v.combine(first_half, second_half))
        at += 4 * width
    for extra in range(3):
        if at + extra * width < last:
            total = v.combine(total, v.load_inside(source, at + extra * width))
    return total


@inlined
def _pool_row(
    source: Any,
    output: Any,
    scratch: Any,
    job: Job,
    box: Box,
    read: int,
    write: int,
    slices: int,
    rows: int,
    divisor: float,
) -> None:
    width, line = v.width(), job.width
    divisors_at = width * width
    for start in range(box.x_start, box.x_end, width):
        end = min(start + width, box.x_end)
        if slices * rows == 1 and is_interior(line, start) and is_interior(line, end - 1):
            at = read + window(line, start)[0]
            for lane in range(end - start):
                v.store(scratch, lane * width, _combine_span(source, at + lane * line.stride, line.kernel))
            v.store(scratch, divisors_at, v.divisors_of(divisor * counted(line, start, line.kernel)))
        else:
            for lane in range(end - start):
                first, cells = window(line, start + lane)
                total = v.identity()
                for z in range(slices):
                    for y in range(rows):
                        at = z * job.depth.dilation * job.depth.step + y * job.height.dilation * job.height.step
                        total = v.combine(total, _combine_span(source, read + first + at, cells))
                v.store(scratch, lane * width, total)
                if v.is_sum():
                    v.store(scratch, divisors_at + lane, v.divisors_of(divisor * counted(line, start + lane, cells)))
        v.emit(output, write + start, write + end, v.totals(scratch, 0), v.load(scratch, divisors_at))


@inlined
def kernel(source: Any, output: Any, scratch: Any, job: Job, box: Box, _: None) -> None:
    depth, height = job.depth, job.height
    for plane in range(box.plane_start, box.plane_end):
        for z in range(box.z_start, box.z_end):
            first_slice, slices = window(depth, z)
            for y in range(box.y_start, box.y_end):
                first_row, rows = window(height, y)
                read = (plane * depth.size + first_slice) * depth.step + first_row * height.step
                write = ((plane * depth.out + z) * height.out + y) * job.width.out
                divisor = job.divisor * counted(depth, z, slices) * counted(height, y, rows)
                _pool_row(source, output, scratch, job, box, read, write, slices, rows, divisor)
