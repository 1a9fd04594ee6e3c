"""Sizes the narrow kernel's blocks, and estimates its cost."""

import math
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu import strips
from poolserve.kernels.cpu.job import COUNT_REAL, UNCOUNTED, Geometry, Job, Layout, Line, may_be_empty
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.cpu.narrow_loop import Size
from poolserve.kernels.cpu.narrow_unrolled import UNROLLED
from poolserve.kernels.plan import Array, Axis, Divisor

MOST_UNLIKE_COLUMNS = 1024  # each has its own table entries
MANY_EDGES, MOST_ROOM = 0.04, 2  # a share of the rows, and the blocks that a slice may fill, for going in fours
BLOCK_BYTES = 28672  # of input and output; every strip of a block is done before the next block


class Blocks(NamedTuple):
    planes: int  # a block's size in outputs
    slices: int
    rows: int
    walks_edges: bool
    walked: Line  # the height as such a loop sees it: all interior
    size: Size  # of a whole window
    runs: Array  # one `strips.Run` in each row
    lead: int  # how far prefetching is ahead
    row_pace: float  # input cells per output row
    strip_pace: int


def _size(shape: Geometry, lanes: Lanes, runs: list[strips.Run]) -> Size:
    (depth, height, _), (taps, folds) = shape.axes, strips.permutes(shape, lanes, runs)
    carried = max(height.kernel - height.stride, 0) if height.dilation == 1 and not height.adaptive else 0
    size = Size(depth.most_taps, height.most_taps, carried, taps, runs[0].vectors, folds)
    return size if size in UNROLLED else size._replace(carried=0)


def _room(shape: Geometry, lanes: Lanes) -> int:
    """The input cells of a block."""
    outputs_per_cell = math.prod(axis.out / axis.size for axis in shape.axes)
    return max(int(BLOCK_BYTES / lanes.dtype.itemsize / (1 + outputs_per_cell)), 1)


def _in_fours(count: float) -> int:
    return 4 * max(round(count / 4), 1) if count >= 2 else 1


def _edges(axis: Axis) -> int:
    return axis.out - len(axis.interior)


def _block(shape: Geometry, lanes: Lanes, runs: list[strips.Run], size: Size) -> tuple[int, int, int, bool]:
    """Its planes, slices and rows, and whether the loop that carries rows can take in those at the edges."""
    (depth, height, width), room = shape.axes, _room(shape, lanes)
    row = width.size * shape.inner
    area = height.size * row
    bands = max(round(size.slices * area / room), 1)
    rows = 4 * -(-height.out // (4 * bands))
    down_is_best = rows >= max(run.strips for run in runs) and (height.stride == 1 or height.out > 8)
    walks_edges = (
        lanes.is_cheap and down_is_best and size.carried >= max(height.pad_before, 1) and bool(height.interior)
    )

    planes, slices = _in_fours(room / (depth.size * area)), _in_fours(room / (depth.stride * area))
    # A row at an edge is like none of its neighbours, so only more planes or slices can fill its four strips.
    if not walks_edges and _edges(height) > MANY_EDGES * height.out and area < MOST_ROOM * room:
        planes, slices = (planes, max(slices, 4)) if len(depth.interior) >= 8 else (max(planes, 4), slices)
    return planes, 1 if planes > 1 else slices, rows, walks_edges


def _cycles(shape: Geometry, lanes: Lanes, vectors: int) -> float:
    runs = strips.cut(shape, lanes, vectors)
    if not runs:
        return math.inf
    size = _size(shape, lanes, runs)
    if size in UNROLLED and lanes.is_cheap:
        strip = 2 + vectors * (size.slices * (size.rows - size.carried) * 1.3 + size.carried * 0.3) + size.taps * 0.6
    else:
        tap = 0.8 if lanes.is_cheap else 3
        strip = 4 + size.slices * size.rows * (0.2 + vectors * lanes.load_cycles) + (size.taps + size.folds) * tap
    planes, slices, rows, walks_edges = _block(shape, lanes, runs, size)
    groups = (
        len(runs)
        * shape.planes
        / planes
        * (_edges(shape.depth) + len(shape.depth.interior) / slices)
        * (shape.height.out / rows + _edges(shape.height) * (not walks_edges))
    )
    return shape.rows * sum(run.strips for run in runs) * strip + 60 * groups


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if any(map(may_be_empty, shape.axes)) or shape.width.out - len(shape.width.interior) > MOST_UNLIKE_COLUMNS:
        return math.inf
    return min(_cycles(shape, lanes, vectors) for vectors in (1, 2))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    runs = strips.cut(shape, lanes, min((1, 2), key=lambda vectors: _cycles(shape, lanes, vectors)))
    size, depth, height = _size(shape, lanes, runs), job.depth, job.height
    planes, slices, rows, walks_edges = _block(shape, lanes, runs, size)
    if lanes.is_sum and height.counting != UNCOUNTED:  # one divisor must serve all the rows
        divisor = Divisor.REAL if height.counting == COUNT_REAL else Divisor.PADDED
        walks_edges &= bool(np.all(shape.height.counted(divisor, np.array([0, height.out - 1])) == height.kernel))

    volume, count = depth.size * depth.step, sum(run.strips for run in runs)
    in_use = (planes > 1) * planes * volume, (size.slices > 1) * size.slices * depth.step
    rows_in_use = (size.rows + rows * height.stride) * height.step * (rows < height.out)
    lead, row_pace = max(_room(shape, lanes), *in_use, rows_in_use) // 2, shape.planes * volume / shape.rows
    walked = height._replace(interior_start=0, interior_end=height.out)
    blocks = Blocks(
        planes, slices, rows, walks_edges, walked, size, np.array(runs), lead, row_pace, round(row_pace / count)
    )
    patterns = strips.patterns(shape, lanes, job, blocks.runs, size.taps, size.folds)
    return Layout(blocks, shape.counts(count), constants=patterns)
