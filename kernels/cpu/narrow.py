"""Small windows, in one pass with nothing stored in between.

The vectors under a strip of outputs are combined down the window's rows; then one permute per tap lines
the columns up. The permutes come from a table, so stride, dilation, padding, adaptive windows and a few
channels all run the same loop. That loop follows whichever direction has the most strips alike.
"""

from typing import Any, NamedTuple

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.blocking import Blocks, cycles, lay_out, longest_chain
from poolserve.kernels.cpu.job import Box, Job, Loop, alike_until, counted, window
from poolserve.kernels.cpu.linking import inlined, outlined
from poolserve.kernels.cpu.narrow_loop import Group, Size, can_slide, pool_any
from poolserve.kernels.cpu.narrow_unrolled import pool_unrolled

__all__ = ["cycles", "kernel", "lay_out", "longest_chain"]


class Band(NamedTuple):
    """Whole rows of outputs that are alike."""

    read: int
    write: int
    stack: Loop  # over planes or slices
    down: Loop
    strip_rows: int
    top: int
    slices: int  # of each window
    rows: int
    divisor: float
    ahead: int
    walks_edges: bool
    last_row: int  # that it reads


@inlined
def _cost(inner: Loop, other: Loop) -> int:
    """Of two nested loops, as the inner goes in fours and takes time to start."""
    return ((inner.times + 3 & -4) + 2) * other.times


@outlined
def _pool_group(source: Any, output: Any, patterns: Any, job: Job, group: Group, size: Size, careful: bool) -> None:
    if careful or not (v.is_cheap() and pool_unrolled(source, output, patterns, job, group, size)):
        pool_any(source, output, patterns, job, group, size, careful)


@inlined
def _pool_band(source: Any, output: Any, patterns: Any, job: Job, box: Box, blocks: Blocks, band: Band) -> None:
    stack, down, inner, whole, runs = band.stack, band.down, job.inner, blocks.size, blocks.runs
    carried = whole.carried * (band.rows == job.height.kernel)
    favour = 3 if carried or can_slide(job, band.rows, down) else 2  # of going down, in halves
    goes_down = band.walks_edges or 2 * _cost(down, stack) <= favour * _cost(stack, down)
    outer, best, favour = (stack, down, favour) if goes_down else (down, stack, 2)
    for run in range(len(runs)):
        first_strip, count, outputs = runs[run, 0], runs[run, 1], runs[run, 3]
        skipped = max(box.x_start - first_strip, 0)
        along = Loop(min(count, box.x_end - first_strip) - skipped, outputs * job.width.stride * inner, outputs * inner)
        if along.times <= 0:
            continue
        goes_along = along.times > 1 and not band.walks_edges and favour * _cost(along, best) < 2 * _cost(best, along)
        loops = (stack, down, along) if goes_along else (outer, along, best)
        read, write = runs[run, 4] * inner + skipped * along.read, runs[run, 2] * inner + skipped * along.write
        readable = v.cells_from(source, band.last_row + read + (along.times - 1) * along.read)
        vectors, writable = whole.vectors if band.strip_rows > 1 else runs[run, 5], along.write * band.strip_rows
        read, write, pace = band.read + read, band.write + write, blocks.strip_pace * band.strip_rows
        ahead = band.ahead + first_strip * stack.times * down.times * pace
        pattern = run * (whole.taps + whole.folds + 1) * v.width()
        group = Group(read, write, writable, band.top, ahead, pace, pattern, band.divisor, *loops)
        size = Size(band.slices, band.rows, carried * (goes_down and not goes_along), whole.taps, vectors, whole.folds)
        _pool_group(source, output, patterns, job, group, size, not band.walks_edges and readable < vectors * v.width())


@inlined
def kernel(source: Any, output: Any, patterns: Any, job: Job, box: Box, blocks: Blocks) -> None:
    block, depth, out_row = blocks.each, job.depth, job.width.out * job.inner
    out_slice = job.height.out * out_row
    for plane in range(box.plane_start, box.plane_end, block.planes):
        is_last = v.cells_from(source, (plane + block.planes) * depth.size * depth.step) < 2 * v.width()
        z = box.z_start
        while z < box.z_end:
            (first_slice, slices), z_end = window(depth, z), alike_until(depth, z, min(z + block.slices, box.z_end))
            stack, slices_done = Loop(z_end - z, depth.stride * depth.step, out_slice), plane * depth.out + z
            if block.planes > 1:
                stack = Loop(min(block.planes, box.plane_end - plane), depth.size * depth.step, depth.out * out_slice)
                slices_done = plane * depth.out + z * stack.times
            walks_edges = block.walks_edges and slices == blocks.size.slices and not is_last
            height, y = blocks.walked if walks_edges else job.height, box.y_start
            while y < box.y_end:
                (top, rows), y_end = window(height, y), alike_until(height, y, min(y + block.rows, box.y_end))
                read = (plane * depth.size + first_slice) * depth.step + top * height.step
                write = (plane * depth.out + z) * out_slice + y * out_row
                strip_rows = min(blocks.strip_rows, y_end - y)
                times = (y_end - y) // strip_rows if strip_rows > 1 else y_end - y
                down = Loop(times, strip_rows * height.stride * height.step, strip_rows * out_row)
                divisor = job.divisor * counted(depth, z, slices) * counted(height, y, rows)
                ahead = int((slices_done * height.out + y * stack.times) * blocks.row_pace) + blocks.lead
                last_row = read + (stack.times - 1) * stack.read + (slices - 1) * depth.dilation * depth.step
                last_row += (down.times - 1) * down.read + (rows - 1) * height.dilation * height.step
                band = Band(
                    read, write, stack, down, strip_rows, top, slices, rows, divisor, ahead, walks_edges, last_row
                )
                _pool_band(source, output, patterns, job, box, blocks, band)
                y += times * strip_rows
            z = z_end
