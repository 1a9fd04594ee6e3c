"""Sizes the narrow kernel's blocks, and estimates its cost."""

import collections
import math
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu.geometry import Geometry, Workload, may_be_empty
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.indices import Contest
from poolserve.kernels.cpu.loops.kernel import Setup
from poolserve.kernels.cpu.loops.narrow import contest, strips
from poolserve.kernels.cpu.loops.narrow.inner import Size
from poolserve.kernels.cpu.loops.narrow.strips import Cut
from poolserve.kernels.cpu.loops.narrow.unrolled import UNROLLED
from poolserve.kernels.plan import Array, Axis

MOST_UNLIKE_COLUMNS = 1024  # each has its own table entries
LONGEST_WHOLE_ROW = 1 << 17  # for a loop whose rows threads cannot share
MANY_EDGES, MOST_ROOM = 0.04, 2  # four planes go together if more rows are edges, and a slice fills fewer blocks
LEAST_READ = 0.3  # if windows read a smaller share of the rows, prefetching costs more than it saves
SHIFTED_LOAD = 0.6  # the cost of a tap's own load, as a share of a vector's
GROUP_CYCLES = 90  # to start a loop over strips
BLOCK_BYTES = 28672  # of input and output; every strip of a block is done before the next block
CACHE_BYTES = 20 << 20  # of input; more comes from main memory, and is prefetched twice


class Block(NamedTuple):
    """The outputs that are finished together, while their input is in the cache."""

    planes: int
    slices: int
    rows: int
    walks_edges: bool  # whether the loop that carries rows can take in those at the top and bottom


class Blocks(NamedTuple):
    each: Block
    size: Size  # of a whole window
    runs: Array  # one `strips.Run` in each row
    strip_rows: int
    lead: int  # how many output cells prefetching is ahead
    pace: float  # input cells per output cell
    early: int


def _size(shape: Geometry, lanes: Lanes, cut: Cut) -> Size:
    depth, height, _ = shape.axes
    carries = lanes.is_common and height.dilation == 1 and not height.adaptive and cut.rows == 1
    carried = max(height.kernel - height.stride, 0) if carries else 0
    size = Size(depth.most_taps, height.most_taps, carried, cut.taps, cut.vectors, cut.folds)
    shifted = {size._replace(taps=run.taps, vectors=strips.SHIFTED) for run in cut.runs if run.taps}
    return size if shifted | {size} <= set(UNROLLED) else size._replace(carried=0)


def _is_cached(shape: Geometry, lanes: Lanes) -> bool:
    return shape.input_cells * lanes.dtype.itemsize < CACHE_BYTES


def _shrinking(shape: Geometry, lanes: Lanes) -> float:
    """Return the factor by which blocks shrink for input that is not in the cache.

    Smaller blocks read memory more evenly, which pays unless overlapping slices are then read twice.
    """
    return 1 if _is_cached(shape, lanes) or shape.depth.kernel > shape.depth.stride else 1.6


def _room(shape: Geometry, lanes: Lanes) -> int:
    """Return the input cells of one block."""
    outputs_per_cell = math.prod(axis.out / axis.size for axis in shape.axes)
    return max(int(BLOCK_BYTES / _shrinking(shape, lanes) / lanes.dtype.itemsize / (1 + outputs_per_cell)), 1)


def _in_fours(count: float) -> int:
    return 4 * max(round(count / 4), 1) if count >= 2 else 1


def _edges(axis: Axis) -> int:
    return axis.out - len(axis.interior)


def _block(shape: Geometry, lanes: Lanes, cut: Cut) -> Block:
    depth, height, width = shape.axes
    room = _room(shape, lanes)
    size = _size(shape, lanes, cut)
    area = height.size * width.size * shape.inner
    bands = max(round(size.slices * area / room), 1)
    rows = 4 * cut.rows * -(-height.out // (4 * cut.rows * bands))
    down_is_best = rows >= max(run.strips for run in cut.runs) and (height.stride == 1 or height.out > 8)
    carries = size.carried >= max(height.pad_before, 1) and bool(height.interior)
    walks_edges = carries and down_is_best

    planes = _in_fours(room / (depth.size * area))
    slices = _in_fours(room / (depth.stride * area))
    # A row at an edge is like none of its neighbours, so only more planes or slices can fill its four strips.
    if not walks_edges and _edges(height) > MANY_EDGES * height.out and area < MOST_ROOM * room:
        planes, slices = (planes, max(slices, 4)) if len(depth.interior) >= 8 else (max(planes, 4), slices)
    return Block(planes, 1 if planes > 1 else slices, rows, walks_edges)


def _strip_cycles(shape: Geometry, lanes: Lanes, size: Size, strip_rows: int) -> float:
    height = shape.height
    is_shifted = size.vectors == strips.SHIFTED
    vectors, permutes = (size.taps * SHIFTED_LOAD, 0) if is_shifted else (size.vectors, size.taps)
    window_bytes = size.slices * size.rows * shape.width.size * shape.inner * lanes.dtype.itemsize
    load = lanes.load_cycles
    if window_bytes > 2 * BLOCK_BYTES:
        load += 0.6
    row = vectors * size.slices * load
    if isinstance(lanes, Contest):
        unrolled = 2 + 0.9 * vectors * size.slices * size.rows + 1.6 * size.taps
        return unrolled if size in contest.UNROLLED else 2.6 * unrolled
    if lanes.is_common and size in UNROLLED:
        return row * (size.rows - size.carried) + 0.75 * max(permutes, 1)
    apart = height.stride * strip_rows
    slides = lanes.is_cheap and height.dilation == 1 and 3 * apart <= size.rows and not is_shifted
    slides = slides and len(height.interior) >= 4 * strip_rows
    rows = size.rows - slides * len(height.interior) / height.out * (0.75 * (size.rows - apart) - 1.1)
    return 1.6 + 1.2 * row * rows + (permutes + size.folds) * (0.6 if lanes.is_cheap else 2)


def _cycles(shape: Geometry, lanes: Lanes, cut: Cut) -> float:
    depth, height, _ = shape.axes
    block = _block(shape, lanes, cut)
    down = _edges(height) + -(-len(height.interior) // cut.rows)
    size = _size(shape, lanes, cut)
    kinds = collections.Counter[tuple[int, int]]()
    for run in cut.runs:
        kinds[run.taps or cut.taps, cut.vectors if cut.rows > 1 else run.vectors] += run.strips
    dividing = 0.6 if lanes.is_sum else 0.0
    row = sum(
        count * (_strip_cycles(shape, lanes, size._replace(taps=taps, vectors=vectors), cut.rows) + dividing)
        for (taps, vectors), count in kinds.items()
    )
    pooling = shape.planes * depth.out * down * row
    stacks = shape.planes / block.planes * (_edges(depth) + len(depth.interior) / block.slices)
    bands = -(-height.out // block.rows) + (len(height.interior) % cut.rows > 0)
    starting = GROUP_CYCLES * bands
    if not block.walks_edges:
        edge = GROUP_CYCLES
        if block.planes * block.slices == 1:
            edge += 2 * depth.most_taps * height.most_taps * cut.vectors
        starting += edge * _edges(height)
    return pooling + len(cut.runs) * stacks * starting


def cycles(shape: Geometry, lanes: Lanes) -> float:
    if any(map(may_be_empty, shape.axes)) or _edges(shape.width) > MOST_UNLIKE_COLUMNS:
        return math.inf
    if isinstance(lanes, Contest) and shape.width.out > LONGEST_WHOLE_ROW:
        return math.inf
    return min((_cycles(shape, lanes, cut) for cut in strips.cuts(shape, lanes)), default=math.inf)


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps + shape.width.most_taps


def set_up(shape: Geometry, lanes: Lanes, job: Workload) -> Setup:
    cut = min(strips.cuts(shape, lanes), key=lambda cut: _cycles(shape, lanes, cut))
    size = _size(shape, lanes, cut)
    depth = job.depth
    height = job.height
    planes, _, rows, _ = block = _block(shape, lanes, cut)

    volume = depth.size * depth.step
    in_use = [_room(shape, lanes)]  # the input cells that a block spans, which prefetching must stay ahead of
    if planes > 1:
        in_use.append(planes * volume)
    if size.slices > 1:
        in_use.append(size.slices * depth.step)
    if rows < height.out:
        in_use.append((size.rows + rows * height.stride) * height.step)
    lead = max(in_use) * _shrinking(shape, lanes) / 2
    pace = shape.input_cells / shape.output_cells
    share_read = math.prod(min(axis.most_taps * axis.out / axis.size, 1) for axis in (shape.depth, shape.height))
    early = 0 if _is_cached(shape, lanes) else BLOCK_BYTES // 2 // lanes.dtype.itemsize
    prefetch_pace = pace if share_read > LEAST_READ else 0.0
    blocks = Blocks(block, size, np.array(cut.runs), cut.rows, int(lead / pace), prefetch_pace, early)
    counts = shape.counts(1 if isinstance(lanes, Contest) else cut.strips)
    return Setup(blocks, counts, constants=strips.patterns(shape, lanes, job, cut))
