"""The separable kernel's loop over tiles, and the pooling of one tile."""

from typing import Any

from poolserve.kernels.cpu.geometry import Box, KernelAxis, Loop, Workload, alike_until, factor, reach
from poolserve.kernels.cpu.jit.linking import inlined, outlined
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.separable import doubling
from poolserve.kernels.cpu.loops.separable.tiling import Tiling
from poolserve.kernels.cpu.loops.sweep import Rows, sweep


@inlined
def _fill(scratch: Any, at: int, end: int, vector: Any) -> None:
    """Store `vector` over and over from `at` to `end`. The last store may pass `end`."""
    while at < end:
        v.store(scratch, at, vector)
        at += v.width()


@inlined
def _store_divisors(scratch: Any, at: int, job: Workload, start: int, end: int) -> None:
    while start < end:
        alike = alike_until(job.width, start, end) - start
        _fill(scratch, at, at + alike * job.inner, v.divisors_of(factor(job.width, start)))
        at, start = at + alike * job.inner, start + alike


@inlined
def _pad(scratch: Any, band: Rows, rows: int, cells: int, before: int) -> None:
    """Put the identity around each row."""
    width, whole, end = v.width(), cells & -v.width(), band.start + rows * band.pitch
    _fill(scratch, band.start + (-before & -width), band.start, v.identity())
    for column in range(whole, band.pitch, width):
        at = band.start + column
        while at < end:
            v.store(scratch, at, v.keep_first(v.load(scratch, at), cells - column))
            at += band.pitch


@inlined
def _pack(scratch: Any, read: Rows, write: int, columns: int, inner: int) -> None:
    """Close the gaps between columns. Each copy writes a whole vector, and the next overwrites the excess."""
    if read.pitch == 2 and inner == 1:
        for column in range(0, columns, v.width()):
            at = read.start + 2 * column
            v.store(scratch, write + column, v.evens(v.load(scratch, at), v.load(scratch, at + v.width())))
    elif inner <= v.width():
        for column in range(columns):
            v.store(scratch, write + column * inner, v.load(scratch, read.start + column * read.pitch))
    else:
        for column in range(columns):
            for cell in range(0, inner, v.width()):
                v.store(
                    scratch, write + column * inner + cell, v.load(scratch, read.start + column * read.pitch + cell)
                )


@inlined
def _emit(
    scratch: Any,
    output: Any,
    height: KernelAxis,
    tiling: Tiling,
    read: Rows,
    write: Rows,
    top: int,
    bottom: int,
    cells: int,
    divisor: float,
) -> None:
    whole, at, to = (cells - 1) & -v.width(), read.start, write.start
    for y in range(top, bottom):
        row_divisors, cell = v.divisors_of(divisor * factor(height, y) if v.is_sum() else 1.0), 0
        while cell < whole:
            v.prefetch(output, to + cell + 32 * v.width())
            v.emit(
                output,
                to + cell,
                v.load(scratch, at + cell),
                v.scaled(v.load(scratch, tiling.divisors + cell), row_divisors),
            )
            cell += v.width()
        divisors = v.scaled(v.load(scratch, tiling.divisors + whole), row_divisors)
        v.emit(output, to + whole, v.load(scratch, at + whole), divisors, cells - whole)
        at, to = at + read.pitch, to + write.pitch


@outlined
def _finish(
    scratch: Any, output: Any, job: Workload, tiling: Tiling, tile: Box, band: int, write: int, divisor: float
) -> None:
    """Pool one slice's band of rows along the width, and write it out."""
    line, inner, columns = job.width, job.inner, tile.x_end - tile.x_start
    first, _, before = reach(line, tile.x_start, tile.x_end)
    for top in range(tile.y_start, tile.y_end, tiling.block):
        read, rows = band + (top - tile.y_start) * tiling.pitch, min(tiling.block, tile.y_end - top)
        if tiling.doubles:
            pitch, apart = tiling.pitch, line.stride * inner
            cells = (columns - 1) * apart + inner
            doubling.slide(scratch, read - before * inner, tiling.pooled, cells, rows, pitch, tiling.passes)
        else:
            apart = (inner + v.width() - 1) & -v.width()
            pitch, pixels = columns * apart, Rows(read - first * inner, inner)
            sweep(
                scratch,
                pixels,
                scratch,
                Rows(tiling.pooled, apart),
                inner,
                Loop(rows, tiling.pitch, pitch),
                line,
                tile.x_start,
                tile.x_end,
            )
        pooled = Rows(tiling.pooled, pitch)
        if apart != inner:
            for row in range(rows):
                _pack(
                    scratch,
                    Rows(tiling.pooled + row * pitch, apart),
                    tiling.packed + row * columns * inner,
                    columns,
                    inner,
                )
            pooled = Rows(tiling.packed, columns * inner)
        written = Rows(write + (top * line.out + tile.x_start) * inner, line.out * inner)
        _emit(scratch, output, job.height, tiling, pooled, written, top, top + rows, columns * inner, divisor)


@inlined
def _pool_tile(source: Any, output: Any, scratch: Any, job: Workload, tiling: Tiling, tile: Box) -> None:
    depth, height, inner, pitch = job.depth, job.height, job.inner, tiling.pitch
    left, right, before = reach(job.width, tile.x_start, tile.x_end)
    read, cells = tile.plane_start * depth.size * depth.step + left * inner, (right - left) * inner
    band, rows = Rows(tiling.band, pitch), tile.y_end - tile.y_start
    slices = (tile.plane_end - tile.plane_start) * (tile.z_end - tile.z_start)  # one of the two is 1
    if tiling.sweeps_depth:
        top, bottom, _ = reach(height, tile.y_start, tile.y_end)
        volume, each_row = Rows(tiling.volume, (bottom - top) * pitch), Loop(bottom - top, height.step, pitch)
        sweep(
            source,
            Rows(read + top * height.step, depth.step),
            scratch,
            volume,
            cells,
            each_row,
            depth,
            tile.z_start,
            tile.z_end,
        )
        each_slice = Loop(slices, volume.pitch, rows * pitch)
        sweep(
            scratch,
            Rows(volume.start - top * pitch, pitch),
            scratch,
            band,
            cells,
            each_slice,
            height,
            tile.y_start,
            tile.y_end,
        )
    else:
        first, each_slice = Rows(read + tile.z_start * depth.step, height.step), Loop(slices, depth.step, rows * pitch)
        sweep(source, first, scratch, band, cells, each_slice, height, tile.y_start, tile.y_end)
    if tiling.doubles:
        _pad(scratch, band, slices * rows, cells, before * inner)
    for number in range(slices):
        z = tile.z_start + number if depth.out > 1 else 0
        write = (tile.plane_start * depth.out + tile.z_start + number) * height.out * job.width.out * inner
        divisor = job.divisor * factor(depth, z)
        _finish(scratch, output, job, tiling, tile, band.start + number * rows * pitch, write, divisor)


@inlined
def loop(source: Any, output: Any, scratch: Any, job: Workload, box: Box, tiling: Tiling) -> None:
    divisors_for = -1
    for plane in range(box.plane_start, box.plane_end, tiling.planes):
        for z in range(box.z_start, box.z_end, tiling.slices):
            for y in range(box.y_start, box.y_end, tiling.rows):
                for left in range(box.x_start, box.x_end, tiling.columns):
                    right = min(left + tiling.columns, box.x_end)
                    if v.is_sum() and divisors_for != left:
                        _store_divisors(scratch, tiling.divisors, job, left, right)
                        divisors_for = left
                    planes = plane, min(plane + tiling.planes, box.plane_end)
                    slices, rows = (z, min(z + tiling.slices, box.z_end)), (y, min(y + tiling.rows, box.y_end))
                    _pool_tile(source, output, scratch, job, tiling, Box(*(planes + slices + rows + (left, right))))
