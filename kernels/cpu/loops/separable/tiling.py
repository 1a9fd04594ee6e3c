"""Sizes the separable kernel's tiles and scratch space, and estimates its cost."""

import itertools
import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu.geometry import Geometry, Workload, group_size, is_identity
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops import footprint, sweep
from poolserve.kernels.cpu.loops.footprint import Tile, overlapping, real_span, span
from poolserve.kernels.cpu.loops.kernel import Setup
from poolserve.kernels.cpu.loops.separable import doubling
from poolserve.kernels.plan import Array, Axis

ROW_BYTES = 8192
BLOCK_BYTES = 8192
TILE_BYTES = 65536
POOLED_BYTES = 1 << 20  # of the rows whose width is swept at once, where each output takes whole vectors
REUSED_BYTES = 4 << 20  # of scratch space
TILE_CYCLES = 300
EDGE_CYCLES = 8
WINDOWS_PER_TILE = 6  # across; neighbouring tiles both read the cells that their windows share
_NO_PASSES = np.empty((0, 0), np.int64)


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


def _tap_cycles(shape: Geometry, lanes: Lanes) -> float:
    """Return the cycles for one tap of a sweep along the width."""
    misses = sweep.miss_cycles(shape.width, shape.inner * lanes.cell_bytes)
    return 1.3 * max(_vectors(shape.inner, lanes), 4 / shape.rows) + misses


def _width_cycles(shape: Geometry, lanes: Lanes, doubles: bool) -> float:
    axis = shape.width
    inner = shape.inner
    packing = axis.out * (1 + 1.5 * _vectors(inner, lanes))
    if not doubles:
        column = 12 + 3 * _vectors(inner, lanes) + sweep.rows_read(axis) * _tap_cycles(shape, lanes)
        if inner % lanes.count == 0:
            return axis.out * column
        return axis.out * column + packing
    padded = span(axis, axis.out)
    if axis.adaptive or padded > 4 * (axis.size + axis.out):
        return math.inf
    if axis.stride == 1:
        packing = 0
    elif axis.stride * inner == 2:  # a whole vector is packed at once
        packing *= 1 / lanes.count
    passes = doubling.passes_for(axis.kernel, not lanes.is_sum)
    vector = doubling.cycles(passes)
    if axis.dilation > 1:
        vector += 2
    return 4 + _vectors(padded * inner, lanes) * vector + packing


def _band(axis: Axis, wanted: int) -> int:
    """Return about `wanted` outputs, rounded to whole groups that share a pivot."""
    group = min(group_size(axis), 2 * axis.size)
    return axis.out if axis.out < max(wanted, group) + group else max(wanted // group, 1) * group


def _pitch(shape: Geometry, lanes: Lanes, doubles: bool, columns: int) -> int:
    """Return the cells from one of a tile's rows to the next."""
    axis = shape.width
    cells = span(axis, columns) if doubles else real_span(axis, columns)
    if doubles and columns == axis.out:  # one row's padding after is the next row's padding before
        cells = max(cells - axis.pad_before, min(cells, axis.size + axis.pad_before))
    return _rounded(cells * shape.inner, lanes)


def _fastest_tile(shape: Geometry, lanes: Lanes, doubles: bool) -> Tile:
    """Return a tile that stays in the cache or, under a larger window, one that rereads little."""
    depth, height, width = shape.axes
    sweeps_depth = not is_identity(shape.depth)
    stride = -(-width.size // width.out) if width.adaptive else width.stride
    window = width.extent if doubles else min(width.extent, width.size * stride)
    wanted = max(ROW_BYTES // (lanes.cell_bytes * shape.inner), WINDOWS_PER_TILE * window)
    columns = -(-width.out // -(-width.out // (wanted // stride + 1)))
    cached_rows = TILE_BYTES // (_pitch(shape, lanes, doubles, columns) * lanes.cell_bytes)
    rows = _band(height, max(cached_rows, sweeps_depth * WINDOWS_PER_TILE * (overlapping(height) + 1), 1))
    return _band(depth, 1) if sweeps_depth else 1, rows, columns


def _arrange(shape: Geometry, lanes: Lanes, doubles: bool, tile: Tile) -> tuple[Tiling, int]:
    """Return the tiling, still without its table of passes, and the cells of its scratch space."""
    depth, height, width = shape.axes
    inner = shape.inner
    slices, rows, columns = tile
    sweeps_depth = not is_identity(depth)
    pitch = _pitch(shape, lanes, doubles, columns)
    cached_rows = max(TILE_BYTES // (pitch * lanes.cell_bytes), 1)
    copies = max(cached_rows // rows, 1)
    slices = slices if sweeps_depth else min(copies, depth.out)
    planes = min(copies, shape.planes) if depth.size == 1 and not sweeps_depth else 1
    pooled_row = pitch if doubles else columns * _rounded(inner, lanes)
    block = max((BLOCK_BYTES if doubles else POOLED_BYTES) // (pooled_row * lanes.cell_bytes), 1)
    block = min(block, cached_rows, rows)

    # The stages in cells. Vectors and doubling passes run on past a stage's ends, into its margins.
    margin = _rounded(doubles * width.extent * inner, lanes) + 2 * lanes.count
    volume = sweeps_depth * slices * real_span(height, rows) * pitch
    band = planes * slices * rows * pitch
    pooled = block * pooled_row
    unfinished_totals = max(band - (rows - 1) * pitch, volume // slices, 0 if doubles else pooled)
    row = _rounded(columns * inner, lanes) + lanes.count
    sizes = [unfinished_totals, volume + margin, band + 2 * margin, pooled + 2 * margin, block * row, row]
    *starts, total = itertools.accumulate(sizes)
    return Tiling(planes, slices, rows, columns, sweeps_depth, doubles, _NO_PASSES, block, pitch, *starts), total


def _extra_cells(axis: Axis, outputs: int) -> float:
    """Return the cells that small tiles read again, beyond the half that the other estimates allow for."""
    return max(footprint.cells_read(axis, outputs) - 1.5 * axis.size, 0)


def _extra_rows(axis: Axis, outputs: int) -> float:
    """Return the rows that each window of a sweep reads again in small tiles. Only shared rows are reread."""
    if group_size(axis) == 1:
        return 0
    return min(_extra_cells(axis, outputs) / axis.out, axis.most_taps)


def _cycles(shape: Geometry, lanes: Lanes, doubles: bool, tile: Tile) -> float:
    depth, height, width = shape.axes
    _, rows, columns = tile
    flat = is_identity(depth)
    load = 1.2 * lanes.load_cycles
    slices = shape.planes * depth.out
    row_cells = width.size * shape.inner
    read_across = width.size + _extra_cells(width, columns)
    # A sweep takes four vectors at a time, even if they are the same one.
    tiles_on_input = read_across / real_span(width, columns)
    least = 4 / min(slices, 4)
    vectors = max(_vectors(row_cells, lanes) * read_across / width.size, tiles_on_input * least)

    def swept(axis: Axis, outputs: int, load: float) -> float:
        misses = tiles_on_input * sweep.miss_cycles(axis, row_cells * lanes.cell_bytes)
        return 4.5 * vectors + (sweep.rows_read(axis) + _extra_rows(axis, outputs)) * (load * vectors + misses)

    deep = 0 if flat else (height.size + _extra_cells(height, rows)) * (12 + swept(depth, tile[0], load))
    across = 0.77 * _width_cycles(shape, lanes, doubles)
    if doubles:
        across *= max(-(-width.out // columns) * span(width, columns) / span(width, width.out) - 0.5, 1)
    else:
        across += width.out * _extra_rows(width, columns) * _tap_cycles(shape, lanes)
    finish = 2.5 + (1 + load) * _vectors(width.out * shape.inner, lanes)
    if lanes.is_sum and columns < width.out:  # each tile works out the divisors of its columns at the edges again
        finish += EDGE_CYCLES * (width.out - len(width.interior)) / rows
    more_tiles = (-(-height.out // rows) * -(-width.out // columns) - 1) / tile[0]
    row = swept(height, rows, load if flat else 0.9) + across + finish
    misses_cache = shape.inner * lanes.cell_bytes > 2 * ROW_BYTES  # as a tile holds whole pixels
    return (slices * (60 + deep + TILE_CYCLES * more_tiles) + shape.rows * row) * (1 + 0.6 * misses_cache)


class _Way(NamedTuple):
    cycles: float
    doubles: bool
    tile: Tile


def _way(shape: Geometry, lanes: Lanes, doubles: bool) -> _Way:
    fastest = _fastest_tile(shape, lanes, doubles)
    allowed = footprint.allowed_cells(shape, lanes)
    cycles = partial(_cycles, shape, lanes, doubles)
    scratch = cache(lambda tile: _arrange(shape, lanes, doubles, tile)[1])
    if not (tile := footprint.fitted(fastest, allowed, scratch, cycles)):
        return _Way(math.inf, doubles, fastest)
    fresh_bytes = max(scratch(tile) * lanes.cell_bytes - REUSED_BYTES, 0)  # each costs about a cycle to fault in
    return _Way(cycles(tile) + fresh_bytes, doubles, tile)


def _cheapest(shape: Geometry, lanes: Lanes) -> _Way:
    """Choose between doubling and sweeping the width. Doubling stores the padding, so huge windows may sweep."""
    best = _way(shape, lanes, _width_cycles(shape, lanes, True) < _width_cycles(shape, lanes, False))
    return min(best, _way(shape, lanes, False)) if best.doubles and shape.width.extent > ROW_BYTES else best


def cycles(shape: Geometry, lanes: Lanes) -> float:
    return _cheapest(shape, lanes).cycles


def longest_chain(shape: Geometry, lanes: Lanes) -> int:
    swept = shape.axes[: 2 if _cheapest(shape, lanes).doubles else 3]
    return max(axis.most_taps for axis in swept)


def set_up(shape: Geometry, lanes: Lanes, job: Workload) -> Setup:
    _, doubles, tile = _cheapest(shape, lanes)
    tiling, scratch_cells = _arrange(shape, lanes, doubles, tile)
    passes = doubling.passes_for(shape.width.kernel if doubles else 1, not lanes.is_sum)
    table = doubling.table(passes, shape.width.dilation * shape.inner)
    return Setup(tiling._replace(passes=table), shape.counts(shape.width.out), scratch_cells)
