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


def _rounded(cells: int, lanes: Lanes) -> int:
    return _vectors(cells, lanes) * lanes.count


def _span(axis: Axis, outputs: int) -> int:
    """An upper bound on the cells, padding included, under so many consecutive windows."""
    return outputs * axis.size // axis.out + 2 if axis.adaptive else (outputs - 1) * axis.stride + axis.extent


def _width_cycles(shape: Geometry, lanes: Lanes, doubles: bool) -> float:
    axis, inner = shape.width, shape.inner
    packing = axis.out * (1 + 1.5 * _vectors(inner, lanes))
    if not doubles:
        column = 12 + _vectors(inner, lanes) * (1.3 * sweep.rows_read(axis) + 3)
        return axis.out * column + packing * (inner % lanes.count > 0)
    padded = _span(axis, axis.out)
    if axis.adaptive or padded > 4 * (axis.size + axis.out):
        return math.inf
    packing *= 0 if axis.stride == 1 else 1 / lanes.count if axis.stride * inner == 2 else 1
    passes = doubling.passes_for(axis.kernel, not lanes.is_sum)
    return 4 + _vectors(padded * inner, lanes) * doubling.cycles(passes) + packing


def _doubles(shape: Geometry, lanes: Lanes) -> bool:
    return _width_cycles(shape, lanes, True) < _width_cycles(shape, lanes, False)


def cycles(shape: Geometry, lanes: Lanes) -> float:
    def swept(axis: Axis, load: float) -> float:
        return _vectors(shape.width.size * shape.inner, lanes) * (4.5 + sweep.rows_read(axis) * load)

    flat, load, slices = is_unpooled(shape.depth), 1.2 * lanes.load_cycles, shape.planes * shape.depth.out
    deep = 0 if flat else shape.height.size * (12 + swept(shape.depth, load))
    finish = 2.5 + (1 + load) * _vectors(shape.width.out * shape.inner, lanes)
    across = 0.77 * _width_cycles(shape, lanes, _doubles(shape, lanes))
    row = swept(shape.height, load if flat else 0.9) + across + finish
    misses_cache = shape.inner * lanes.cell_bytes > 2 * ROW_BYTES  # as a tile holds whole pixels
    return (slices * (60 + deep) + shape.rows * row) * (1 + 0.6 * misses_cache)


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    swept = shape.axes[: 2 if _doubles(shape, lanes) else 3]
    return max(axis.most_taps for axis in swept)


def _band(axis: Axis, wanted: int) -> int:
    """About `wanted` outputs, in whole groups that share a pivot."""
    group = group_size(axis)
    return axis.out if axis.out < max(wanted, group) + group else max(wanted // group, 1) * group


def _columns(shape: Geometry, lanes: Lanes, doubles: bool) -> tuple[int, int]:
    """A tile's width in outputs, and the cells from one of its rows to the next."""
    axis = shape.width
    stride = -(-axis.size // axis.out) if axis.adaptive else axis.stride
    wanted = max(ROW_BYTES // (lanes.cell_bytes * shape.inner), WINDOWS_PER_TILE * min(axis.extent, axis.size))
    tiles = -(-axis.out // (wanted // stride + 1))
    columns = -(-axis.out // tiles)
    span = _span(axis, columns)
    if not doubles:
        span = min(span, axis.size)
    elif tiles == 1:  # one row's padding after is the next row's padding before
        span = max(span - axis.pad_before, min(span, axis.size + axis.pad_before))
    return columns, _rounded(span * shape.inner, lanes)


def lay_out(shape: Geometry, lanes: Lanes, job: Job) -> Layout:
    (depth, height, width), inner = shape.axes, shape.inner
    sweeps_depth, doubles = not is_unpooled(depth), _doubles(shape, lanes)
    columns, pitch = _columns(shape, lanes, doubles)
    tile_rows = max(TILE_BYTES // (pitch * lanes.cell_bytes), 1)
    rows = _band(height, max(tile_rows, sweeps_depth * WINDOWS_PER_TILE * height.extent // height.stride))
    copies = max(tile_rows // rows, 1)
    slices = _band(depth, 1) if sweeps_depth else min(copies, depth.out)
    planes = min(copies, shape.planes) if depth.size == 1 and not sweeps_depth else 1
    block = min(max(BLOCK_BYTES // (pitch * lanes.cell_bytes), 1) if doubles else tile_rows, rows)

    # The stages in cells. Vectors and doubling passes run on past a stage's ends, into its margins.
    margin = _rounded(doubles * width.extent * inner, lanes) + 2 * lanes.count
    volume = sweeps_depth * slices * min(_span(height, rows), height.size) * pitch
    band = planes * slices * rows * pitch
    pooled = block * (pitch if doubles else columns * _rounded(inner, lanes))
    unfinished_totals = max(band - (rows - 1) * pitch, volume // slices, 0 if doubles else pooled)
    row = _rounded(columns * inner, lanes) + lanes.count
    sizes = [unfinished_totals, volume + margin, band + 2 * margin, pooled + 2 * margin, block * row, row]
    *starts, total = itertools.accumulate(sizes)

    passes = doubling.passes_for(width.kernel if doubles else 1, not lanes.is_sum)
    table = doubling.table(passes, width.dilation * inner)
    tiling = Tiling(planes, slices, rows, columns, sweeps_depth, doubles, table, block, pitch, *starts)
    return Layout(tiling, shape.counts(width.out), total)
