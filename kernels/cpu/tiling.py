"""Sizes the separable kernel's tiles and scratch space, and estimates its cost."""

import itertools
import math
from typing import NamedTuple

from poolserve.kernels.cpu import doubling, sweep
from poolserve.kernels.cpu.job import Geometry, Job, Layout, group_size, is_unpooled
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.plan import Array, Axis

ROW_BYTES, BLOCK_BYTES, TILE_BYTES = 8192, 8192, 65536
WINDOWS_PER_TILE = 6  # across; neighbouring tiles both read the cells that their windows share


class Tiling(NamedTuple):
    planes: int  # a tile's size in outputs
    slices: int
    rows: int
    columns: int
    sweeps_depth: bool
    doubles: bool  # along the width, rather than sweeping it
    passes: Array
    block: int  # rows that are pooled along the width at once
    pitch: int
    volume: int  # where each stage lies in the scratch space
    band: int
    pooled: int
    packed: int
    divisors: int


def _vectors(cells: int, lanes: Lanes) -> int:
    return -(-cells // lanes.count)


def _span(axis: Axis, outputs: int) -> int:
    """An upper bound on the cells, padding included, under so many consecutive windows."""
    return outputs * axis.size // axis.out + 2 if axis.adaptive else (outputs - 1) * axis.stride + axis.extent


def _width_cycles(shape: Geometry, lanes: Lanes, doubles: bool) -> float:
    axis, inner = shape.width, shape.inner
    packing = axis.out * (1 + 1.5 * _vectors(inner, lanes))
    if not doubles:
        return axis.out * (12 + _vectors(inner, lanes) * (1.3 * sweep.rows_read(axis) + 3)) + packing * (
            inner % lanes.count > 0
        )
    padded = _span(axis, axis.out)
    if axis.adaptive or padded > 4 * (axis.size + axis.out):
        return math.inf
    return (
        4
        + _vectors(padded * inner, lanes) * doubling.cycles(doubling.passes_for(axis.kernel, not lanes.is_sum))
        + packing * (axis.stride > 1) / (lanes.count if axis.stride * inner == 2 else 1)
    )


def _doubles(shape: Geometry, lanes: Lanes) -> bool:
    return _width_cycles(shape, lanes, True) < _width_cycles(shape, lanes, False)


def cycles(shape: Geometry, lanes: Lanes) -> float:
    def swept(axis: Axis, load: float) -> float:
        return 6 + _vectors(shape.width.size * shape.inner, lanes) * (1.5 + sweep.rows_read(axis) * (load + 0.3))

    flat, load = is_unpooled(shape.depth), lanes.load_cycles
    deep = 0 if flat else shape.planes * shape.depth.out * shape.height.size * swept(shape.depth, load)
    finish = 6 + (1 + load) * _vectors(shape.width.out * shape.inner, lanes)
    row = swept(shape.height, load if flat else 1) + _width_cycles(shape, lanes, _doubles(shape, lanes)) + finish
    return (
        deep + shape.rows * row + shape.planes * shape.depth.out * (90 + 12 * min(shape.height.size, 100) * (not flat))
    )


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    swept = shape.axes[: 2 if _doubles(shape, lanes) else 3]
    return max(axis.most_taps for axis in swept)


def _band(axis: Axis, wanted: int) -> int:
    """About `wanted` outputs, in whole groups that share a pivot."""
    group = group_size(axis)
    return axis.out if axis.out < max(wanted, group) + group else max(wanted // group, 1) * group


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    def rounded(cells: int) -> int:
        return _vectors(cells, lanes) * lanes.count

    (depth, height, width), inner, doubles = shape.axes, shape.inner, _doubles(shape, lanes)
    stride = -(-width.size // width.out) if width.adaptive else width.stride
    most = max(ROW_BYTES // (lanes.cell_bytes * inner), WINDOWS_PER_TILE * min(width.extent, width.size)) // stride + 1
    columns = -(-width.out // -(-width.out // most))
    span = _span(width, columns)
    if doubles and columns == width.out:  # one row's padding after is the next row's padding before
        span = max(span - width.pad_before, min(span, width.size + width.pad_before))
    pitch = rounded((span if doubles else min(span, width.size)) * inner)
    tile_rows, sweeps_depth = TILE_BYTES // (pitch * lanes.cell_bytes), not is_unpooled(depth)
    rows = _band(height, max(tile_rows, WINDOWS_PER_TILE * height.extent * sweeps_depth // height.stride))
    slices = _band(depth, 1) if sweeps_depth else min(max(tile_rows // rows, 1), depth.out)
    planes = max(tile_rows // rows, 1) if depth.size == 1 and not sweeps_depth else 1
    block = min(max(BLOCK_BYTES // (pitch * lanes.cell_bytes), 1), rows) if doubles else min(rows, max(tile_rows, 1))
    margin = rounded(width.extent * inner * doubles) + 2 * lanes.count
    band, volume = planes * slices * rows * pitch, sweeps_depth * slices * min(_span(height, rows), height.size) * pitch
    pooled = block * (pitch if doubles else columns * rounded(inner))
    carried = max(band - (rows - 1) * pitch, volume // slices, pooled * (not doubles))
    row = rounded(columns * inner) + lanes.count
    sizes = [carried, volume + margin, band + 2 * margin, pooled + 2 * margin, block * row, row]
    *starts, total = itertools.accumulate(sizes)
    passes = doubling.table(
        doubling.passes_for(width.kernel if doubles else 1, not lanes.is_sum), width.dilation * inner
    )
    return Layout(
        Tiling(planes, slices, rows, columns, sweeps_depth, doubles, passes, block, pitch, *starts),
        shape.counts(width.out),
        total,
    )
