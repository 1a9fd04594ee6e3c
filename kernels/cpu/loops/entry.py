"""Joins a loop to its lanes, as a function that Python can call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from poolserve.kernels.cpu.jit.binding import SCRATCH, SOURCE, TARGET, AnyCells, opener
from poolserve.kernels.cpu.jit.machine import Entry
from poolserve.kernels.cpu.jit.routines import Routine
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.plan import Array

NOTHING = np.empty(0, np.uint8)
open_source, open_target, open_scratch = map(opener, (SOURCE, TARGET, SCRATCH))


def _entry(loop: Entry) -> Entry:
    def run(x: Array, out: Array, indices: Array, buffer: Array, job: Any, rest: Any) -> bool:
        v.watch_for_nan()
        aligned = buffer[-np.intp(buffer.ctypes.data) & target.VECTOR_BYTES - 1 :]
        source, output = open_source(x, x, job.options), open_target(out, indices, job.options)
        loop(source, output, open_scratch(aligned, aligned, job.options), job, *rest)
        return v.may_have_dropped_nan()

    return run


def routine(name: str, loop: Entry, lanes: Lanes, example: Callable[[], tuple[Any, tuple[Any, ...]]]) -> Routine:
    """Join a loop to lanes. The routine takes the input, the output, the indices, scratch bytes, a job and the rest.

    `example` gives the last two. The routine returns whether a maximum must be redone on lanes that keep NaN.
    """
    return Routine(name, lanes, partial(_entry, loop), lambda: (*[AnyCells()] * 3, NOTHING, *example()))


def aligned_zeros(size: int) -> Array:
    """Return zeroed bytes that start at a multiple of a vector's size."""
    buffer = np.zeros(size + target.VECTOR_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % target.VECTOR_BYTES :][:size]
