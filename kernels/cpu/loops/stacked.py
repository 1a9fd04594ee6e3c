"""Small planes, a vector's worth at once: transposed so that each lane is one plane, then swept on every axis."""

import math
from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import Box, Geometry, Loop, Workload, factor, group_size, is_identity, may_be_empty
from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.kernel import Kernel, Setup
from poolserve.kernels.cpu.loops.sweep import Rows, rows_read, sweep

MOST_CELLS = 6000
CELLS_IN_CACHE = 400
CELLS_AT_ONCE = 256  # of each lane


class Stacking(NamedTuple):
    stacks: int  # that are swept together, each a vector's worth of planes
    room: int  # in each of the four parts of the scratch space
    pooled: tuple[bool, ...]


def _room(shape: Geometry) -> int:
    return math.prod(max(axis.size, axis.out) for axis in shape.axes)


def _stacks(shape: Geometry) -> int:
    return max(CELLS_AT_ONCE // _room(shape), 1)


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if shape.inner > 1 or _room(shape) > MOST_CELLS or any(map(may_be_empty, shape.axes)):
        return math.inf
    cells = math.prod(axis.size for axis in shape.axes)
    total = 3 * (cells + lanes.count / 2)
    if _room(shape) >= CELLS_IN_CACHE:
        total += 2.7 * cells
    for axis in (axis for axis in shape.axes if not is_identity(axis)):
        lines = cells // axis.size + 2 / _stacks(shape)
        cells = cells // axis.size * axis.out
        total += axis.out * (
            0.8 * lines * rows_read(axis) + (12 / _stacks(shape) + 1.3 * lines) * (1 + (group_size(axis) > 1))
        )
    return -(-shape.planes // lanes.count) * (total + 3.3 * (cells + lanes.count / 2))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return max(axis.most_taps for axis in shape.axes)


def set_up(shape: Geometry, lanes: Lanes, job: Workload) -> Setup:
    stacks = _stacks(shape)
    pooled = tuple(not is_identity(axis) for axis in shape.axes)
    room = (stacks * _room(shape) + lanes.count) * lanes.count
    return Setup(Stacking(stacks, room, pooled), (shape.planes, 1, 1, 1), 4 * room)


@inlined
def _store_divisors(scratch: Any, at: int, job: Workload) -> None:
    for z in range(job.depth.out):
        for y in range(job.height.out):
            row = job.divisor * factor(job.depth, z) * factor(job.height, y)
            for x in range(job.width.out):
                v.store(scratch, at, v.divisors_of(row * factor(job.width, x)))
                at += 1


@inlined
def _pool(scratch: Any, job: Workload, stacking: Stacking, stacks: int) -> int:
    """Sweep back and forth between two parts of the scratch space, and say where the result lies."""
    at, to, copies, lines = stacking.room, 2 * stacking.room, stacks, (job.depth, job.height, job.width)
    for axis in range(3):
        along, row = lines[axis], lines[axis].step * v.width()
        if stacking.pooled[axis]:
            each = Loop(copies, along.size * row, along.out * row)
            sweep(scratch, Rows(at, row), scratch, Rows(to, row), row, each, along, 0, along.out)
            at, to = to, at
        copies *= along.out
    return at


@inlined
def loop(source: Any, output: Any, scratch: Any, job: Workload, box: Box, stacking: Stacking) -> None:
    width, room, at_once = v.width(), stacking.room, stacking.stacks * v.width()
    cells, outputs = job.depth.size * job.depth.step, job.depth.out * job.height.out * job.width.out
    if v.is_sum():
        _store_divisors(scratch, 3 * room, job)
    for first in range(box.plane_start, box.plane_end, at_once):
        end = min(first + at_once, box.plane_end)
        for plane in range(first, end, width):
            to = room + (plane - first) * cells
            for cell in range(0, cells, width):
                v.load_planes(
                    source, plane * cells + cell, cells, end - plane, cells - cell, scratch, to + cell * width
                )
                for line in range(width):
                    v.prefetch(source, (plane + at_once) * cells + (cell + line) * width)
        pooled = _pool(scratch, job, stacking, (end - first + width - 1) // width)
        for plane in range(first, end, width):
            at = pooled + (plane - first) * outputs
            for cell in range(0, outputs, width):
                write, divisors = plane * outputs + cell, v.load(scratch, 3 * room + cell)
                v.emit_planes(output, write, outputs, end - plane, outputs - cell, scratch, at + cell * width, divisors)


STACKED = Kernel("stacked", loop, cycles, longest_chain, set_up)
