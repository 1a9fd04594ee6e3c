"""Any window, one axis at a time, on tiles that stay in the cache.

Depth and height are swept. The width is swept too where channels fill the vectors, and doubled otherwise.
"""

import math
from typing import Any, NamedTuple

from poolserve.kernels.cpu import doubling, sweep
from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.linking import inlined, outlined
from poolserve.kernels.cpu.job import (
    Box,
    Geometry,
    Job,
    Layout,
    Line,
    counted,
    group_size,
    is_interior,
    is_unpooled,
    round_up,
    window,
)
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.cpu.sweep import Rows
from poolserve.kernels.plan import Array, Axis

ROW_BYTES, BLOCK_BYTES, BAND_BYTES = 8192, 8192, 16384


class Tiling(NamedTuple):
    """A tile's size in outputs, and where its stages lie in the scratch space."""

    slices: int
    rows: int
    columns: int
    sweeps_depth: bool
    doubles: bool
    block: int  # rows doubled at once, as one long row; a power of two
    pitch: int
    volume: int
    band: int
    doubled: int
    pooled: int
    packed: int
    divisors: int


def _width_cycles(shape: Geometry, lanes: Lanes, doubles: bool) -> float:
    axis, inner = shape.width, shape.inner
    if not doubles:
        return axis.out * (14 + -(-inner // lanes.count) * (sweep.rows_read(axis) + 2))
    padded = (axis.out - 1) * axis.stride + axis.extent
    if axis.adaptive or padded > 4 * (axis.size + axis.out):
        return math.inf
    picking = (axis.stride > 1) * axis.out * 2 * -(-inner // lanes.count)
    return 4 + round_up(padded * inner, lanes) / lanes.count * doubling.loads(axis.kernel) + picking


def _doubles(shape: Geometry, lanes: Lanes) -> bool:
    return _width_cycles(shape, lanes, True) < _width_cycles(shape, lanes, False)


def cycles(shape: Geometry, lanes: Lanes) -> float:
    def swept(axis: Axis, load: float) -> float:
        return 12 + -(-shape.width.size * shape.inner // lanes.count) * (1 + sweep.rows_read(axis) * load)

    load = 1.1 if lanes.is_cheap else 4
    flat = is_unpooled(shape.depth)
    deep = 0 if flat else shape.planes * shape.depth.out * shape.height.size * swept(shape.depth, load)
    finish = 8 + 2 * -(-shape.width.out * shape.inner // lanes.count)
    row = swept(shape.height, load if flat else 1) + _width_cycles(shape, lanes, _doubles(shape, lanes)) + finish
    return deep + shape.rows * row + shape.planes * 100


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    swept = shape.axes[: 2 if _doubles(shape, lanes) else 3]
    return max(axis.most_taps // (sweep.ROWS_AT_ONCE if group_size(axis) == 1 else 1) for axis in swept)


def _span(axis: Axis, outputs: int) -> int:
    """An upper bound on the cells, padding included, under so many consecutive windows."""
    return outputs * axis.size // axis.out + 2 if axis.adaptive else (outputs - 1) * axis.stride + axis.extent


def _band(axis: Axis, wanted: int) -> int:
    group = group_size(axis)
    return min(max(wanted // group, 1) * group, axis.out)


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    axis, inner, doubles = shape.width, shape.inner, _doubles(shape, lanes)
    # Neighbouring tiles both read the cells that their windows share, so a tile is several windows wide.
    stride = -(-axis.size // axis.out) if axis.adaptive else axis.stride
    most = max(ROW_BYTES // (lanes.cell_bytes * inner), 6 * min(axis.extent, axis.size)) // stride + 1
    columns = -(-axis.out // -(-axis.out // most))
    span = _span(axis, columns)
    if doubles and columns == axis.out:  # one row's padding after is the next row's padding before
        span = max(span - axis.pad_before, min(span, axis.size + axis.pad_before))
    pitch = round_up((span if doubles else min(span, axis.size)) * inner, lanes)
    rows = _band(shape.height, BAND_BYTES // (pitch * lanes.cell_bytes))
    slices, sweeps_depth = _band(shape.depth, 1), not is_unpooled(shape.depth)
    if sweeps_depth:
        rows = _band(shape.height, max(rows, 4 * shape.height.extent))
    block = 1 << (BLOCK_BYTES // (2 * pitch * lanes.cell_bytes)).bit_length()
    margin = round_up(axis.extent * inner * doubles, lanes) + 2 * lanes.count
    sizes = [
        pitch,  # the row that a sweep carries forwards
        sweeps_depth * slices * min(_span(shape.height, rows), shape.height.size) * pitch
        + round_up(axis.pad_before * inner * doubles, lanes),
        rows * pitch + 2 * margin,
        doubles * (block * pitch + 2 * margin),
        (block * pitch if doubles else columns * round_up(inner, lanes)) + 2 * margin,
        round_up(columns * inner, lanes) + lanes.count,
        round_up(columns * inner, lanes) + lanes.count,
    ]
    *starts, total = (sum(sizes[: stage + 1]) for stage in range(len(sizes)))
    return Layout(Tiling(slices, rows, columns, sweeps_depth, doubles, block, pitch, *starts), axis.out, total)


@inlined
def _reach(line: Line, start: int, end: int) -> tuple[int, int, int, int]:
    """The real cells under windows `start` to `end`, and the padding that they need before and after."""
    if line.adaptive:
        last, count = window(line, end - 1)
        return window(line, start)[0], last + count, 0, 0
    low = start * line.stride - line.pad_before
    high = (end - 1) * line.stride - line.pad_before + (line.kernel - 1) * line.dilation + 1
    first = min(max(low, 0), high)
    stop = max(min(high, line.size), first)
    return first, stop, first - low, high - stop


@inlined
def _fill(scratch: Any, at: int, end: int, vector: Any) -> None:
    """May run on for part of a vector."""
    while at < end:
        v.store(scratch, at, vector)
        at += v.width()


@inlined
def _store_divisors(scratch: Any, at: int, job: Job, start: int, end: int) -> None:
    line = job.width
    while start < end:
        alike = (min(line.interior_end, end) if is_interior(line, start) else start + 1) - start
        divisors = v.divisors_of(counted(line, start, window(line, start)[1]))
        _fill(scratch, at, at + alike * job.inner, divisors)
        at, start = at + alike * job.inner, start + alike


@inlined
def _pad(scratch: Any, tiling: Tiling, rows: int, cells: int, before: int, after: int) -> None:
    """Put the identity around each row of the band."""
    width, whole = v.width(), cells & -v.width()
    _fill(scratch, tiling.band + (-before & -width), tiling.band, v.identity())
    for row in range(rows):
        at = tiling.band + row * tiling.pitch
        end = at + (tiling.pitch if row < rows - 1 else cells + after)
        if at + whole < end:
            v.store(scratch, at + whole, v.keep_first(v.load(scratch, at + whole), cells - whole))
            _fill(scratch, at + whole + width, end, v.identity())


@outlined
def _finish_band(scratch: Any, output: Any, job: Job, tiling: Tiling, tile: Box, write: int, divisor: float) -> None:
    """Pool the band along the width and write it out."""
    width, line, inner = v.width(), job.width, job.inner
    first, stop, before, after = _reach(line, tile.x_start, tile.x_end)
    rows, columns = tile.y_end - tile.y_start, tile.x_end - tile.x_start
    if tiling.doubles:
        _pad(scratch, tiling, rows, (stop - first) * inner, before * inner, after * inner)
    whole_rows, cells = columns == line.out, columns * inner
    for row in range(rows):
        read, at = tiling.band + row * tiling.pitch, tiling.pooled
        if tiling.doubles:
            if row & tiling.block - 1 == 0:
                needed = (min(tiling.block, rows - row) - 1) * tiling.pitch + ((columns - 1) * line.stride + 1) * inner
                doubling.slide(
                    scratch, read - before * inner, tiling.doubled, at, needed, line.kernel, line.dilation * inner
                )
            at, apart = at + (row & tiling.block - 1) * tiling.pitch, line.stride * inner
        else:
            apart = (inner + width - 1) & -width
            sweep.sweep(
                scratch,
                Rows(read - first * inner, inner),
                scratch,
                Rows(at, apart),
                inner,
                line,
                tile.x_start,
                tile.x_end,
            )
        if apart != inner:
            _pack(scratch, Rows(at, apart), tiling.packed, columns, inner)
            at = tiling.packed
        y, cell = tile.y_start + row, 0
        row_divisors = v.divisors_of(divisor * counted(job.height, y, window(job.height, y)[1]))
        start = write + (y * line.out + tile.x_start) * inner
        end = start + cells * (rows - row if whole_rows else 1)
        while cell < cells:
            divisors = v.scaled(v.load(scratch, tiling.divisors + cell), row_divisors)
            v.emit(output, start + cell, end, v.load(scratch, at + cell), divisors)
            cell += width


@inlined
def _pack(scratch: Any, read: Rows, write: int, columns: int, inner: int) -> None:
    """Close the gaps between columns. Each copy runs on, and the next overwrites that."""
    for column in range(columns):
        cell = 0
        while True:
            v.store(scratch, write + column * inner + cell, v.load(scratch, read.start + column * read.pitch + cell))
            cell += v.width()
            if cell >= inner:
                break


@inlined
def _pool_tile(source: Any, output: Any, scratch: Any, job: Job, tiling: Tiling, tile: Box) -> None:
    depth, height, pitch = job.depth, job.height, tiling.pitch
    left, right, _, _ = _reach(job.width, tile.x_start, tile.x_end)
    top, bottom, _, _ = _reach(height, tile.y_start, tile.y_end)
    read, cells = tile.plane_start * depth.size * depth.step + left * job.inner, (right - left) * job.inner
    band, slice_pitch = Rows(tiling.band, pitch), (bottom - top) * pitch
    if tiling.sweeps_depth:
        for y in range(top, bottom):
            slices = Rows(tiling.volume + (y - top) * pitch, slice_pitch)
            sweep.sweep(
                source,
                Rows(read + y * height.step, depth.step),
                scratch,
                slices,
                cells,
                depth,
                tile.z_start,
                tile.z_end,
            )
    for z in range(tile.z_start, tile.z_end):
        if tiling.sweeps_depth:
            rows = Rows(tiling.volume + (z - tile.z_start) * slice_pitch - top * pitch, pitch)
            sweep.sweep(scratch, rows, scratch, band, cells, height, tile.y_start, tile.y_end)
        else:
            sweep.sweep(
                source, Rows(read + z * depth.step, height.step), scratch, band, cells, height, tile.y_start, tile.y_end
            )
        write = (tile.plane_start * depth.out + z) * height.out * job.width.out * job.inner
        _finish_band(scratch, output, job, tiling, tile, write, job.divisor * counted(depth, z, window(depth, z)[1]))


@inlined
def kernel(source: Any, output: Any, scratch: Any, job: Job, box: Box, tiling: Tiling) -> None:
    divisors_for = -1
    for plane in range(box.plane_start, box.plane_end):
        for z in range(box.z_start, box.z_end, tiling.slices):
            for y in range(box.y_start, box.y_end, tiling.rows):
                for left in range(box.x_start, box.x_end, tiling.columns):
                    right = min(left + tiling.columns, box.x_end)
                    if v.is_sum() and divisors_for != left:
                        _store_divisors(scratch, tiling.divisors, job, left, right)
                        divisors_for = left
                    z_end, y_end = min(z + tiling.slices, box.z_end), min(y + tiling.rows, box.y_end)
                    _pool_tile(
                        source, output, scratch, job, tiling, Box(plane, plane + 1, z, z_end, y, y_end, left, right)
                    )
