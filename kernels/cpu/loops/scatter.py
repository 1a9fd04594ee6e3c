"""Adds each cell of the input to the output cell that its offset names. It is a maximum's gradient.

The sums are zeroed just ahead of the additions, so that both find them in the cache. They lie in the output itself or,
if they are of a wider type, in scratch space for a few planes at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu.jit.binding import as_cells
from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Options
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.entry import open_scratch
from poolserve.kernels.cpu.loops.kernel import unrolling
from poolserve.kernels.plan import Array

RUN = 16  # cells that are added in one turn
AHEAD_VECTORS = 128


class Scattering(NamedTuple):
    planes: int
    at_once: int
    reads: int  # the input cells of a plane
    writes: int
    apart: int  # a turn's cells lie so far apart, as neighbours with the same offset would wait for each other
    is_unique: bool  # no two cells have the same offset
    lead: int  # no offset of a turn is further than this past the share of the output that earlier turns stand for
    options: Options = Options()


@inlined
def _zero(output: Any, sums: Any, origin: int, at: int, end: int) -> int:
    """Zero whole vectors of sums from `at` to at most `end`, and return where that stopped."""
    while at + v.width() <= end:
        v.prefetch(output, origin + at + AHEAD_VECTORS * v.width())
        v.store(sums, at, v.divisors_of(0.0))
        at += v.width()
    return at


@inlined
def _sum(
    way: tuple[int, bool], source: Any, output: Any, sums: Any, job: Scattering, offsets: Array, first: int, planes: int
) -> None:
    apart, is_unique = way
    origin, cells, start, end = first * job.writes, planes * job.writes, first * job.reads, (first + planes) * job.reads
    pace, wanted, zeroed = -(-RUN * 256 * job.writes // job.reads), (job.lead + v.width()) << 8, 0  # in 256ths
    for cell in range(max(cells - v.width(), 0), cells):
        v.store(as_cells(sums), cell, v.divisors_of(0.0))
    whole = end - (end - start) % (RUN * apart)
    for stretch in range(start, whole, RUN * apart):
        for at in range(stretch, stretch + apart):
            zeroed, wanted = _zero(output, sums, origin, zeroed, min(wanted >> 8, cells)), wanted + pace
            for step in range(RUN):
                read = at + step * apart
                v.add_cell(sums, (-origin, np.intp(offsets[np.uintp(read)])), source, read, is_unique)
    _zero(output, sums, origin, zeroed, cells)
    for read in range(whole, end):
        v.add_cell(sums, (-origin, np.intp(offsets[np.uintp(read)])), source, read, is_unique)


_any_sum = unrolling(_sum, [(1, False), (1, True)])


@inlined
def loop(source: Any, output: Any, _: Any, job: Scattering, offsets: Array, sum_bytes: Array) -> None:
    sums = open_scratch(sum_bytes, sum_bytes, job.options)
    for first in range(0, job.planes, job.at_once):
        planes = min(job.at_once, job.planes - first)
        _any_sum((job.apart, job.is_unique), (source, output, sums, job, offsets, first, planes))
        if v.is_widened():
            cells, to, ones = planes * job.writes, first * job.writes, v.divisors_of(1.0)
            last = (cells - 1) & -v.width()
            for at in range(0, last, v.width()):
                v.emit(output, to + at, v.load(sums, at), ones)
            v.emit(output, to + last, v.load(sums, last), ones, cells - last)
