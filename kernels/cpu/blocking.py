"""Sizes the narrow kernel's blocks, and estimates its cost."""

import math
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu import strips
from poolserve.kernels.cpu.job import Geometry, Job, Layout, Line, may_be_empty
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.cpu.narrow_loop import Size
from poolserve.kernels.cpu.narrow_unrolled import UNROLLED
from poolserve.kernels.plan import Array, Divisor

MOST_UNLIKE_COLUMNS = 1024  # each has its own table entries
BLOCK_BYTES = 16384  # of input; every strip of a block is done before the next block


class Blocks(NamedTuple):
    planes: int  # a block's size in outputs
    slices: int
    rows: int
    height: Line  # its interior includes the edges that carrying rows can handle
    walks_edges: bool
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


def _groups(shape: Geometry, lanes: Lanes, size: Size) -> float:
    """About how often the loop is set up for each run of strips: once per block, and again for each edge."""
    slices, rows = (axis.out - max(len(axis.interior) - 1, 0) for axis in (shape.depth, shape.height))
    plane_bytes = math.prod(axis.size for axis in shape.axes) * shape.inner * lanes.dtype.itemsize
    return shape.planes / max(BLOCK_BYTES // plane_bytes, 1) * slices * (1 if size.carried else rows)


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
    groups = len(runs) * _groups(shape, lanes, size)
    return shape.rows * sum(run.strips for run in runs) * strip + 60 * groups


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if any(map(may_be_empty, shape.axes)) or shape.width.out - len(shape.width.interior) > MOST_UNLIKE_COLUMNS:
        return math.inf
    return min(_cycles(shape, lanes, vectors) for vectors in (1, 2))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps


def _can_walk_edges(shape: Geometry, lanes: Lanes, line: Line, size: Size) -> bool:
    """Whether the rows at the top and bottom can stay in the loop that goes down the interior."""
    carries = lanes.is_cheap and size.slices == 1 and size.carried >= max(line.pad_before, 1)
    ends = np.array([0, line.out - 1])
    counts = [line.kernel, shape.height.windows(ends)[1], shape.height.counted(Divisor.PADDED, ends)][line.counting]
    same_divisor = not lanes.is_sum or bool(np.all(counts == line.kernel))
    return carries and same_divisor and bool(shape.height.interior)


def _in_fours(count: float) -> int:
    return 4 * max(round(count / 4), 1) if count >= 2 else 1


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    runs = strips.cut(shape, lanes, min((1, 2), key=lambda vectors: _cycles(shape, lanes, vectors)))
    size, depth, height = _size(shape, lanes, runs), job.depth, job.height
    room, volume = BLOCK_BYTES // lanes.dtype.itemsize, depth.size * depth.step
    planes = _in_fours(room / volume)
    slices = 1 if planes > 1 else _in_fours(room / (depth.stride * depth.step))
    rows = max(_in_fours(room / (height.stride * height.step)), 4)

    down_is_best = rows >= max(run.strips for run in runs) and (height.stride == 1 or height.out > 8)
    walks_edges = down_is_best and _can_walk_edges(shape, lanes, height, size)
    if walks_edges:
        end = height.out if height.stride == 1 else height.interior_end
        height = height._replace(interior_start=0, interior_end=end)

    slices_in_use = size.slices * depth.step if size.slices > 1 else 0
    rows_in_use = (size.rows + rows * height.stride) * height.step if rows < height.out else 0
    count, row_pace = sum(run.strips for run in runs), shape.planes * volume / shape.rows
    prefetching = (
        max(room, (planes > 1) * planes * volume, slices_in_use, rows_in_use) // 2,
        row_pace,
        round(row_pace / count),
    )
    blocks = Blocks(planes, slices, rows, height, walks_edges, size, np.array(runs), *prefetching)
    return Layout(
        blocks, shape.counts(count), constants=strips.patterns(shape, lanes, job, blocks.runs, size.taps, size.folds)
    )
