"""Sizes the narrow kernel's blocks, and estimates its cost."""

import math
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu import strips
from poolserve.kernels.cpu.job import Geometry, Job, Layout, Line, counted, factor, may_be_empty
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.cpu.narrow_loop import Size
from poolserve.kernels.cpu.narrow_unrolled import UNROLLED
from poolserve.kernels.plan import Array, Axis

MOST_UNLIKE_COLUMNS = 1024  # each has its own table entries
MANY_EDGES, MOST_ROOM = 0.04, 2  # a share of the rows, and the blocks that a slice may fill, for going in fours
GROUP_CYCLES = 90  # to start a loop over strips
BLOCK_BYTES = 28672  # of input and output; every strip of a block is done before the next block


class Block(NamedTuple):
    """Its size in outputs."""

    planes: int
    slices: int
    rows: int
    walks_edges: bool  # whether the loop that carries rows can take in those at the top and bottom


class Blocks(NamedTuple):
    each: Block
    walked: Line  # the height as a loop that walks its edges sees it: all interior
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


def _block(shape: Geometry, lanes: Lanes, runs: list[strips.Run], size: Size, may_walk: bool = True) -> Block:
    (depth, height, width), room = shape.axes, _room(shape, lanes)
    row = width.size * shape.inner
    area = height.size * row
    bands = max(round(size.slices * area / room), 1)
    rows = 4 * -(-height.out // (4 * bands))
    down_is_best = rows >= max(run.strips for run in runs) and (height.stride == 1 or height.out > 8)
    carries = lanes.is_cheap and size.carried >= max(height.pad_before, 1) and bool(height.interior)
    walks_edges = may_walk and carries and down_is_best

    planes, slices = _in_fours(room / (depth.size * area)), _in_fours(room / (depth.stride * area))
    # A row at an edge is like none of its neighbours, so only more planes or slices can fill its four strips.
    if not walks_edges and _edges(height) > MANY_EDGES * height.out and area < MOST_ROOM * room:
        planes, slices = (planes, max(slices, 4)) if len(depth.interior) >= 8 else (max(planes, 4), slices)
    return Block(planes, 1 if planes > 1 else slices, rows, walks_edges)


def _strip_cycles(shape: Geometry, lanes: Lanes, size: Size, vectors: float) -> float:
    window_bytes = size.slices * size.rows * shape.width.size * shape.inner * lanes.dtype.itemsize
    height, loads = shape.height, vectors * size.slices * (lanes.load_cycles + 0.6 * (window_bytes > 2 * BLOCK_BYTES))
    if lanes.is_cheap and size in UNROLLED:
        return loads * (size.rows - size.carried) + 0.75 * size.taps
    slides = lanes.is_cheap and height.stride == height.dilation and min(size.rows, len(height.interior)) >= 4
    rows = size.rows - slides * len(height.interior) / height.out * (0.75 * size.rows - 1.9)
    return 1.6 + 1.2 * loads * rows + (size.taps + size.folds) * (0.6 if lanes.is_cheap else 2)


def _cycles(shape: Geometry, lanes: Lanes, vectors: int) -> float:
    runs, (depth, height, _) = strips.cut(shape, lanes, vectors), shape.axes
    if not runs:
        return math.inf
    size, count = _size(shape, lanes, runs), sum(run.strips for run in runs)
    strip = 0.6 * lanes.is_sum + _strip_cycles(
        shape, lanes, size, sum(run.strips * run.vectors for run in runs) / count
    )
    block = _block(shape, lanes, runs, size)
    stacks = shape.planes / block.planes * (_edges(depth) + len(depth.interior) / block.slices)
    edge = GROUP_CYCLES + (block.planes * block.slices == 1) * size.slices * size.rows * size.vectors
    groups = GROUP_CYCLES * -(-height.out // block.rows) + edge * _edges(height) * (not block.walks_edges)
    return shape.rows * count * strip + len(runs) * stacks * groups


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if any(map(may_be_empty, shape.axes)) or shape.width.out - len(shape.width.interior) > MOST_UNLIKE_COLUMNS:
        return math.inf
    return min(_cycles(shape, lanes, vectors) for vectors in (1, 2))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    runs = strips.cut(shape, lanes, min((1, 2), key=lambda vectors: _cycles(shape, lanes, vectors)))
    size, depth, height = _size(shape, lanes, runs), job.depth, job.height
    one_divisor = not lanes.is_sum or factor(height, 0) == factor(height, height.out - 1) == counted(
        height, 0, height.kernel
    )
    planes, _, rows, _ = block = _block(shape, lanes, runs, size, one_divisor)

    volume, count = depth.size * depth.step, sum(run.strips for run in runs)
    in_use = (planes > 1) * planes * volume, (size.slices > 1) * size.slices * depth.step
    rows_in_use = (size.rows + rows * height.stride) * height.step * (rows < height.out)
    lead, row_pace = max(_room(shape, lanes), *in_use, rows_in_use) // 2, shape.planes * volume / shape.rows
    walked = height._replace(interior_start=0, interior_end=height.out)
    blocks = Blocks(block, walked, size, np.array(runs), lead, row_pace, round(row_pace / count))
    patterns = strips.patterns(shape, lanes, job, blocks.runs, size.taps, size.folds)
    return Layout(blocks, shape.counts(count), constants=patterns)
