"""The narrow kernel's outer loops. They group strips that are alike, along whichever direction has the most."""

from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import Box, Loop, Workload, alike_until, counted, window
from poolserve.kernels.cpu.jit.linking import inlined, outlined
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.narrow import contest
from poolserve.kernels.cpu.loops.narrow.blocking import Blocks
from poolserve.kernels.cpu.loops.narrow.inner import Group, Prefetch, Size, can_slide, pool_any
from poolserve.kernels.cpu.loops.narrow.strips import Run
from poolserve.kernels.cpu.loops.narrow.unrolled import pool_unrolled
from poolserve.kernels.plan import Array


class Slab(NamedTuple):
    """Whole slices of outputs whose windows have the same depth, so that one loop can do them all."""

    read: int
    write: int
    stack: Loop  # over planes or slices
    slices: int  # of each window
    walks_edges: bool
    divisor: float
    rows_done: int  # output rows before this slab, which say where to prefetch


class Band(NamedTuple):
    """The rows of a slab whose windows have the same height."""

    read: int
    write: int
    down: Loop
    strip_rows: int
    top: int
    rows: int  # of each window
    last_row: int  # where the last row that it reads starts
    divisor: float
    ahead: int  # the output cell at which prefetching starts


@inlined
def _cost(inner: Loop, other: Loop) -> int:
    """Return the relative time of two nested loops. The inner does four strips a turn, and takes time to start."""
    return ((inner.times + 3 & -4) + 2) * other.times


@inlined
def _run(runs: Array, at: int) -> Run:
    return Run(runs[at, 0], runs[at, 1], runs[at, 2], runs[at, 3], runs[at, 4], runs[at, 5], runs[at, 6])


@outlined
def _pool_group(
    source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size, careful: bool
) -> None:
    if careful or not (v.is_common() and pool_unrolled(source, output, patterns, job, group, size)):
        pool_any(source, output, patterns, job, group, size, careful)


@inlined
def _pool_band(
    pool_group: Any,
    source: Any,
    output: Any,
    patterns: Any,
    job: Workload,
    box: Box,
    blocks: Blocks,
    slab: Slab,
    band: Band,
) -> None:
    stack, down, inner, whole, runs = slab.stack, band.down, job.inner, blocks.size, blocks.runs
    carried = whole.carried * (band.rows == job.height.kernel)
    # How much going down the rows is preferred, in halves.
    favour = 3 if (carried and down.times > 4) or can_slide(job, band.rows, down) else 2
    goes_down = slab.walks_edges or 2 * _cost(down, stack) <= favour * _cost(stack, down)
    outer, best, favour = (stack, down, favour) if goes_down else (down, stack, 2)
    for run in range(len(runs)):
        first_strip, count, first_output, outputs, first_input, vectors, shifts = _run(runs, run)
        skipped = max(box.x_start - first_strip, 0)
        along = Loop(min(count, box.x_end - first_strip) - skipped, outputs * job.width.stride * inner, outputs * inner)
        if along.times <= 0:
            continue
        goes_along = along.times > 1 and not slab.walks_edges and favour * _cost(along, best) < 2 * _cost(best, along)
        loops = (stack, down, along) if goes_along else (outer, along, best)
        read, write = first_input * inner + skipped * along.read, first_output * inner + skipped * along.write
        readable = v.cells_from(source, band.last_row + read + (along.times - 1) * along.read)
        vectors, writable = whole.vectors if band.strip_rows > 1 else vectors, along.write * band.strip_rows
        ahead = band.ahead + first_output * inner * stack.times * down.times * band.strip_rows
        prefetch = Prefetch(int(ahead * blocks.pace), ahead, int(writable * blocks.pace + 0.5), blocks.early)
        pattern = run * (whole.taps + whole.folds + 1) * v.width()
        group = Group(band.read + read, band.write + write, writable, band.top, prefetch, pattern, band.divisor, *loops)
        taps = shifts or whole.taps
        cells = (taps - 1) * job.width.dilation * inner + v.width() if shifts else vectors * v.width()
        size = Size(slab.slices, band.rows, carried * (goes_down and not goes_along), taps, vectors, whole.folds)
        pool_group(source, output, patterns, job, group, size, not slab.walks_edges and readable < cells)


@inlined
def _pool_slab(
    pool_group: Any, source: Any, output: Any, patterns: Any, job: Workload, box: Box, blocks: Blocks, slab: Slab
) -> None:
    height, stack, out_row, y = job.height, slab.stack, job.width.out * job.inner, box.y_start
    last_slice = (stack.times - 1) * stack.read + (slab.slices - 1) * job.depth.dilation * job.depth.step
    while y < box.y_end:
        top, rows, end = y * height.stride - height.pad_before, height.kernel, min(y + blocks.each.rows, box.y_end)
        if not slab.walks_edges:
            (top, rows), end = window(height, y), alike_until(height, y, end)
        strip_rows = min(blocks.strip_rows, end - y)
        times = (end - y) // strip_rows if strip_rows > 1 else end - y
        down = Loop(times, strip_rows * height.stride * height.step, strip_rows * out_row)
        read, write = slab.read + top * height.step, slab.write + y * out_row
        last_row = read + last_slice + (times - 1) * down.read + (rows - 1) * height.dilation * height.step
        ahead = (slab.rows_done + y * stack.times) * out_row + blocks.lead
        band = Band(read, write, down, strip_rows, top, rows, last_row, slab.divisor * counted(height, y, rows), ahead)
        _pool_band(pool_group, source, output, patterns, job, box, blocks, slab, band)
        y += times * strip_rows


@inlined
def _walk(pool_group: Any, source: Any, output: Any, patterns: Any, job: Workload, box: Box, blocks: Blocks) -> None:
    block, depth, out_slice = blocks.each, job.depth, job.height.out * job.width.out * job.inner
    for plane in range(box.plane_start, box.plane_end, block.planes):
        # Only the general loop can stop short at the input's end, and it does not walk edges.
        is_last, z = v.cells_from(source, (plane + block.planes) * depth.size * depth.step) < 2 * v.width(), box.z_start
        while z < box.z_end:
            (first, slices), end = window(depth, z), alike_until(depth, z, min(z + block.slices, box.z_end))
            stack = Loop(end - z, depth.stride * depth.step, out_slice)
            if block.planes > 1:
                stack = Loop(min(block.planes, box.plane_end - plane), depth.size * depth.step, depth.out * out_slice)
            read, write = (plane * depth.size + first) * depth.step, (plane * depth.out + z) * out_slice
            rows_done = (plane * depth.out + z * (stack.times if block.planes > 1 else 1)) * job.height.out
            walks_edges = block.walks_edges and slices == blocks.size.slices and not is_last
            slab = Slab(read, write, stack, slices, walks_edges, job.divisor * counted(depth, z, slices), rows_done)
            _pool_slab(pool_group, source, output, patterns, job, box, blocks, slab)
            z = end


@inlined
def loop(source: Any, output: Any, patterns: Any, job: Workload, box: Box, blocks: Blocks) -> None:
    _walk(_pool_group, source, output, patterns, job, box, blocks)


@inlined
def contest_loop(source: Any, output: Any, patterns: Any, job: Workload, box: Box, blocks: Blocks) -> None:
    """Pool a box with indices. It takes whole rows, as the lanes that redo a job with NaN cut other strips."""
    whole_rows = Box(*(box[:6] + (0, job.width.out)))  # noqa: RUF005  # Numba cannot unpack into a longer call
    _walk(contest.pool_group, source, output, patterns, job, whole_rows, blocks)
