"""Any window, one cell at a time: slow, but its work and scratch space follow the tensors whatever the geometry.

It is the last resort, for windows of millions of cells and for plans that stretch one axis while they shrink another.
The axis that shrinks most is swept first, so no stage is larger than the tile's input or output, and stages hold one
cell for each result where the other kernels would hold a vector.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import (
    Box,
    Geometry,
    KernelAxis,
    Loop,
    Workload,
    factor,
    group_size,
    is_identity,
    reach,
)
from poolserve.kernels.cpu.jit.binding import as_cells
from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops import footprint
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.footprint import Tile
from poolserve.kernels.cpu.loops.kernel import Kernel, Setup
from poolserve.kernels.cpu.loops.sweep import Rows, miss_cycles, rows_read, sweep

CACHED_BYTES, WORTH_CACHING = 1 << 18, 1.05  # tiles shrink to this size, if that adds no more than this to the work
TILE_CYCLES = 150
SWEEP_CYCLES = 60
WINDOW_CYCLES = 25
CELL_CYCLES = 8


class SweepOrder(NamedTuple):
    axes: tuple[int, ...]  # in the order in which they are swept
    pooled: tuple[bool, ...]  # this and `tile` are in that order too
    tile: Tile
    stages: tuple[int, int]  # where the two that take turns lie in the scratch space


class Side(NamedTuple):
    """One axis of a tile: its outputs, and the cells along it that the current stage holds."""

    line: KernelAxis
    start: int
    end: int
    first: int
    cells: int
    pitch: int


def _order(shape: Geometry, tile: Tile) -> tuple[int, ...]:
    def growth(at: int) -> tuple[bool, float]:
        return is_identity(shape.axes[at]), tile[at] / footprint.real_span(shape.axes[at], tile[at])

    return tuple(sorted(range(3), key=growth))


def _swept(shape: Geometry, tile: Tile) -> list[int]:
    first, *others = _order(shape, tile)
    return [first, *(at for at in others if not is_identity(shape.axes[at]))]


def _stage_cells(shape: Geometry, tile: Tile) -> list[int]:
    """Return the scratch cells for a sweep's unfinished totals, and for each of the two stages that take turns."""
    sizes = list(map(footprint.real_span, shape.axes, tile))
    stages = [0, 0, 0]
    for turn, at in enumerate(_swept(shape, tile)):
        stages[0], sizes[at] = max(stages[0], *sizes[:at], *sizes[at + 1 :]), tile[at]
        stages[1 + turn % 2] = max(stages[1 + turn % 2], math.prod(sizes))
    return stages


def _scratch_cells(shape: Geometry, tile: Tile) -> int:
    return sum(_stage_cells(shape, tile))


def _cycles(shape: Geometry, lanes: Lanes, tile: Tile) -> float:
    sizes = list(map(footprint.real_span, shape.axes, tile))
    totals = list(map(footprint.cells_read, shape.axes, tile))
    tiles = [-(-axis.out // outputs) for axis, outputs in zip(shape.axes, tile, strict=True)]
    cycles = TILE_CYCLES * float(math.prod(tiles))
    load = lanes.load_cycles
    for at in _swept(shape, tile):
        axis = shape.axes[at]
        side_by_side = max(*sizes[:at], *sizes[at + 1 :])
        lines = math.prod(totals) / totals[at]
        taps = axis.out * rows_read(axis)
        if group_size(axis) > 1:
            taps = totals[at] + axis.size
        listing = SWEEP_CYCLES * tiles[at] + WINDOW_CYCLES * axis.out
        playing = 4 * -(-side_by_side // 4) * (1.5 * load * taps + 2 * axis.out)
        playing += taps * miss_cycles(axis, lanes.cell_bytes)
        cycles += lines / side_by_side * (listing + playing)
        sizes[at], totals[at], load = tile[at], axis.out, 1
    return shape.planes * shape.inner * cycles + shape.output_cells * (CELL_CYCLES + lanes.decode_cycles)


def _tile(shape: Geometry, lanes: Lanes) -> Tile:
    scratch = partial(_scratch_cells, shape)
    cycles = partial(_cycles, shape, lanes)
    whole = tuple(axis.out for axis in shape.axes)
    tile = footprint.fitted(whole, footprint.allowed_cells(shape, lanes) - lanes.count, scratch, cycles) or (1, 1, 1)
    most_cycles = WORTH_CACHING * cycles(tile)
    while scratch(tile) * lanes.cell_bytes > CACHED_BYTES:
        cheap = [half for half in footprint.halves(tile) if cycles(half) < most_cycles]
        if not cheap or scratch(smaller := min(cheap, key=scratch)) > scratch(tile):
            break
        tile = smaller
    return tile


def least_cycles(shape: Geometry, lanes: Lanes) -> float:
    """Return a cost below which another kernel is good enough, so that this one's need not be estimated."""
    return 1e6 + (2 * shape.input_cells + 40 * shape.output_cells) * lanes.load_cycles


def cycles(shape: Geometry, lanes: Lanes) -> float:
    return _cycles(shape, lanes, _tile(shape, lanes))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return max(axis.most_taps for axis in shape.axes)


def set_up(shape: Geometry, lanes: Lanes, job: Workload) -> Setup:
    tile = _tile(shape, lanes)
    axes = _order(shape, tile)
    unfinished, one, other = _stage_cells(shape, tile)
    pooled = tuple(not is_identity(shape.axes[at]) for at in axes)
    order = SweepOrder(axes, pooled, tuple(tile[at] for at in axes), (unfinished, unfinished + one))
    return Setup(order, shape.counts(shape.width.out), unfinished + one + other + lanes.count)


@inlined
def _side(line: KernelAxis, start: int, end: int) -> Side:
    first, last, _ = reach(line, start, end)
    return Side(line, start, end, first, last - first, line.step)


@inlined
def _holding(side: Side, cells: int, pitch: int) -> Side:
    return Side(side.line, side.start, side.end, side.first, cells, pitch)


@inlined
def _sweep(source: Any, at: int, scratch: Any, to: int, a: Side, b: Side, c: Side) -> tuple[Side, Side, Side]:
    """Pool along `a`. Lines go side by side along the longer of the other two, and are stored next to each other."""
    outer, along = (b, c) if b.cells <= c.cells else (c, b)
    for number in range(outer.cells):
        read = Rows(at + number * outer.pitch - a.first * a.pitch, a.pitch)
        write = Rows(to + number * along.cells, outer.cells * along.cells)
        sweep(source, read, scratch, write, 1, Loop(along.cells, along.pitch, 1), a.line, a.start, a.end)
    b_pitch, c_pitch = (c.cells, 1) if b.cells <= c.cells else (1, b.cells)
    return _holding(a, a.end - a.start, b.cells * c.cells), _holding(b, b.cells, b_pitch), _holding(c, c.cells, c_pitch)


@inlined
def _pool_tile(source: Any, read: int, scratch: Any, order: SweepOrder, a: Side, b: Side, c: Side) -> Any:
    """Sweep a tile along each pooled axis. Return where the results lie in the scratch space, and their sides."""
    at, spare = order.stages
    a, b, c = _sweep(source, read + a.first * a.pitch + b.first * b.pitch + c.first * c.pitch, scratch, at, a, b, c)
    for turn in range(1, 3):
        a, b, c = b, c, a
        if order.pooled[turn]:
            a, b, c = _sweep(scratch, at, scratch, spare, a, b, c)
            at, spare = spare, at
    return at, b, c, a


@inlined
def _emit(
    output: Any, write: int, steps: Any, scratch: Any, at: int, divisor: float, a: Side, b: Side, c: Side
) -> None:
    for i in range(a.start, a.end):
        for j in range(b.start, b.end):
            read, row = at + (i - a.start) * a.pitch + (j - b.start) * b.pitch, write + i * steps[0] + j * steps[1]
            row_divisor = divisor * factor(a.line, i) * factor(b.line, j)
            for k in range(c.start, c.end):
                total = v.load(scratch, read + (k - c.start) * c.pitch)
                v.emit_first(output, row + k * steps[2], total, v.divisors_of(row_divisor * factor(c.line, k)))


@inlined
def loop(source: Any, output: Any, vectors: Any, job: Workload, box: Box, order: SweepOrder) -> None:
    scratch, (a, b, c), tile = as_cells(vectors), order.axes, order.tile
    lines, row = (job.depth, job.height, job.width), job.width.out * job.inner
    starts, ends = (box.z_start, box.y_start, box.x_start), (box.z_end, box.y_end, box.x_end)
    steps = job.height.out * row, row, job.inner
    for number in range(box.plane_start * job.inner, box.plane_end * job.inner):
        plane, channel = divmod(number, job.inner)
        read, write = plane * job.depth.size * job.depth.step + channel, plane * job.depth.out * steps[0] + channel
        for i in range(starts[a], ends[a], tile[0]):
            first = _side(lines[a], i, min(i + tile[0], ends[a]))
            for j in range(starts[b], ends[b], tile[1]):
                second = _side(lines[b], j, min(j + tile[1], ends[b]))
                for k in range(starts[c], ends[c], tile[2]):
                    third = _side(lines[c], k, min(k + tile[2], ends[c]))
                    at, one, two, three = _pool_tile(source, read, scratch, order, first, second, third)
                    _emit(output, write, (steps[a], steps[b], steps[c]), scratch, at, job.divisor, one, two, three)


CELLWISE = Kernel("cellwise", loop, cycles, longest_chain, set_up)
