"""Small windows, in one pass with nothing stored in between.

The vectors under a strip of outputs are combined down the window's rows; then one permute per tap lines
the columns up. The permutes come from a table, so stride, dilation, padding, adaptive windows and a few
channels all run the same loop. That loop follows whichever direction has the most strips alike.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu import strips
from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.job import Box, Geometry, Job, Layout, Line, Loop, alike_until, counted, may_be_empty, window
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.cpu.linking import inlined
from poolserve.kernels.cpu.narrow_loop import ANY, UNROLLED, Group, Size, pool_group
from poolserve.kernels.plan import Array, Divisor

MOST_ADAPTIVE_COLUMNS = 1024  # each has its own table entries
BLOCK_BYTES = 16384  # of input; every strip of a block is done before the next block


class Blocks(NamedTuple):
    planes: int  # a block's size in outputs
    slices: int
    rows: int
    height: Line  # its interior includes the edges that carrying rows can handle
    walks_edges: bool
    size: Size  # of a whole window
    runs: Array
    strips: int  # in a row
    lead: int  # how far prefetching is ahead
    pace: float  # input cells per strip


def _size(shape: Geometry, vectors: int) -> Size:
    depth, height, width = shape.axes
    carried = max(height.kernel - height.stride, 0) if height.dilation == 1 and not height.adaptive else 0
    size = Size(depth.most_taps, height.most_taps, carried, width.most_taps, vectors)
    return size if size in UNROLLED else size._replace(carried=0)


def _cycles(shape: Geometry, lanes: Lanes, vectors: int) -> float:
    size, runs = _size(shape, vectors), strips.cut(shape, lanes, vectors)
    if size in UNROLLED and lanes.is_cheap:
        strip = 2 + vectors * (size.slices * (size.rows - size.carried) * 1.3 + size.carried * 0.3) + size.taps * 0.6
    else:
        tap = 0.8 if lanes.is_cheap and size._replace(rows=ANY) in UNROLLED else 1.5
        strip = 4 + size.slices * size.rows * (0.7 + vectors * lanes.load_cycles) + size.taps * tap
    return shape.rows * sum(run.strips for run in runs) * strip if runs else math.inf


def cycles(shape: Geometry, lanes: Lanes) -> float:
    width = shape.width
    if any(map(may_be_empty, shape.axes)) or (width.out > MOST_ADAPTIVE_COLUMNS and not width.interior):
        return math.inf
    return min(_cycles(shape, lanes, vectors) for vectors in (1, 2))


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    return shape.depth.most_taps * shape.height.most_taps


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    size = _size(shape, min((1, 2), key=lambda vectors: _cycles(shape, lanes, vectors)))
    runs, height = np.array(strips.cut(shape, lanes, size.vectors)), job.height
    room = BLOCK_BYTES // lanes.dtype.itemsize
    planes = max(room // (job.depth.size * job.depth.step), 1)
    slices = 1 if planes > 1 else max(room // (job.depth.stride * job.depth.step), 1)
    rows = max(room // (height.stride * height.step), 4)
    walks_edges = _walks_edges(shape, lanes, height, size) and rows >= runs[:, 1].max()
    if walks_edges:
        height = height._replace(
            interior_start=0, interior_end=height.out if height.stride == 1 else height.interior_end
        )
    count, volume = int(runs[:, 1].sum()), job.depth.size * job.depth.step
    lead = max(
        room,
        (size.slices > 1) * size.slices * job.depth.step,
        (size.rows + rows * height.stride) * height.step * (rows < height.out),
    )
    blocks = Blocks(
        planes,
        slices,
        rows,
        height,
        bool(walks_edges),
        size,
        runs,
        count,
        lead,
        shape.planes * volume / (shape.rows * count),
    )
    return Layout(blocks, shape.counts(count), constants=strips.patterns(shape, lanes, job, runs))


def _walks_edges(shape: Geometry, lanes: Lanes, line: Line, size: Size) -> bool:
    """Whether the rows at the top and bottom can stay in the loop that goes down the interior."""
    carries = lanes.is_cheap and size in UNROLLED and size.slices == 1 and size.carried > 0
    ends = np.array([0, line.out - 1])
    counts = [line.kernel, shape.height.windows(ends)[1], shape.height.counted(Divisor.PADDED, ends)][line.counting]
    same_divisor = not lanes.is_sum or bool(np.all(counts == line.kernel))
    pays = line.stride == 1 or line.out > 8
    return carries and pays and same_divisor and line.pad_before <= size.carried and bool(shape.height.interior)


@inlined
def _pool_rows(
    source: Any, output: Any, patterns: Any, job: Job, box: Box, blocks: Blocks, rows: Group, size: Size
) -> None:
    """Whole rows that are alike: `rows.outer` stacks them and `rows.middle` goes down."""
    stack, down, inner = rows.outer, rows.middle, job.inner
    for run in range(len(blocks.runs)):
        first_strip, count, first_output = blocks.runs[run, 0], blocks.runs[run, 1], blocks.runs[run, 2]
        outputs, first_input = blocks.runs[run, 3], blocks.runs[run, 4]
        skipped = max(box.x_start - first_strip, 0)
        along = Loop(min(count, box.x_end - first_strip) - skipped, outputs * job.width.stride * inner, outputs * inner)
        loops, carried = (stack, along, down), size.carried
        if not (blocks.walks_edges and carried):
            if along.times > down.times and along.times >= stack.times:
                loops, carried = (stack, down, along), 0
            elif stack.times > down.times * (1 + 2 * carried):
                loops, carried = (along, down, stack), 0
        read, write = first_input * inner + skipped * along.read, first_output * inner + skipped * along.write
        readable = job.height.step - read - (along.times - 1) * along.read
        ahead = rows.ahead + first_strip * stack.times * down.times * rows.pace
        pattern = run * (size.taps + 1) * v.width()
        group = Group(
            rows.read + read,
            rows.write + write,
            readable,
            along.write,
            rows.top,
            ahead,
            rows.pace,
            pattern,
            rows.divisor,
            *loops,
        )
        if along.times > 0:
            pool_group(
                source, output, patterns, job, group, Size(size.slices, size.rows, carried, size.taps, size.vectors)
            )


@inlined
def kernel(source: Any, output: Any, patterns: Any, job: Job, box: Box, blocks: Blocks) -> None:
    depth, height, whole, out_row = job.depth, blocks.height, blocks.size, job.width.out * job.inner
    out_slice = height.out * out_row
    for plane in range(box.plane_start, box.plane_end, blocks.planes):
        z = box.z_start
        while z < box.z_end:
            (first_slice, slices), z_end = window(depth, z), alike_until(depth, z, min(z + blocks.slices, box.z_end))
            stack = Loop(z_end - z, depth.stride * depth.step, out_slice)
            if blocks.planes > 1:
                stack = Loop(min(blocks.planes, box.plane_end - plane), depth.size * depth.step, depth.out * out_slice)
            y = box.y_start
            while y < box.y_end:
                (top, taps), y_end = window(height, y), alike_until(height, y, min(y + blocks.rows, box.y_end))
                read = (plane * depth.size + first_slice) * depth.step + top * height.step
                write = (plane * depth.out + z) * out_slice + y * out_row
                divisor = job.divisor * counted(depth, z, slices) * counted(height, y, taps)
                down = Loop(y_end - y, height.stride * height.step, out_row)
                done = (
                    plane * depth.out * height.out
                    + (z if blocks.planes == 1 else z * stack.times) * height.out
                    + y * stack.times
                )
                ahead = int(done * blocks.strips * blocks.pace) + blocks.lead
                rows = Group(read, write, 0, 0, top, ahead, int(blocks.pace + 0.5), 0, divisor, stack, down, down)
                size = Size(slices, taps, whole.carried * (taps == height.kernel), whole.taps, whole.vectors)
                _pool_rows(source, output, patterns, job, box, blocks, rows, size)
                y = y_end
            z = z_end
