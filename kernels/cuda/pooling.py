"""The pooling kernel.

A thread finds one window, then reduces it in `LANES` planes or channels at a time, plane after plane. That spreads
the cost of finding it, and keeps several loads in flight.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import cuda

from poolserve.kernels.cuda.folds import Specialisation, Terms, window_reducer
from poolserve.kernels.cuda.geometry import Numbering, Sweep, find_window, index_of
from poolserve.kernels.cuda.primitives import LANES, store_lanes
from poolserve.kernels.plan import Array


@cache
def pooling_kernel(variant: Specialisation) -> Callable[..., None]:
    wide, indexed, number = variant.wide, variant.indexed, variant.number
    reduce_window = window_reducer(variant)

    def pool(
        x: Array, carried: Array, y: Array, indices: Array, sweep: Sweep, terms: Terms, numbering: Numbering
    ) -> None:
        bases = cuda.local.array(LANES, np.int64)
        winners = cuda.local.array(LANES, np.int64)
        totals = cuda.local.array(LANES, number)
        thread = cuda.grid(1)
        while thread < sweep.threads:
            plane, first, taps, weight = find_window(thread, sweep)
            out = thread * LANES if wide else thread
            while out < sweep.outputs:
                for lane in range(LANES):
                    bases[lane] = min(plane + lane * sweep.grid_size, sweep.last_plane) + first
                reduce_window(x, (bases, totals, winners), terms, sweep.walks, taps, weight)
                if wide:
                    store_lanes(y, out, totals)
                for lane in range(0 if wide else LANES):
                    at, cell = out + lane * sweep.threads, bases[lane] + winners[lane]
                    if at < sweep.outputs:
                        y[at] = totals[lane]
                        if indexed and taps[0] == 0:
                            indices[at] = -1
                        elif indexed:
                            indices[at] = carried[cell] if terms.carried else index_of(cell, numbering)
                plane += sweep.grid_size if wide else LANES * sweep.grid_size
                out += LANES * sweep.threads
            thread += cuda.gridsize(1)

    return pool
