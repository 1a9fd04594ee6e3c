"""An average's gradient for small windows: each output cell is the sum of a few input cells that tables name.

The input of a few planes is divided into the scratch space. Each strip of an output row then adds up the input rows
that its row lists, and lines their cells up with one permute per tap.
"""

from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Options
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.entry import open_scratch
from poolserve.kernels.cpu.loops.kernel import unrolling
from poolserve.kernels.plan import Array


class Spreading(NamedTuple):
    planes: int
    at_once: int
    reads: int  # the input cells of a plane
    rows: int  # the output rows of a plane
    columns: int
    strip: int  # its cells
    band: int  # the rows whose strips are all done before the next rows
    down: int  # the input rows that an output row adds up
    across: int  # the permutes of a strip
    held: int  # where the divided input lies in the scratch space, after a row of zeros
    sources: Array  # for each output row, where its input rows start in the scratch space
    starts: Array  # for each strip of a row, the first cell that it needs of those
    orders: Array  # the bytes of the permutes
    divisors: Array  # the bytes of one for each input cell of `at_once` planes
    options: Options = Options()


@inlined
def _write(taps: tuple[int, int], output: Any, scratch: Any, job: Spreading, to: int, top: int, end: int) -> None:
    down, across = taps
    orders, ahead = open_scratch(job.orders, job.orders, job.options), (end - top) * job.columns
    for number in range(len(job.starts)):
        column, start, row_start = number * job.strip, job.starts[np.uintp(number)], to + top * job.columns
        cells, source = min(job.strip, job.columns - column), top * down
        while source != end * down:
            sums = total = v.identity()
            for tap in range(down):
                sums = v.combine(sums, v.load(scratch, (start, job.sources[np.uintp(source + tap)])))
            for tap in range(across):
                total = v.combine(total, v.pick(sums, sums, 1, v.constant(orders, (number * across + tap) * v.width())))
            v.prefetch(output, (column + ahead, row_start))
            v.emit(output, (column, row_start), total, v.divisors_of(1.0), cells)
            row_start, source = row_start + job.columns, source + down


UNROLLED = [(1, 1), (2, 2), (3, 3), (4, 1), (4, 2)]
_write_any = unrolling(_write, UNROLLED)


@inlined
def loop(source: Any, output: Any, scratch: Any, job: Spreading) -> None:
    divisors = open_scratch(job.divisors, job.divisors, job.options)
    for first in range(0, job.planes, job.at_once):
        planes, read = min(job.at_once, job.planes - first), first * job.reads
        for at in range(0, planes * job.reads, v.width()):
            v.prefetch(source, (read + planes * job.reads, at))
            v.store(scratch, (job.held, at), v.divided(v.load_part(source, read + at), v.load(divisors, at)))
        for top in range(0, planes * job.rows, job.band):
            to, end = first * job.rows * job.columns, min(top + job.band, planes * job.rows)
            _write_any((job.down, job.across), (output, scratch, job, to, top, end))
