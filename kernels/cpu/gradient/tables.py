"""Which windows hold each cell, as the tables that the `spread` loop follows."""

import functools
from collections.abc import Sequence

import numpy as np

from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops.entry import aligned_zeros
from poolserve.kernels.plan import Array, Axis, Plan, covering

CELLS_AT_ONCE = 4096  # of the input and the output, so that they stay in the cache
MOST_ENTRIES = 1 << 18  # in one plan's tables
BUILDING_BYTES = 40  # for each entry, while a table is made
MOST_CHAIN = 32  # additions in a row, so that float32 is precise enough
START_CYCLES = 12  # of a loop down the rows

# Plans are kept by the hundred, and their tables can have megabytes. So only the latest keep theirs.
kept_if_recent = functools.lru_cache(32)


def planes_at_once(plan: Plan) -> int:
    return min(max(CELLS_AT_ONCE * plan.outer // (plan.input_size + plan.output_size), 1), plan.outer)


def windows_over(axes: Sequence[Axis]) -> Array:
    """Return a row for each cell of these axes, with the flat numbers of the windows that hold it, filled with -1."""
    table = np.zeros((1, 1), np.int64)
    for axis in axes:
        first, count = covering(axis, axis.lattice, np.arange(axis.size))
        tap = np.arange(max(count.max(), 1))
        own = np.where(tap < count[:, None], first[:, None] + tap * axis.lattice.period, -1)[None, :, None, :]
        before = table[:, None, :, None]
        table = np.where((before < 0) | (own < 0), -1, before * axis.out + own).reshape(len(table) * axis.size, -1)
    return table


def by_strip(table: Array, starts: Array, counts: Array, lanes: int) -> Array:
    """Return `counts[i]` rows of `table` from each `starts[i]`, indexed by strip, tap and lane. Spare lanes are -1."""
    lane = np.arange(lanes)
    rows = table[np.minimum(starts[:, None] + lane, len(table) - 1)]
    return np.where((lane < counts[:, None])[..., None], rows, -1).transpose(0, 2, 1)


def as_bytes(cells: Array, lanes: Lanes) -> Array:
    """Return the cells as aligned bytes, with room after them for a vector's load to overrun."""
    table = aligned_zeros(cells.nbytes + lanes.count * lanes.cell_bytes)
    table[: cells.nbytes] = cells.ravel().view(np.uint8)
    return table
